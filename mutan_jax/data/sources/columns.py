"""Which column of a table plays which role: by its usual names, or as the user says."""

import re
from collections.abc import Mapping, Sequence

from mutan_jax.data.sources.rows import Header, Layout
from mutan_jax.errors import UserError, unknown

# For each role, patterns in falling order of trust. Names are compared without case, spaces or punctuation.
_USUAL = {
    "image": (
        "image",
        "(image|img|photo|picture)(path|file|name|filename|filepath)?",
        "file|filename|filepath|path",
        "(image|img|photo)id",
    ),
    "question": (r"questions?\d*", "questiontext|query|prompt"),
    "answer": (r"answers?\d*", "answertext|multiplechoiceanswer|labels?"),
    "caption": (r"captions?\d*", "captions?text|sentences?|description|comment", "text"),
    "split": ("split", "subset|partition|set"),
    "id": ("(question|caption)id|qid",),
    "commonest": ("multiplechoiceanswer",),
    "question_type": ("questiontype",),
    "answer_type": ("answertype",),
}
_MAY_BE_SEVERAL = ("answer", "caption")

Choices = Mapping[str, str | Sequence[str]]
Columns = dict[str, list[int]]


class ColumnFinder:
    """`chosen` gives the names of columns by role. An empty name says that no column has that role."""

    def __init__(self, chosen: Choices | None = None) -> None:
        self._chosen = {role: [names] if isinstance(names, str) else names for role, names in (chosen or {}).items()}
        if strange := sorted(self._chosen.keys() - _USUAL.keys()):
            raise unknown("role of a column", strange[0], _USUAL)
        self._found: dict[Header, Columns] = {}
        self.layout = Layout(self._is_header, self._last_role)

    def columns(self, header: Header, place: str) -> Columns:
        """Returns the places of each role's columns, with exactly one of `question` and `caption`."""
        if header not in self._found:
            try:
                self._found[header] = self._checked(header)
            except UserError as error:
                names = ", ".join(f"{name!r:.40}" for name in header[:30])
                where = place if self._found else place.rpartition(", ")[0]  # The row, if it is unlike the others.
                raise UserError(f"{where} has the columns {names}. {error}") from None
        return self._found[header]

    def _is_header(self, header: Header) -> bool:
        return bool(
            self._places("image", header) and self._places("question", header) + self._places("caption", header)
        )

    def _last_role(self, header: Header) -> str | None:
        roles = ("image", "question", "answer", "caption", "split")
        return next((role for role in roles if self._places(role, header) == [len(header) - 1]), None)

    def _checked(self, header: Header) -> Columns:
        for role, names in self._chosen.items():
            if absent := [name for name in names if name and _plain(name) not in map(_plain, header)]:
                raise UserError(f"None is {absent[0]!r}, as --column {role}={absent[0]} says.")
        found = {role: places for role in _USUAL if (places := self._places(role, header))}
        if "question" in found and "caption" in found:
            said = {"question", "caption"} & self._chosen.keys()
            if len(said) != 1 and (said or _plain(header[found["caption"][0]]).startswith("caption")):
                raise UserError("Say which to train on, with either --column question=NAME or --column caption=NAME.")
            del found["question" if said == {"caption"} else "caption"]
        if "image" not in found:
            raise UserError("Say which holds the images, with --column image=NAME.")
        has_answers = any(_plain(name).startswith("answer") for name in header) and "caption" not in self._chosen
        if "question" not in found and ("caption" not in found or has_answers):
            raise UserError("Say which holds the text, with --column question=NAME or --column caption=NAME.")
        for role, places in found.items():
            names = [_plain(header[place]) for place in places]
            if role in _MAY_BE_SEVERAL and (role in self._chosen or all(name[-1].isdigit() for name in names[1:])):
                continue
            if role == "answer" and sorted(names) == ["answer", "answers"]:
                found = found | {
                    "answer": [places[names.index("answers")]],
                    "commonest": [places[names.index("answer")]],
                }
            elif len(places) > 1:
                raise UserError(
                    f"More than one may hold the {role}. Say which with --column {role}=NAME, or rename them."
                )
        return found

    def _places(self, role: str, header: Header) -> list[int]:
        if role in self._chosen:
            wanted = [_plain(name) for name in self._chosen[role] if name]
            return [place for place, name in enumerate(header) if _plain(name) in wanted]
        taken = {_plain(name) for names in self._chosen.values() for name in names}
        free = {place: _plain(name) for place, name in enumerate(header) if _plain(name) not in taken}
        tiers = ([place for place in free if re.fullmatch(pattern, free[place])] for pattern in _USUAL[role])
        return next(filter(None, tiers), [])


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name
