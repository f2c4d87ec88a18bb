"""The folder of VSE++ and SCAN, whose rows have no names: each is known by its captions."""

import collections
import functools
import hashlib
import itertools
import re
import unicodedata

from mutan_jax.data.dataset import Dataset
from mutan_jax.errors import UserError
from mutan_jax.features.layouts import Listing
from mutan_jax.files import read_text


class CaptionIndex:
    """Names the rows of `SPLIT_ims.npy` after the images of a data set that have the captions of `SPLIT_caps.txt`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._named: set[str] = set()  # `testall` repeats `test`.

    def __call__(self, listing: Listing) -> list[str] | None:
        """Returns None for any other file. A row that is not needed gets an empty name."""
        file = listing.file.with_name(listing.file.name.replace("_ims.npy", "_caps.txt"))
        if file == listing.file:
            return None
        captions = [_letters(line) for line in read_text(file).rstrip("\n").split("\n")]
        each, rest = divmod(len(captions), max(1, len(listing.shapes)))
        if rest or not each:
            raise UserError(
                f"The {len(captions):,} captions of {file} do not divide among the {len(listing.shapes):,} rows of "
                f"{listing.file.name}."
            )
        claims = collections.defaultdict(list)
        for rows in _runs_of_one_image(listing) if each == 1 else (range(n, n + 1) for n in range(len(listing.shapes))):
            own = set(captions[rows.start * each : rows.stop * each])
            images, counts = self._captions
            for image, votes in collections.Counter(image for text in own for image in images.get(text, ())).items():
                if 2 * votes > min(len(own), counts[image]):
                    claims[image].append((-votes, rows.start))
        names = [""] * len(listing.shapes)
        for image in [image for image in claims if image not in self._named]:
            (votes, row), *others = sorted(claims[image])
            if names[row] or (others and others[0][0] == votes):
                raise UserError(
                    f"The captions of {file} do not tell which row is {image}: another image has the same. "
                    f"List each row's image in {listing.file.with_suffix('.txt')}."
                )
            names[row] = image
            self._named.add(image)
        return names

    @functools.cached_property
    def _captions(self) -> tuple[dict[str, set[str]], collections.Counter[str]]:
        """Returns the images that have each caption, and how many distinct captions each image has."""
        images = collections.defaultdict(set)
        for split in map(self._dataset.for_task("retrieval").split, self._dataset.counts):
            for image, caption in zip(split["image"].to_pylist(), split["caption"].to_pylist(), strict=True):
                images[_letters(caption)].add(image)
        return images, collections.Counter(itertools.chain(*images.values()))


def _runs_of_one_image(listing: Listing) -> list[range]:
    """With a row for each caption, an image's rows are equal and adjacent."""
    digests = (hashlib.sha256(row.tobytes()).digest() for row in listing.read(range(len(listing.shapes))))
    ends = itertools.accumulate((len(list(run)) for _, run in itertools.groupby(digests)), initial=0)
    return list(itertools.starmap(range, itertools.pairwise(ends)))


def _letters(caption: str) -> str:
    """Each release cuts words and punctuation its own way."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", caption).casefold())
