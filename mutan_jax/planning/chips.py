"""The peak rates of the usual accelerators, as their makers state them."""

import math
from typing import NamedTuple

from mutan_jax.errors import UserError, unknown


class Chip(NamedTuple):
    memory_gb: float
    memory_gb_per_s: float
    bfloat16_tflops: float
    float32_tflops: float  # A TPU takes six passes in bfloat16.
    ring_gb_per_s: float  # What one chip sends around a ring, in both directions together.
    per_host: int
    matrix_unit: int = 0  # A TPU pads a matmul's inner and output axes to this.
    between_hosts_gb_per_s: float = math.inf  # For a GPU, an assumption: it depends on the cluster.


CHIPS = {
    "v4": Chip(32, 1200, 275, 275 / 6, 90, 4, 128),
    "v5e": Chip(16, 819, 197, 197 / 6, 90, 8, 128),
    "v5p": Chip(95, 2765, 459, 459 / 6, 180, 4, 128),
    "v6e": Chip(32, 1640, 918, 918 / 6, 180, 8, 256),
    "l4": Chip(24, 300, 121, 30.3, 32, 8, between_hosts_gb_per_s=12),
    "a100": Chip(80, 2039, 312, 19.5, 300, 8, between_hosts_gb_per_s=100),
    "h100": Chip(80, 3350, 989, 67, 450, 8, between_hosts_gb_per_s=200),
    "h200": Chip(141, 4800, 989, 67, 450, 8, between_hosts_gb_per_s=200),
}
HOST_GB_PER_S = 2  # What a host is assumed to read and send to its chips.
MOST_CHIPS = 1024


def parse_chips(text: str) -> tuple[Chip, int]:
    """Reads `v5e-32` as 32 chips."""
    name, _, count = text.lower().replace("v5litepod", "v5e").partition("-")
    if name not in CHIPS:
        raise unknown("type of chip", name, CHIPS)
    if count and not (count.isdecimal() and 1 <= int(count) <= MOST_CHIPS):
        raise UserError(f"Give the chips as TYPE-COUNT, such as v5e-32, with a count from 1 to {MOST_CHIPS:,}.")
    return CHIPS[name], int(count or 1)
