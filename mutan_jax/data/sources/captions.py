"""What the readers of captions share: bringing captions, split lists and photos together."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mutan_jax.data.photo_files import photos_among
from mutan_jax.data.records import Caption
from mutan_jax.data.sources.source import UNSPLIT, Source
from mutan_jax.errors import UserError
from mutan_jax.text.tokenizer import has_words, require_short


def assemble(captions: Iterable[Caption], lists: Mapping[str, Sequence[str]], folder: Path) -> Source:
    """Returns each split's captions, image by image in the order of the captions, and names all that is left out.

    Args:
        captions: those of all splits.
        lists: each split's images, if the source gives any.
        folder: the photos are in it, or up to two levels below, or else not at hand.
    """
    by_image: dict[str, list[Caption]] = collections.defaultdict(list)
    wordless: list[Caption] = []
    for caption in dict.fromkeys(captions):
        require_short(caption.caption, f"Caption {caption.caption_id} of {caption.image} in {folder}")
        (by_image[caption.image] if has_words(caption.caption) else wordless).append(caption)
    if not by_image:
        raise UserError(f"There are no captions in {folder}.")
    photos = _photo_folder(folder, list(by_image))
    present = _photos_beside(photos, by_image)
    # Where none of a folder's photos is at hand, they are elsewhere, and `extract` will be told where.
    at_hand = {Path(name).parent for name in present & by_image.keys()}
    missing = {name for name in by_image if name not in present and Path(name).parent in at_hand}
    usable = [name for name in by_image if name not in missing]

    listed = {split: set(names) for split, names in lists.items()} or {UNSPLIT: set(usable)}
    in_a_split = set().union(*listed.values())
    splits = {split: [c for name in usable if name in listed[split] for c in by_image[name]] for split in listed}
    if empty := [split for split in splits if not splits[split]]:
        raise UserError(f"No image of the {empty[0] or 'train'} split in {folder} has a caption and a photo.")
    left_out = {
        "images with captions but no photo": missing,
        "photos without captions": (present | in_a_split) - by_image.keys(),
        "images in no split": set(usable) - in_a_split,
        "captions without words": {f"{caption.image}#{caption.caption_id}" for caption in wordless},
    }
    named = {reason: sorted(names) for reason, names in left_out.items() if names}
    return Source(splits, photos, named, disjoint=True)


def _photo_folder(root: Path, images: Sequence[str]) -> Path:
    """Each download calls it something else, so it is known by its contents."""
    sample = images[:: max(1, len(images) // 50)]
    candidates = [root, *sorted(root.glob("[!.]*/")), *sorted(root.glob("[!.]*/[!.]*/"))]
    return max(candidates, key=lambda folder: sum(os.access(folder / name, os.F_OK) for name in sample))


def _photos_beside(root: Path, images: Iterable[str]) -> set[str]:
    """Names the photos in each folder that holds one of `images`."""
    found = {name for name in images if os.access(root / name, os.F_OK)}
    for parent in {Path(name).parent for name in found}:
        found |= {(parent / file.name).as_posix() for file in photos_among((root / parent).iterdir())}
    return found
