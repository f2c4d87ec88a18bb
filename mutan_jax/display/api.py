"""The JSON interface of `mutan serve`. It takes photos as uploads, and never a path or a URL."""

import asyncio
import collections
import functools
import importlib.metadata
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import fastapi
import pydantic
from fastapi import File, Form, HTTPException, UploadFile
from fastapi.responses import JSONResponse

from mutan_jax.display.batching import MOST_WAITING, Batcher, BusyError
from mutan_jax.errors import UserError, unknown
from mutan_jax.features.photos import MAX_PIXELS, Framed, load_upload
from mutan_jax.runs.run import Run
from mutan_jax.tasks.retrieval.gallery import Gallery, Results
from mutan_jax.tasks.vqa.asking import Answer
from mutan_jax.tasks.vqa.run import VqaRun
from mutan_jax.text.tokenizer import MAX_CHARACTERS

MAX_UPLOAD_BYTES, _MAX_TOP = 100 * 2**20, 1000
_LIMITS = (
    f"A request may have {MAX_UPLOAD_BYTES // 2**20} MB, a photo {MAX_PIXELS:,} pixels and a text {MAX_CHARACTERS:,} "
    f"characters. Past {MOST_WAITING} waiting requests for a run, the status is 503."
)


class AskReply(pydantic.BaseModel):
    answer: str
    probabilities: dict[str, float] = pydantic.Field(description="Of the likeliest answers, in falling order")
    unknown_words: list[str]
    dropped_words: list[str] = pydantic.Field(description="Those past the most that the model reads")


class SearchHit(pydantic.BaseModel):
    score: float
    image: str = pydantic.Field(description="The photo's path within the gallery")
    caption: str | None


class SearchReply(pydantic.BaseModel):
    hits: list[SearchHit] = pydantic.Field(description="The best first")
    unknown_words: list[str]
    dropped_words: list[str]


class Problem(pydantic.BaseModel):
    detail: str


class _Request(NamedTuple):
    text: str | None
    photo: Framed | None
    top: int
    choices: tuple[str, ...] = ()


def make_api(asking: Mapping[str, VqaRun], searching: Mapping[str, Gallery]) -> fastapi.FastAPI:
    """Returns the app to mount at `/api`. FastAPI's own pages are off, as they would load scripts from elsewhere."""
    version = importlib.metadata.version("mutan-jax")
    api = fastapi.FastAPI(title="mutan-jax", version=version, description=_LIMITS, docs_url=None, redoc_url=None)
    askers = {name: Batcher(functools.partial(_answers, run)) for name, run in asking.items()}
    searchers = {name: Batcher(functools.partial(_results, gallery)) for name, gallery in searching.items()}
    responses: dict[int | str, Any] = {status: {"model": Problem} for status in (400, 404, 411, 413, 422, 503)}

    @api.post("/ask", responses=responses)
    async def ask(
        image: Annotated[UploadFile, File(description="A photo")],
        question: Annotated[str, Form()],
        top: Annotated[int, Form(ge=1, le=_MAX_TOP, description="How many answers")] = 5,
        choices: Annotated[list[str] | None, Form(description="Repeat the field, to pick among those answers")] = None,
        run: Annotated[str | None, Form(description="Which run, where several could answer")] = None,
    ) -> AskReply:
        """Answers a question about a photo."""
        name = _chosen(run, asking, "answers questions")
        reply = await askers[name](_Request(question, await _framed(image, [asking[name]]), top, tuple(choices or ())))
        return AskReply(**{key: getattr(reply, key) for key in AskReply.model_fields})

    @api.post("/search", responses=responses)
    async def search(
        text: Annotated[str | None, Form(description="A sentence, to find photos")] = None,
        image: Annotated[UploadFile | None, File(description="Or a photo, to find captions or photos like it")] = None,
        top: Annotated[int, Form(ge=1, le=_MAX_TOP, description="How many hits")] = 10,
        run: Annotated[str | None, Form(description="Which run, where several could answer")] = None,
    ) -> SearchReply:
        """Searches the gallery that the server was started with."""
        gallery = searching[name := _chosen(run, searching, "searches")]
        if (text is None) == (image is None):
            raise UserError("Give either the field `text` or the upload `image`.")
        found = await searchers[name](_Request(text, await _framed(image, gallery.runs) if image else None, top))
        hits = [SearchHit(score=hit.score, image=gallery.name_of(hit), caption=hit.caption) for hit in found.hits]
        return SearchReply(hits=hits, unknown_words=found.unknown_words, dropped_words=found.dropped_words)

    api.middleware("http")(_within_limit)
    api.exception_handler(UserError)(lambda _, error: _problem(400, str(error)))
    api.exception_handler(BusyError)(lambda *_: _problem(503, "Too many requests are waiting. Try again soon."))
    api.exception_handler(fastapi.exceptions.RequestValidationError)(_invalid)
    return api


def _problem(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def _invalid(_: fastapi.Request, error: fastapi.exceptions.RequestValidationError) -> JSONResponse:
    causes = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    return _problem(422, f"{causes}. Send a form, with any photo as an upload.")


async def _within_limit(request: fastapi.Request, respond: Callable[..., Awaitable[Any]]) -> Any:
    """Goes by the stated length, so that nothing of a request that is too large is stored."""
    length = request.headers.get("content-length", "")
    if request.method == "POST" and not length.isdecimal():
        return _problem(411, "The request needs a Content-Length.")
    if int(length or 0) > MAX_UPLOAD_BYTES:
        return _problem(413, f"The request has {int(length):,} bytes, and the limit is {MAX_UPLOAD_BYTES:,}.")
    return await respond(request)


def _chosen(name: str | None, runs: Mapping[str, Any], task: str) -> str:
    if not runs:
        raise HTTPException(404, f"No run that is served {task}.")
    if name is None and len(runs) > 1:
        raise UserError(f"Give the field `run`: one of {', '.join(runs)}.")
    if name is not None and name not in runs:
        raise HTTPException(404, str(unknown("run", name, runs)))
    return name or next(iter(runs))


async def _framed(upload: UploadFile, runs: Sequence[Run]) -> Framed:
    """A request that waits then holds only what the backbone sees."""
    framings = {run.extractor.framing for run in runs}
    return await asyncio.to_thread(load_upload, upload.file, upload.filename or "upload", framings)


def _in_groups[Reply](
    requests: Sequence[_Request], key: Callable[[_Request], Any], work: Callable[[list[_Request]], Sequence[Reply]]
) -> list[Reply | UserError]:
    groups, replies = collections.defaultdict(list), dict[int, Reply | UserError]()
    for number, request in enumerate(requests):
        groups[key(request)].append(number)
    for numbers in groups.values():
        try:
            replies |= zip(numbers, work([requests[number] for number in numbers]), strict=True)
        except UserError as error:
            replies |= dict.fromkeys(numbers, error)
    return [replies[number] for number in range(len(requests))]


def _answers(run: VqaRun, requests: Sequence[_Request]) -> Sequence[Answer | UserError]:
    def work(alike: list[Any]) -> list[Answer | UserError]:
        questions, photos, (top, *_), (choices, *_) = zip(*alike, strict=True)
        replies = dict(run.ask_each(photos, questions, top, choices=choices or None))
        return [replies[number] for number in range(len(alike))]

    return _in_groups(requests, lambda request: (request.top, request.choices), work)


def _results(gallery: Gallery, requests: Sequence[_Request]) -> Sequence[Results | UserError]:
    def work(alike: list[Any]) -> list[Results | UserError]:
        queries = [request.text if request.photo is None else request.photo for request in alike]
        return list(gallery.search_each(queries, alike[0].top, are_texts=alike[0].photo is None))

    return _in_groups(requests, lambda request: (request.top, request.photo is None), work)
