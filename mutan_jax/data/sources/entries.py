"""What a row says, before all rows are read and its split, its photo and its answers can be settled."""

import dataclasses
import itertools

from mutan_jax.data.sources.cells import Lists, text_of
from mutan_jax.data.sources.columns import Columns
from mutan_jax.data.sources.rows import Row
from mutan_jax.data.sources.table_photos import TablePhotos


@dataclasses.dataclass(slots=True)
class Entry:
    place: str
    image: str
    id: str
    texts: tuple[str, ...]  # One question, or any number of captions.
    answers: tuple[str, ...]
    choices: tuple[str, ...]  # With any blanks, as a label may count them.
    label: str
    commonest: str
    question_type: str
    answer_type: str
    number: int = 0  # Its id in the data set.
    split: str = ""

    @classmethod
    def of(cls, row: Row, columns: Columns, lists: Lists, photos: TablePhotos) -> Entry:
        def one(role: str) -> str:
            return text_of(row.cells[columns[role][0]]) if role in columns else ""

        def several(role: str) -> tuple[str, ...]:
            cells = [lists.texts(row.cells[place], row.header[place], row.is_json) for place in columns.get(role, ())]
            return tuple(filter(None, itertools.chain(*cells)))

        choices = [row.cells[place] for place in columns.get("choices", ())]
        label = row.cells[columns["label"][0]] if "label" in columns else None
        return cls(
            place=row.place,
            image=photos.name_of(row.cells[columns["image"][0]]),
            id=one("id"),
            texts=(one("question"),) if "question" in columns else several("caption"),
            answers=several("answer"),
            choices=tuple(lists.choices(choices[0] if len(choices) == 1 else choices)) if choices else (),
            label="" if isinstance(label, dict | list) else text_of(label),
            commonest=one("commonest"),
            question_type=one("question_type"),
            answer_type=one("answer_type"),
        )
