"""Transformers for photos and for text, in the shapes of published checkpoints. One block serves them all."""

from mutan_jax.models.towers.block import Block, BlockShape
from mutan_jax.models.towers.image import ImageTower
from mutan_jax.models.towers.text import TextTower

__all__ = ["Block", "BlockShape", "ImageTower", "TextTower"]
