"""What a data set's examples are: questions or captions, each about one image."""

from typing import NamedTuple

import pyarrow as pa


class Question(NamedTuple):
    question_id: int
    image: str  # A path under the folder of photos. Without a suffix, it may be a PNG or a JPEG.
    question: str
    answer: str = ""  # The commonest one. Empty where the answers are not public.
    answers: tuple[str, ...] = ()  # One from each person who was asked.
    question_type: str = ""
    answer_type: str = ""
    choices: tuple[str, ...] = ()  # Of multiple choice, whose `answers` are the right ones.


class Caption(NamedTuple):
    caption_id: int  # As the source numbers it, which may be within its image.
    image: str  # A path under the folder of photos.
    caption: str


class RecordKind(NamedTuple):
    text: str  # The column that a model reads. That of the ids is named after it.
    task: str  # What a manifest calls this kind: the task that such data is for by default.
    schema: pa.Schema
    sorted_by_id: bool  # Otherwise they stay in the source's order, on which published folds depend.


def _schema(record: type) -> pa.Schema:
    types = {int: pa.int64(), str: pa.string(), tuple[str, ...]: pa.list_(pa.string())}
    return pa.schema({name: types[annotation] for name, annotation in record.__annotations__.items()})


MULTIPLE_CHOICE = RecordKind("question", "vqa", _schema(Question), sorted_by_id=True)
# Only a data set that has choices stores that column, so that the digests of all others stay as they are.
QUESTIONS = MULTIPLE_CHOICE._replace(schema=MULTIPLE_CHOICE.schema.remove(Question._fields.index("choices")))
CAPTIONS = RecordKind("caption", "retrieval", _schema(Caption), sorted_by_id=False)
KINDS = {Question: QUESTIONS, Caption: CAPTIONS}
