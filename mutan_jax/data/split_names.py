"""The names that people give to splits, in files, folders, sheets and cells."""

import functools
import re

# `restval` is the part of COCO's val2014 that is in neither of Karpathy's val and test. It is trained on.
_SPELLINGS = {
    "test-dev": r"test[-_ ]?dev",
    "train": r"train(?:ing)?|trn|restval|trainval",
    "val": r"val(?:id(?:ate|ation)?)?|dev(?:el(?:opment)?)?|eval(?:uation)?",
    "test": r"test(?:ing)?|tst",
}
_NOUN = r"(?:[-_ ]?(?:(?:data)?set|data|split|images|imgs|photos|questions|captions|annotations|labels|qa))?"
_WORDS = {split: re.compile(rf"(?<![a-z])(?:{words}){_NOUN}(?![a-z])") for split, words in _SPELLINGS.items()}
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")
# Beside a `val`, the first may be the test split, and the second holds that `val` again.
_ONLY_WITHOUT_VAL = re.compile(r"(?<![a-z])(eval|trainval)")


@functools.lru_cache(maxsize=1024)
def split_in(name: str) -> str:
    """Returns the one split that a name mentions, as `VQA_trainset2` does, or else nothing."""
    splits, _ = _parted(name)
    return splits[0] if len(splits) == 1 else ""


@functools.lru_cache(maxsize=1024)
def split_called(name: str) -> str:
    """Is `split_in` for a name that says nothing else. COCO's `val2014` need not be anyone else's `val`."""
    splits, rest = _parted(name)
    return splits[0] if len(splits) == 1 and not rest.strip("-_ ") else ""


def without_splits(name: str) -> str:
    return _parted(name)[1]


def doubtful_name(names: list[str]) -> str | None:
    """Returns one that would have its usual meaning if no other were a `val`."""
    doubtful = [name for name in names if _ONLY_WITHOUT_VAL.search(_spaced(name))]
    has_val = any(split_in(name) == "val" for name in names if name not in doubtful)
    return next((name for name in doubtful if split_in(name)), None) if has_val else None


def _parted(name: str) -> tuple[list[str], str]:
    splits, rest = [], _spaced(name)
    for split, word in _WORDS.items():
        rest, count = word.subn(" ", rest)
        splits += [split] * bool(count)
    return splits, rest


def _spaced(name: str) -> str:
    return _CAMEL_HUMP.sub(" ", name).lower()
