import sys

from mutan_jax.cli import program

sys.exit(program())
