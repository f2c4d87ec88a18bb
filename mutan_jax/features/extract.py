"""Running a backbone over photos: all of a data set's, or the one that a question is about."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt8
from tqdm import tqdm

from mutan_jax.aliases import Origin
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.photo_files import file_digests, find_photos, photos_at_hand
from mutan_jax.errors import UserError, unknown
from mutan_jax.features.backbones import load_backbone
from mutan_jax.features.origins import describe, same_origin
from mutan_jax.features.photos import Photo, load_photo
from mutan_jax.features.writer import StoreWriter
from mutan_jax.models.resnet import STRIDE
from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import devices, hosts
from mutan_jax.storage.paths import PathLike, local_data

logger = logging.getLogger(__name__)

MAX_SIZE = 2048


class Extractor:
    """A backbone with its preprocessing. `kinds` are those of `grid` and `pooled` to compute."""

    def __init__(
        self, name: str, size: int, relu: str, kinds: Sequence[str], stages: int = 1, revision: str | None = None
    ) -> None:
        backbone, origin = load_backbone(name, revision)
        if relu not in ("before", "after"):
            raise unknown("place to take the features, relative to the last ReLU:", relu, ["before", "after"])
        if not STRIDE <= size <= MAX_SIZE:
            raise UserError(f"The size must be between {STRIDE} and {MAX_SIZE} pixels, not {size}.")
        if not 1 <= stages <= backbone.stages:
            raise UserError(f"The number of stages must be between 1 and {backbone.stages}, not {stages}.")
        self._stages = stages
        self._backbone, self.size, self._relu, self._kinds = backbone, size, relu, kinds
        self._params = jax.device_put(backbone.params, devices.replicated())
        self._compiled = devices.data_parallel(matmul_precision()(self._features))
        self.origin = origin | {"size": size, "relu": relu} | ({"stages": stages} if stages > 1 else {})

    @classmethod
    def repeating(cls, origin: Origin, kind: str) -> Extractor:
        """Returns the extractor that made the features which a store or a run describes."""
        if "backbone" not in origin:
            raise UserError(
                f"These features did not come from `mutan extract` ({describe(origin)}), so a photo cannot be used. "
                "In Python, give an array of its features."
            )
        stages, revision = origin.get("stages", 1), origin.get("revision")
        extractor = cls(origin["backbone"], origin["size"], origin["relu"], [kind], stages, revision)
        if not same_origin(extractor.origin, origin):
            raise UserError(f"The backbone has changed: it was {describe(origin)} and is {describe(extractor.origin)}.")
        return extractor

    def shapes(self) -> dict[str, tuple[int, ...]]:
        pixels = jax.ShapeDtypeStruct((1, self.size, self.size, 3), np.uint8)
        return {kind: out.shape[1:] for kind, out in jax.eval_shape(self._features, self._params, pixels).items()}

    def batch_size(self, photos: int) -> int:
        """A CPU is fastest while the activations stay in its cache; an accelerator needs work to fill it."""
        pixels_per_device = 448**2 * (1 if for_cpu() else 32)
        return max(1, min(photos, jax.local_device_count() * max(1, pixels_per_device // self.size**2)))

    def __call__(self, photos: Sequence[Photo]) -> Iterator[dict[str, np.ndarray]]:
        """Yields batches of features. Threads decode the next photos while the devices work."""
        size = self.batch_size(len(photos))
        with ThreadPoolExecutor() as pool:
            chunks = devices.slices(photos, size)
            decoding = ([pool.submit(load_photo, photo, self.size) for photo in chunk] for chunk in chunks)
            batches = (np.stack([photo.result() for photo in chunk]) for chunk in devices.ahead(decoding, 2))
            yield from devices.map_batches(self._compiled, self._params, batches, size)

    def _features(self, params: PyTree, pixels: UInt8[Array, "batch size size 3"]) -> dict[str, Array]:
        features = self._backbone.features(params, pixels / 255, self._relu, self._stages)
        return {kind: features[kind].astype(jnp.float16) for kind in self._kinds}


def extract(
    data: PathLike,
    images: PathLike | None = None,
    backbone: str = "microsoft/resnet-152",
    size: int = 448,
    pooled: bool = False,
    relu: str = "before",
    stages: int = 1,
) -> None:
    """Computes the features of a data set's photos. A repeated call does those that are missing or changed.

    After `jax.distributed.initialize`, hosts that share the folder `data` also share the work.

    Args:
        data: a folder written by `prepare`.
        images: the folder of photos, if they are not where `prepare` found the annotations.
        backbone: a ResNet's name on the Hugging Face hub, or a folder that holds its `model.safetensors`.
        size: the short side, in pixels, before the centre crop.
        pooled: keep only each grid's mean, which is all that a model without attention reads.
        relu: take the features `before` or `after` the last ReLU.
        stages: how many of the ResNet's last stages give channels.
    """
    with hosts.together():
        dataset, kinds = Dataset(local_data(data)), ["pooled"] if pooled else ["grid", "pooled"]
        extractor = Extractor(backbone, size, relu, kinds, stages)
    names, folder = dataset.images(), Path(images or dataset.photos)
    store = Path(dataset.features_folder)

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
            for batch, features in zip(batches, extractor(photos), strict=True):
                writer.append(features, file_digests(batch))
                bar.update(len(batch))
        writer.finish()
    logger.info("Extracted %s: %s", store, extractor.shapes())
