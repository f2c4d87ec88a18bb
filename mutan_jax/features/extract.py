"""Running a backbone over photos: all of a data set's, or the one that a question is about."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt8
from PIL import Image
from tqdm import tqdm

from mutan_jax.aliases import Origin
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.photo_files import DAMAGED, file_digests, find_photos, photos_at_hand
from mutan_jax.errors import UserError, first_few
from mutan_jax.features.backbones import OPTIONS, load_backbone
from mutan_jax.features.framing import Framing
from mutan_jax.features.origins import describe, same_origin
from mutan_jax.features.photos import Photo, load_photo
from mutan_jax.features.store import store_folder
from mutan_jax.features.writer import StoreWriter
from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import devices, hosts
from mutan_jax.storage.paths import PathLike, local_data

logger = logging.getLogger(__name__)

MIN_SIZE, MAX_SIZE = 32, 2048
_PIXELS_ON_AN_ACCELERATOR = 32 * 448**2

type Loader = Callable[[Photo, Framing], Image.Image]


class Extractor:
    """A backbone with its preprocessing. It computes those of the `kinds` of features that it has."""

    def __init__(self, name: str, kinds: Sequence[str], revision: str | None = None, **options: Any) -> None:
        if not MIN_SIZE <= options.get("size", MIN_SIZE) <= MAX_SIZE:
            raise UserError(f"The size must be between {MIN_SIZE} and {MAX_SIZE} pixels, not {options['size']}.")
        self._backbone, self.origin = load_backbone(name, revision, **options)
        self.framing, self.size, self._kinds = self._backbone.framing, self._backbone.framing.size, kinds
        self._params = jax.device_put(self._backbone.params, devices.replicated())
        self._compiled = devices.data_parallel(matmul_precision()(self._features))

    @classmethod
    def repeating(cls, origin: Origin, kind: str) -> Extractor:
        """Returns the extractor that made the features which a store or a run describes."""
        if "backbone" not in origin:
            raise UserError(
                f"These features did not come from `mutan extract` ({describe(origin)}), so a photo cannot be used. "
                "In Python, give an array of its features."
            )
        options = {key: origin[key] for key in OPTIONS if key in origin}
        extractor = cls(origin["backbone"], [kind], origin.get("revision"), **options)
        if not same_origin(extractor.origin, origin):
            raise UserError(f"The backbone has changed: it was {describe(origin)} and is {describe(extractor.origin)}.")
        return extractor

    def shapes(self) -> dict[str, tuple[int, ...]]:
        pixels = jax.ShapeDtypeStruct((1, self.size, self.size, 3), np.uint8)
        return {kind: out.shape[1:] for kind, out in jax.eval_shape(self._features, self._params, pixels).items()}

    def batch_size(self, photos: int) -> int:
        """A CPU is fastest while the activations stay in its cache; an accelerator needs work to fill it."""
        pixels_per_device = self._backbone.pixels_in_cache if for_cpu() else _PIXELS_ON_AN_ACCELERATOR
        return max(
            1, min(devices.power_of_two(photos), jax.local_device_count() * max(1, pixels_per_device // self.size**2))
        )

    def __call__(self, photos: Sequence[Photo], load: Loader = load_photo) -> Iterator[dict[str, np.ndarray]]:
        """Yields batches of features. Threads decode the next photos while the devices work."""
        size = self.batch_size(len(photos))
        with ThreadPoolExecutor() as pool:
            chunks = devices.slices(photos, size)
            decoding = ([pool.submit(load, photo, self.framing) for photo in chunk] for chunk in chunks)
            batches = (np.stack([photo.result() for photo in chunk]) for chunk in devices.ahead(decoding, 2))
            yield from devices.map_batches(self._compiled, self._params, batches, size)

    def of_readable(self, photos: Sequence[Photo]) -> Iterator[tuple[dict[str, np.ndarray], list[UserError | None]]]:
        """Also yields, for each photo of a batch, why it could not be read. Such a one gets zeros."""
        errors: dict[int, UserError] = {}

        def load(photo: Photo, framing: Framing) -> Image.Image:
            try:
                return load_photo(photo, framing)
            except UserError as error:
                errors[id(photo)] = error
                return Image.new("RGB", (self.size, self.size))

        batches = devices.slices(photos, self.batch_size(len(photos)))
        for batch, features in zip(batches, self(photos, load), strict=True):
            own = [errors.get(id(photo)) for photo in batch]
            if any(own):
                features = {kind: (x.T * np.array([not error for error in own])).T for kind, x in features.items()}
            yield features, own

    def _features(self, params: PyTree, pixels: UInt8[Array, "batch size size 3"]) -> dict[str, Array]:
        features = self._backbone.features(params, pixels / 255)
        return {kind: features[kind].astype(jnp.float16) for kind in self._kinds if kind in features}


def extract(
    data: PathLike,
    images: PathLike | None = None,
    backbone: str = "microsoft/resnet-152",
    size: int | None = None,
    pooled: bool = False,
    relu: str | None = None,
    stages: int | None = None,
    name: str = "",
    skip_damaged: bool = False,
) -> None:
    """Computes the features of a data set's photos. A repeated call does those that are missing or changed.

    After `jax.distributed.initialize`, hosts that share the folder `data` also share the work.

    Args:
        data: a folder written by `prepare`.
        images: the folder of photos, if they are not where `prepare` found the annotations.
        backbone: a name on the Hugging Face hub or a folder, of a ResNet, SigLIP, CLIP, DINOv2 or ViT.
        size: the side of the square that it sees, in pixels. By default a transformer's own, and 448 for a ResNet.
        pooled: keep only one vector for each photo, which is all that a model without attention reads.
        relu: take a ResNet's features `before` its last ReLU, the default, or `after` it.
        stages: how many of a ResNet's last stages give channels. By default one.
        name: that of this set of features, where a data set has several. A config picks it with `features.name`.
        skip_damaged: go without the photos that cannot be read. Their examples are then neither learnt nor scored.
    """
    with hosts.together():
        dataset, kinds = Dataset(local_data(data)), ["pooled"] if pooled else ["grid", "pooled", "aligned"]
        store = Path(store_folder(dataset, name))
        options = {key: value for key, value in zip(OPTIONS, (size, relu, stages), strict=True) if value is not None}
        extractor = Extractor(backbone, kinds, None, **options)
    names, folder = dataset.images(), Path(images or dataset.photos)

    def photo_digests(held: Sequence[str]) -> np.ndarray:
        """The photos that were extracted need no longer be at hand, but a folder without any is a mistake."""
        found = photos_at_hand(folder, held)
        return file_digests(find_photos(folder, held) if images and not found else list(map(found.get, held)))

    with hosts.sole_job(store):
        shapes = extractor.shapes()
        writer = StoreWriter(store, names, shapes, extractor.origin, photo_digests=photo_digests)
        if writer.held:
            logger.info("%s already holds %d of %d photos", store, writer.held, len(names))
        with hosts.together():
            photos = find_photos(folder, writer.missing)
        with hosts.together(), tqdm(desc="extract", total=len(photos), unit=" photos", disable=None) as bar:
            batches = devices.slices(photos, extractor.batch_size(len(photos)))
            for batch, (features, errors) in zip(batches, extractor.of_readable(photos), strict=True):
                for error in filter(None, errors):
                    logger.warning("%s", error)
                read = [error is None for error in errors]
                digests = np.full(len(batch), DAMAGED, np.uint64)
                digests[read] = file_digests(list(itertools.compress(batch, read)))
                writer.append(features, digests)
                bar.update(len(batch))
        _settle_damaged(writer.damaged(), len(names), skip_damaged)
        writer.finish()
    logger.info("Extracted %s: %s", store, extractor.shapes())


def _settle_damaged(damaged: list[str], total: int, skip: bool) -> None:
    problem = f"{len(damaged):,} of {total:,} photos cannot be read: {first_few(damaged)}."
    if len(damaged) == total:
        raise UserError(problem)
    if damaged and not skip:
        raise UserError(
            f"{problem} All others are stored. Replace these and repeat the command, or add --skip-damaged."
        )
    if damaged:
        logger.warning("%s Their examples will be left out.", problem)
