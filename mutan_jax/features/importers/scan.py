"""The folder of VSE++ and SCAN, whose rows have no names: each is known by its captions."""

import collections
import functools
import hashlib
import itertools
import re
import unicodedata
from typing import NamedTuple, cast

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.records import CAPTIONS
from mutan_jax.errors import UserError
from mutan_jax.features.importers.layouts import Listing
from mutan_jax.storage.reading import read_text


class _Claim(NamedTuple):
    votes: int
    listing: Listing
    row: int

    def values(self) -> list[bytes]:
        return [row.tobytes() for row in self.listing.read([self.row])]


class CaptionIndex:
    """Names the rows of `SPLIT_ims.npy` after the images of a data set that have the captions of `SPLIT_caps.txt`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._claims: dict[str, list[_Claim]] = collections.defaultdict(list)

    def __call__(self, listing: Listing) -> list[str] | None:
        """Returns names that stay empty until `settle`, or None for any other file."""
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
        names, (images, counts) = [""] * len(listing.shapes), self._captions
        for rows in _runs_of_one_image(listing) if each == 1 else (range(n, n + 1) for n in range(len(names))):
            own = set(captions[rows.start * each : rows.stop * each])
            for image, votes in collections.Counter(image for text in own for image in images.get(text, ())).items():
                if 2 * votes > min(len(own), counts[image]):
                    self._claims[image].append(_Claim(votes, listing._replace(names=names), rows.start))
        return names

    def settle(self) -> None:
        """Fills in the names, once all files are listed: each image's row is the one with most of its captions."""
        for image, claims in self._claims.items():
            best, *tied = (claim for claim in claims if claim.votes == max(each.votes for each in claims))
            names = cast(list[str], best.listing.names)
            if names[best.row] or any(claim.values() != best.values() for claim in tied):  # `testall` repeats `test`.
                raise UserError(
                    f"The captions do not tell which row is {image}: another image has the same. "
                    f"List each row's image in {best.listing.file.with_suffix('.txt')}, and so for each split."
                )
            names[best.row] = image

    @functools.cached_property
    def _captions(self) -> tuple[dict[str, set[str]], collections.Counter[str]]:
        """Returns the images that have each caption, and how many distinct captions each image has."""
        images = collections.defaultdict(set)
        for split in map(self._dataset.holding(CAPTIONS).split, self._dataset.counts):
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
