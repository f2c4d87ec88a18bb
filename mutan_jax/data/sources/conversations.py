"""A row that holds several questions on its photo: a conversation, as LLaVA's, or a list of questions."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from mutan_jax.data.sources.rows import Row
from mutan_jax.errors import UserError

_ASKS, _ANSWERS = ("human", "user"), ("gpt", "assistant")
_IMAGE_TOKEN = re.compile(r"<image>|<img>.*?</img>")


def one_per_question(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        places = (place for place, cell in enumerate(row.cells) if _holds_questions(cell))
        if "question" in row.header or (nested := next(places, None)) is None:
            yield row
            continue
        shared = dict(zip(row.header, row.cells, strict=True))
        items = shared.pop(row.header[nested])
        for question in _exchanges(items, row.place) if _speaker(items[0]) else items:
            record = shared | question
            yield row._replace(header=tuple(record), cells=list(record.values()))


def _holds_questions(cell: Any) -> bool:
    if not (isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell)):
        return False
    return bool(_speaker(cell[0])) or "question" in cell[0]


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from") or turn.get("role") or "").strip().lower()


def _exchanges(turns: list[dict[str, Any]], place: str) -> list[dict[str, Any]]:
    """Each question stands alone: the model does not see the turns before it."""
    exchanges: list[dict[str, Any]] = []
    for turn in turns:
        speaker, text = _speaker(turn), _said(turn)
        if speaker in _ASKS:
            exchanges.append({"question": text, "answer": None})
        elif speaker in _ANSWERS and exchanges and exchanges[-1]["answer"] is None:
            exchanges[-1]["answer"] = text
        elif speaker != "system":
            raise UserError(f"{place}: expected turns of human and gpt, or of user and assistant, not {turn!r:.80}.")
    return exchanges or [{"question": None, "answer": None}]


def _said(turn: dict[str, Any]) -> str:
    content = turn.get("value", turn.get("content"))
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return _IMAGE_TOKEN.sub("", " ".join(str(text) for text in texts if text is not None))
