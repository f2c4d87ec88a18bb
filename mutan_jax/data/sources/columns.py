"""Which column of a table plays which role: by its usual names, or as the user says."""

import re

from mutan_jax.data.sources.options import ColumnNames
from mutan_jax.data.sources.rows import Header
from mutan_jax.errors import UserError, unknown

# For each role, patterns in falling order of trust. Names are compared without case, spaces or punctuation.
_USUAL = {
    "image": (
        "image",
        "(image|img|photo|picture)(path|file|name|filename|filepath)?",
        "file|filename|filepath|path",
        "(image|img|photo)id",
        "images",
    ),
    "question": (r"questions?\d*", "questiontext|query|prompt"),
    "answer": (r"answers?\d*", "answertext|multiplechoiceanswer|labels?", "gtanswers?|groundtruth|correctanswer"),
    "caption": (r"captions?\d*", "captions?text|sentences?|description|comment", "text"),
    "choices": (
        "(answer|multiple)?(choices|options)|candidates|distractors",
        r"(choice|option|distractor)(\d+|[a-h])|answer[a-h]",
        "[a-h]",
    ),
    "label": (
        "(correct|right)(answer|choice|option)?(idx|index|id|letter)?|answer(idx|index|key|label|letter)",
        "label|gt|groundtruth|target",
    ),
    "split": (
        "split",
        "subset|partition|set",
        "(data|dataset)split|(split|set)(name|type)",
        "is(train|training|val|validation|test)",
    ),
    "id": ("(question|caption)id|qid", "keyid"),
    "commonest": ("multiplechoiceanswer",),
    "question_type": ("questiontype",),
    "answer_type": ("answertype",),
}
_MAY_BE_SEVERAL = ("answer", "caption", "choices")
_OF_CAPTIONS = ("image", "caption", "split", "id")

type Columns = dict[str, list[int]]


class ColumnFinder:
    """`chosen` gives columns by role: by name, or by position from 1. An empty name says that none has that role."""

    def __init__(self, chosen: ColumnNames | None = None) -> None:
        self.chosen = {
            role: [str(name) for name in ([names] if isinstance(names, str | int) else names)]
            for role, names in (chosen or {}).items()
        }
        if strange := sorted(self.chosen.keys() - _USUAL.keys()):
            raise unknown("role of a column", strange[0], _USUAL)
        names = [name for names in self.chosen.values() for name in names if name]
        self.has_positions = bool(names) and all(map(str.isdecimal, names))
        self.found: dict[Header, Columns] = {}
        self._places: dict[tuple[str, Header], list[int]] = {}

    def columns(self, header: Header, place: str) -> Columns:
        """Returns the places of each role's columns, with exactly one of `question` and `caption`."""
        if header not in self.found:
            try:
                self.found[header] = self._checked(header)
            except UserError as error:
                names = ", ".join(f"{name!r:.40}" for name in header[:30])
                where = place if self.found else place.rpartition(", ")[0]  # The row, if it is unlike the others.
                raise UserError(f"{where} has the columns {names}. {error}") from None
        return self.found[header]

    def is_header(self, header: Header) -> bool:
        """Any row has positions, so a header must have the names: the chosen ones, or else the usual."""
        if self.has_positions and not all(name in header for names in self.chosen.values() for name in names if name):
            return ColumnFinder().is_header(header)
        return bool(self.places("image", header) and self.places("question", header) + self.places("caption", header))

    def last_role(self, header: Header) -> str | None:
        """Returns that of the last column, if it is never empty."""
        roles = ("image", "question", "answer", "caption", "split")
        return next((role for role in roles if self.places(role, header) == [len(header) - 1]), None)

    def places(self, role: str, header: Header) -> list[int]:
        if (role, header) not in self._places:
            self._places[role, header] = self._find(role, header)
        return self._places[role, header]

    def names_by_role(self) -> dict[str, list[str]]:
        """Returns the columns that had a role in any header so far."""
        names: dict[str, dict[str, None]] = {}
        for header, columns in self.found.items():
            for role, places in columns.items():
                names.setdefault(role, {}).update(dict.fromkeys(header[place] for place in places))
        return {role: list(own) for role, own in names.items()}

    def guessed_captions(self) -> bool:
        """Whether captions come from a column that neither its name nor the user says holds them."""
        names = self.names_by_role().get("caption", [])
        return "caption" not in self.chosen and not all(_plain(name).startswith("caption") for name in names)

    def _find(self, role: str, header: Header) -> list[int]:
        if role in self.chosen:
            places = list(dict.fromkeys(place for name in self.chosen[role] for place in _named(name, header)))
            return places if role == "choices" else sorted(places)
        taken = {place for names in self.chosen.values() for name in names for place in _named(name, header)}
        free = {place: _plain(name) for place, name in enumerate(header) if place not in taken}
        tiers = ([place for place in free if re.fullmatch(pattern, free[place])] for pattern in _USUAL[role])
        return next(filter(None, tiers), [])

    def require_chosen(self, header: Header) -> None:
        for role, names in self.chosen.items():
            if absent := [name for name in names if name and not _named(name, header)]:
                counting = " Positions count from 1." * absent[0].isdecimal()
                raise UserError(f"None is {absent[0]!r}, as --column {role}={absent[0]} says.{counting}")

    def _checked(self, header: Header) -> Columns:
        self.require_chosen(header)
        found = {role: places for role in _USUAL if (places := self.places(role, header))}
        if "image" not in found:
            raise UserError(
                "Say which holds the images, with --column image=NAME. Without a header, give positions, as in "
                "--column image=1 --column caption=2."
            )
        names = [_plain(name) for name in header]
        found = self._with_one_text(found, names)
        found = self._with_answers(found, names) if "question" in found else found
        for role, places in found.items():
            are_numbered = all(names[place][-1:].isdigit() for place in places[1:])
            may_be_several = role in _MAY_BE_SEVERAL and (role in self.chosen or role == "choices" or are_numbered)
            if len(places) > 1 and not may_be_several:
                raise UserError(
                    f"More than one may hold the {role}. Say which with --column {role}=NAME, or rename them."
                )
        return found

    def _with_one_text(self, found: Columns, names: list[str]) -> Columns:
        found, said = dict(found), {"question", "caption"} & self.chosen.keys()
        if "question" in found and "caption" in found:
            if len(said) != 1 and (said or names[found["caption"][0]].startswith("caption")):
                raise UserError("Say which to train on, with either --column question=NAME or --column caption=NAME.")
            del found["question" if said == {"caption"} else "caption"]
        if "caption" in found and "caption" not in self.chosen:
            has_answers = any(name.startswith("answer") for name in names)
            asks = has_answers or "answer" in self.chosen or not {"questionid", "qid"}.isdisjoint(names)
            if asks and not said and names[found["caption"][0]] == "text":
                found["question"] = found.pop("caption")
            elif has_answers:
                del found["caption"]
        if "caption" in found:
            return {role: found[role] for role in _OF_CAPTIONS if role in found}
        if "question" not in found:
            raise UserError("Say which holds the text, with --column question=NAME or --column caption=NAME.")
        return found

    def _with_answers(self, found: Columns, names: list[str]) -> Columns:
        """Tells the columns of answers, of choices and of the right choice apart."""
        found, answers = dict(found), {names[place]: place for place in found.get("answer", ())}
        if "choices" not in self.chosen and [len(names[place]) for place in found.get("choices", ())] == [1]:
            del found["choices"]  # One letter is no series.
        if "answer" in self.chosen:
            found = {role: places for role, places in found.items() if role != "label" or role in self.chosen}
        elif sorted(answers) == ["answer", "answers"]:
            found["answer"], found["commonest"] = [answers["answers"]], [answers["answer"]]
        elif {"answer", "answer1"} <= answers.keys():
            found["label"] = [answers.pop("answer")]
            found["answer"] = list(answers.values())
        elif found.get("label") == found.get("answer"):
            found.pop("label", None)
        # A label goes by the columns' letters or numbers, in whatever order they stand.
        for role in ["choices", *["answer"] * ("label" in found)]:
            if role in found and role not in self.chosen:
                found[role] = sorted(found[role], key=lambda place: (len(names[place]), names[place]))
        return found


def _named(name: str, header: Header) -> list[int]:
    places = [place for place, column in enumerate(header) if name and _plain(column) == _plain(name)]
    is_position = not places and name.isdecimal() and 1 <= int(name) <= len(header)
    return [int(name) - 1] if is_position else places


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name
