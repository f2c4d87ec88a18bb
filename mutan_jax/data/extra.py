"""Training on a second data set, without any photo that the first holds out."""

import itertools

import numpy as np

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.learnt import among, distinct, fingerprints
from mutan_jax.data.names import Name
from mutan_jax.data.store import FeatureStore
from mutan_jax.errors import UserError


def held_out_photos(extra: Dataset, main: Dataset, trained: list[str], kind: str, by_content: bool) -> list[str]:
    """Names the training photos of `extra` that are in a split of `main` that is not `trained` on.

    Two photos are one if they have the same content, or the same id in COCO, or else the same name.
    """
    others = [split for split in main.counts if split not in trained]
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
        ours = fingerprints(main, FeatureStore(main.features_folder, kind), names)
        theirs = fingerprints(extra, FeatureStore(extra.features_folder, kind), offered)
        same |= among(theirs, [distinct(ours)])
    return list(itertools.compress(offered, same))


def _identities(name: str, dataset: Dataset) -> set[int | str]:
    coco_id = (dataset.coco_ids or {}).get(name, Name.of(name).coco_id)
    return {name if coco_id is None else coco_id, str(dataset.photos / name)}
