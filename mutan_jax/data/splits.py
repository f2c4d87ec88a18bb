"""Making the splits that a source lacks, with each photo and all its text on one side."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from mutan_jax.data.photo_files import find_twins
from mutan_jax.data.sources.source import UNSPLIT, Source, Splits
from mutan_jax.errors import UserError

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
_OWN_SPLIT_SIZE = 1000  # That of the published val and test splits of Flickr.
IN_TWO_SPLITS = "images in two splits, from the earlier of train, val and test"


def arranged(source: Source, by_content: bool = True) -> Source:
    """Returns the splits as they are stored: with a `val`, and any questions sorted by id.

    Photos with the same bytes count as one, unless `by_content` is off.
    """
    lacks_val = source.validated and "train" in source.splits and "val" not in source.splits
    images = {record.image for records in source.splits.values() for record in records}
    compares = by_content and (UNSPLIT in source.splits or lacks_val or source.disjoint)
    twins = find_twins(source.photos, images) if compares else {}
    groups = _merged({image: source.groups.get(image, image) for image in images}, twins)

    if UNSPLIT in source.splits:
        source = source._replace(splits=_own_splits(source.splits[UNSPLIT], groups))
        groups = _merged({image: image for image in images}, twins)
    elif source.disjoint:
        source = _without_overlaps(source, groups)
    splits = _with_validation(source.splits, groups) if source.validated else source.splits
    if source.kind.sorted_by_id:
        splits = {name: sorted(records) for name, records in splits.items()}
    return source._replace(splits=splits)


def _merged(groups: Mapping[str, str], twins: Mapping[str, str]) -> dict[str, str]:
    """Joins the groups that hold twins, under the first of their names."""
    joined = DisjointSet(groups.values())
    for image, twin in twins.items():
        joined.merge(groups[image], groups[twin])
    firsts = {joined[first]: first for first in map(min, joined.subsets())}
    return {image: firsts[joined[group]] for image, group in groups.items()}


def _own_splits(records: list[Any], groups: Mapping[str, str]) -> Splits:
    order = _in_hash_order(groups.values())
    if len(order) < 3:  # Too few for a test split.
        return {"train": records}
    size = max(1, min(_OWN_SPLIT_SIZE, len(order) // 8))
    chosen = {"train": set(order[2 * size :]), "val": set(order[size : 2 * size]), "test": set(order[:size])}
    return {split: [record for record in records if groups[record.image] in chosen[split]] for split in chosen}


def _with_validation(splits: Splits, groups: Mapping[str, str]) -> Splits:
    """Where there is no `val` split, moves a tenth of the training photos into one."""
    if "val" in splits or "train" not in splits:
        return splits
    order = _in_hash_order(groups[record.image] for record in splits["train"])
    if len(order) < 2:
        logger.warning("The training examples are all about one image, so there is no val split to train with.")
        return splits
    held_out = set(order[: max(1, round(HELD_OUT_SHARE * len(order)))])
    return splits | {
        "train": [record for record in splits["train"] if groups[record.image] not in held_out],
        "val": [record for record in splits["train"] if groups[record.image] in held_out],
    }


def _without_overlaps(source: Source, groups: Mapping[str, str]) -> Source:
    """A photo stays where it is tested, so that it is never trained on too."""
    names = [split for split in ("train", "val", "test") if split in source.splits]
    last_split = {groups[record.image]: split for split in names for record in source.splits[split]}
    splits, dropped = {}, set()
    for split, records in source.splits.items():
        splits[split] = [record for record in records if last_split[groups[record.image]] == split]
        dropped |= {record.image for record in records if last_split[groups[record.image]] != split}
        if not splits[split]:
            raise UserError(f"Every image of the {split} split in {source.photos} is in another split too.")
    left_out = {**source.left_out, IN_TWO_SPLITS: sorted(dropped)} if dropped else source.left_out
    return source._replace(splits=splits, left_out=left_out)


def _in_hash_order(names: Iterable[str]) -> list[str]:
    """Shuffles distinct names, in a way that depends on nothing but the names."""
    return sorted(set(names), key=lambda name: hashlib.sha256(name.encode()).digest())
