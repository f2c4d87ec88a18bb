"""Which of a question's choices is right, where a label may be its text, its letter or its number."""

import logging
import re
import string
from collections.abc import Callable, Collection, Sequence

from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.entries import Entry
from mutan_jax.errors import UserError

logger = logging.getLogger(__name__)

_POINTER = re.compile(r"(?:(?:answer|choice|option)[ _]?)?\(?([a-z]|\d{1,2})(?:\.0)?[).:]?", re.IGNORECASE | re.ASCII)
_LETTERED = re.compile(r"\(?([A-Za-z])[).:]\s+(?=\S)")
_WRONG_CHOICES = re.compile(r"multiple.?choices|distractor|wrong|incorrect", re.IGNORECASE)
_WAYS_OUT = "If a cell holds several, give --separator. If they are no choices: --column choices="
_NUMBERS = [str(number) for number in range(100)]


def _by_text(label: str, choices: Sequence[str]) -> str:
    same = (choice for choice in choices if choice.casefold() in (label.casefold(), _unlettered(label).casefold()))
    return label if label in choices else next(same, "")


def _by_place(names: Sequence[str]) -> Callable[[str, Sequence[str]], str]:
    def choose(label: str, choices: Sequence[str]) -> str:
        pointer = _POINTER.fullmatch(label)
        return dict(zip(names, choices, strict=False)).get(pointer[1].lower(), "") if pointer else ""

    return choose


_READINGS = {
    "text": _by_text,
    "letter": _by_place(string.ascii_lowercase),
    "from0": _by_place(_NUMBERS),
    "from1": _by_place(_NUMBERS[1:]),
}


def settle_choices(entries: Sequence[Entry], labels: str | None, finder: ColumnFinder) -> None:
    """Leaves each entry with its choices, and the right ones as its answers."""
    chosen = finder.chosen
    if not any(any(entry.choices) for entry in entries) and "choices" not in chosen:
        _find_choices_among_answers(entries, chosen)
    asked = [entry for entry in entries if any(entry.choices)]
    if not asked and any(entry.label for entry in entries):
        logger.warning("The questions have no choices, so the column of labels is not used")
    for entry in asked:
        entry.choices = _without_letters(entry.choices)
        right = entry.label if "label" in chosen or len(entry.answers) != 1 else ""
        entry.answers = (right or entry.commonest,) if right or entry.commonest else entry.answers
    labelled = [entry for entry in asked if entry.answers]
    may_be_wrong = any(map(_WRONG_CHOICES.match, finder.names_by_role().get("choices", ())))
    if may_be_wrong and not labels and _are_distractors(labelled):
        for entry in labelled:
            entry.choices = tuple(sorted({*entry.choices, *entry.answers}))
        labels = "text"
    for entry, answers in zip(labelled, _right_choices(labelled, labels) if labelled else [], strict=True):
        entry.answers, entry.commonest = answers, ""
        if set(answers) >= set(filter(None, entry.choices)):
            raise UserError(f"{entry.place}: every choice is right. {_WAYS_OUT}")
    for entry in entries:
        entry.choices = tuple(dict.fromkeys(filter(None, entry.choices)))


def _find_choices_among_answers(entries: Sequence[Entry], chosen: Collection[str]) -> None:
    """People repeat each other, and choices never do."""
    distinct = [entry for entry in entries if 1 < len(entry.answers) == len(set(entry.answers))]
    has_labels = any(entry.label for entry in entries)
    if not (has_labels and "label" in chosen) and (2 * len(distinct) <= len(entries) or "answer" in chosen):
        return
    if has_labels:
        for entry in entries:
            entry.choices, entry.answers = entry.answers, ()
    elif doubt := next((entry for entry in distinct if entry.commonest not in ("", entry.answers[0])), None):
        raise UserError(
            f"{doubt.place}: its answers may be choices, with {doubt.commonest!r} the right one. If so, give "
            "--column choices=answers. If all are right, give --column answer=answers."
        )
    else:
        logger.warning(
            "Each of a question's answers counts as right. If they are choices, name the column of the right one "
            "with --column label=NAME."
        )


def _right_choices(entries: Sequence[Entry], labels: str | None) -> list[tuple[str, ...]]:
    """All labels are of one kind, which may show only in the last of them."""
    readings = {
        name: [tuple(_READINGS[name](label, entry.choices) for label in entry.answers) for entry in entries]
        for name in ([labels] if labels else _READINGS)
    }
    whole = {name: rights for name, rights in readings.items() if all(map(all, rights))}
    if not whole:
        nearest = max(readings.values(), key=lambda rights: sum(map(all, rights)))
        entry = next(entry for entry, right in zip(entries, nearest, strict=True) if not all(right))
        raise UserError(
            f"{entry.place}: {', '.join(entry.answers)!r:.80} is none of the choices {entry.choices!r:.120}. "
            + _WAYS_OUT
        )
    first, *others = whole.values()
    if any(rights != first for rights in others):
        options = " or ".join(f"--labels {name}" for name in whole)
        raise UserError(f"{entries[0].place}: the labels can be read in several ways. Give {options}.")
    return first


def _are_distractors(entries: Sequence[Entry]) -> bool:
    """Visual7W lists only the wrong choices."""
    labels = [(entry.answers[0], entry.choices) for entry in entries]
    readable = sum(bool(_POINTER.fullmatch(label) or _by_text(label, choices)) for label, choices in labels)
    return 2 * readable < len(entries) and all(len(entry.choices) > 1 for entry in entries)


def _without_letters(choices: tuple[str, ...]) -> tuple[str, ...]:
    """`A. red` and `C. red` are one answer."""
    letters = "".join(match[1] if (match := _LETTERED.match(choice)) else "?" for choice in choices if choice)
    return tuple(map(_unlettered, choices)) if string.ascii_lowercase.startswith(letters.lower()) else choices


def _unlettered(text: str) -> str:
    return text[match.end() :] if (match := _LETTERED.match(text)) else text
