"""The official VQA accuracy, under the rules of its scorer in 2021 (current) and in 2016 (the paper's)."""

import functools
import importlib.resources
import json
import re
from collections.abc import Sequence
from typing import Literal, get_args

from mutan_jax.errors import unknown

Rules = Literal["2021", "2016"]
RULES = get_args(Rules)

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_DIGIT_COMMA_DIGIT = re.compile(r"\d,\d")
_PERIOD = re.compile(r"\.(?!\d)")
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = {"none": "0"} | {word: str(value) for value, word in enumerate(_NUMBERS)}
_ARTICLES = ("a", "an", "the")
# The table of the official scorer (GT-Vision-Lab/VQA), oddities included.
_CONTRACTIONS = json.loads(importlib.resources.files(__package__).joinpath("contractions.json").read_bytes())


def consensus(matches: int, people: int) -> float:
    """Averages min(1, matches / 3) over the ways to leave one person out. For ten: 0, 0.3, 0.6, 0.9, then 1."""
    return (matches * min(1, (matches - 1) / 3) + (people - matches) * min(1, matches / 3)) / people


def vqa_score(prediction: str, answers: Sequence[str], rules: str = "2021") -> float:
    """Scores a prediction against people's answers, from 0 to 1.

    >>> vqa_score("Two.", ["2", "2", "3", "3", "3", "3", "3", "3", "3", "3"])
    0.6
    """
    prediction = _trim(prediction)
    if rules == "2021":
        answers = [_trim(answer) for answer in answers]
        if len(set(answers)) > 1:
            prediction, *answers = map(normalize, (prediction, *answers))
    elif rules == "2016":
        prediction = normalize(prediction)
        if len(set(answers)) > 1:
            answers = [_punctuation(answer) for answer in answers]
    else:
        raise unknown("rules", rules, RULES)
    return consensus(answers.count(prediction), len(answers))


def normalize(answer: str) -> str:
    """Takes both of the scorer's steps.

    >>> normalize("The two T-shirts.")
    '2 t shirts'
    """
    return _words(_punctuation(answer))


def vqa_spellings(answer: str) -> set[str]:
    """Returns every form in which either year's rules may compare a text."""
    return {answer, _trim(answer), _punctuation(answer), normalize(_trim(answer))}


def _trim(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


@functools.lru_cache(maxsize=2**18)
def _punctuation(text: str) -> str:
    has_number = _DIGIT_COMMA_DIGIT.search(text)
    table = {ord(mark): "" if has_number or f"{mark} " in text or f" {mark}" in text else " " for mark in _MARKS}
    return _PERIOD.sub("", text.translate(table))


@functools.lru_cache(maxsize=2**18)
def _words(text: str) -> str:
    words = (_DIGITS.get(word, word) for word in text.lower().split() if word not in _ARTICLES)
    return " ".join(_CONTRACTIONS.get(word, word) for word in words)
