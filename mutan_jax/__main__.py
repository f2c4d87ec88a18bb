import sys

from mutan_jax.cli import main

sys.exit(main())
