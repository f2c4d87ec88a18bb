"""Which device holds each image's features, and so which device takes each example of a batch.

A question is 26 ids and its grid is 0.8 MB, so the question goes to the image. Every host computes the same plan.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Int

FED = -1  # In place of a device.
_OVERFLOWS_PER_STEP = 1e-4


class Route(NamedTuple):
    """A global batch, laid out over the devices."""

    places: Int[np.ndarray, "devices capacity"]  # In the batch. Padding has the batch's size.
    slots: Int[np.ndarray, "devices capacity"]  # In the device's table. Those from its `size` on are fed.


@dataclasses.dataclass(frozen=True)
class Placement:
    """Unless it is `sharded`, every device holds all the images or none, and takes its rows of a batch in order."""

    tables: Sequence[np.ndarray]  # For each device, the rows of the store that it holds. They rise.
    owners: Int[np.ndarray, "examples"]
    slots: Int[np.ndarray, "examples"]
    sharded: bool

    @classmethod
    def of(
        cls, feature_rows: Int[np.ndarray, "examples"], devices: int, room: int, replicate: bool = False
    ) -> Placement:
        """Gives each device one run of the store with an equal share of the examples, and keeps `room` images of it."""
        images, image_of, counts = np.unique(feature_rows, return_inverse=True, return_counts=True)
        if replicate:
            return cls([images] * devices, np.zeros(len(image_of), np.int16), image_of, sharded=False)
        ends = np.searchsorted(counts.cumsum(), np.arange(1, devices) * len(image_of) / devices, side="right")
        runs = np.split(np.arange(len(images)), ends)
        if max(map(len, runs)) > room:  # Memory is then scarcer than padding.
            runs = np.array_split(np.arange(len(images)), devices)
        kept = [np.sort(run[np.argsort(-counts[run], kind="stable")[:room]]) for run in runs]
        owners, slots = np.full(len(images), FED, np.int16), np.zeros(len(images), int)
        for device, own in enumerate(kept):
            owners[own], slots[own] = device, np.arange(len(own))
        return cls([images[own] for own in kept], owners[image_of], slots[image_of], sharded=room > 0)

    @functools.cached_property
    def size(self) -> int:
        """The rows of each device's table."""
        return max(map(len, self.tables))

    @functools.cached_property
    def resident(self) -> float:
        """The share of the examples whose image is on a device."""
        return float(np.mean(self.owners != FED))

    def capacity(self, batch_size: int) -> int:
        """Returns the rows of a device in a step: so many that hardly ever does one get more examples of its own."""
        even = math.ceil(batch_size / len(self.tables))
        if not self.sharded:
            return even
        shares = np.bincount(self.owners[self.owners != FED]) / len(self.owners)
        overflows = scipy.special.bdtrc(np.arange(batch_size + 1)[:, None], batch_size, shares).sum(axis=1)
        return max(even, int(np.argmax(overflows < _OVERFLOWS_PER_STEP)))

    def route(self, examples: Int[np.ndarray, "batch"], capacity: int) -> Route:
        """An example that is over capacity, or whose image no device holds, is fed to a device with room."""
        size, shape = len(examples), (len(self.tables), capacity)
        if not self.sharded:
            places = np.minimum(np.arange(math.prod(shape)), size).reshape(shape)
            return Route(places, self.slots[examples].take(places, mode="clip"))
        order = np.argsort(self.owners[examples], kind="stable")
        owners = self.owners[examples[order]]
        turns = np.arange(size) - np.searchsorted(owners, owners)
        fits = (owners != FED) & (turns < capacity)
        places, slots = np.full(shape, size), np.zeros(shape, int)
        places[owners[fits], turns[fits]] = order[fits]
        slots[owners[fits], turns[fits]] = self.slots[examples[order[fits]]]
        if not fits.all():
            # Each device's first free row is taken before any second, so that all are fed about as much.
            free = places == size
            turns = free.cumsum(axis=1) - 1
            taken = np.flatnonzero(free)[np.argsort(turns[free], kind="stable")][: np.count_nonzero(~fits)]
            places.flat[taken], slots.flat[taken] = order[~fits], self.size + turns.flat[taken]
        return Route(places, slots)
