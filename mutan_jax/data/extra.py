"""Training on a second data set, without any photo that the first holds out."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import Name
from mutan_jax.errors import UserError

logger = logging.getLogger(__name__)


def without_held_out_photos(questions: pa.Table, extra: Dataset, main: Dataset, trained: list[str]) -> pa.Table:
    """Drops those of `extra`'s questions whose photo is in a split of `main` that is not `trained` on.

    Two photos are one if they are the same file, or have the same id in COCO, or else the same name.
    """
    others = (split for split in main.counts if split not in trained)
    names = (name for split in others for name in main.split(split)["image"].unique().to_pylist())
    held_out = {identity for name in names for identity in _identities(name, main)}
    if extra.coco_ids is None and any(isinstance(identity, int) for identity in held_out):
        raise UserError(
            f"{extra.folder} was prepared without image_data.json, so nothing says which of its photos are also in "
            f"the evaluation splits of {main.folder}. Put that file beside question_answers.json and prepare it "
            "again, or accept the leak with --config.extra.held_out_photos=keep."
        )
    shared = [name for name in questions["image"].unique().to_pylist() if _identities(name, extra) & held_out]
    kept = questions.filter(pc.invert(pc.is_in(questions["image"], pa.array(shared, pa.string()))))
    dropped, photos = f"{len(questions) - len(kept):,}", f"{len(shared):,}"
    logger.info("Dropped %s questions of %s, on %s photos that are held out", dropped, extra.folder, photos)
    return kept


def _identities(name: str, dataset: Dataset) -> set[int | str]:
    coco_id = (dataset.coco_ids or {}).get(name, Name.of(name).coco_id)
    return {name if coco_id is None else coco_id, str(dataset.photos / name)}
