"""Training on a second data set, without any photo that the first holds out."""

import itertools
import logging

import numpy as np
import pyarrow as pa

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import Name
from mutan_jax.errors import UserError
from mutan_jax.features.fingerprints import among, distinct, fingerprints
from mutan_jax.runs.overlap import without_images
from mutan_jax.tasks.vqa.config import VqaConfig

logger = logging.getLogger(__name__)


def extra_questions(extra: Dataset, main: Dataset, config: VqaConfig, by_content: bool) -> pa.Table:
    if extra.digests.get("train") == main.digests["train"]:
        raise UserError(f"{extra.folder} holds the same training questions as {main.folder}.")
    questions = extra.split("train")
    if config.keeps_held_out_photos:
        return questions
    photos = _held_out_photos(extra, main, config, by_content)
    kept = without_images(questions, photos)
    dropped = f"{len(questions) - len(kept):,}"
    logger.info("Dropped %s questions of %s, on %s photos that are held out", dropped, extra.folder, f"{len(photos):,}")
    return kept


def _held_out_photos(extra: Dataset, main: Dataset, config: VqaConfig, by_content: bool) -> list[str]:
    """Two photos are one if they have the same content, or the same id in COCO, or else the same name."""
    others = [split for split in main.counts if split not in config.trained_splits]
    names, offered = main.images(*others) if others else [], extra.images("train")
    held_out = {identity for name in names for identity in _identities(name, main)}
    if extra.coco_ids is None and any(isinstance(identity, int) for identity in held_out):
        raise UserError(
            f"{extra.folder} was prepared without image_data.json, so nothing says which of its photos are also in "
            f"the evaluation splits of {main.folder}. Put that file beside question_answers.json and prepare it "
            "again, or accept the leak with --config.extra.held_out_photos=keep."
        )
    same = np.array([not held_out.isdisjoint(_identities(name, extra)) for name in offered])
    if by_content:
        ours = fingerprints(main, config.store(main), names)
        theirs = fingerprints(extra, config.store(extra), offered)
        same |= among(theirs, [distinct(ours)])
    return list(itertools.compress(offered, same))


def _identities(name: str, dataset: Dataset) -> set[int | str]:
    coco_id = (dataset.coco_ids or {}).get(name, Name.of(name).coco_id)
    return {name if coco_id is None else coco_id, str(dataset.photos / name)}
