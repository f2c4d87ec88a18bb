"""The page's tabs. A result names what it is for, and goes as soon as that changes."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from mutan_jax.display.markup import inline_picture, part, thumbnail
from mutan_jax.display.pictures import heat_map
from mutan_jax.errors import UserError
from mutan_jax.runs.run import Run
from mutan_jax.tasks.retrieval.gallery import Gallery
from mutan_jax.tasks.vqa.run import VqaRun

_HITS = 12
_UPLOAD_FOLDER = re.compile(r"\S*/[0-9a-f]{40,}/")
_RANK_LABELS = {"fusion": "Rank terms of the fusion", "attention": "Rank terms of the attention"}
_QUIETLY: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}

# These run in the browser, so they need not wait their turn. A result says in an attribute which text it is for.
_UNLESS_FOR_OTHER_TEXT = """(text, shown, waiting) => {
  const result = new DOMParser().parseFromString(shown, "text/html").querySelector("[data-text]");
  return result && result.dataset.text.trim() !== text.trim() ? waiting : shown;
}"""
_INTO_VIEW = """() => { setTimeout(() => [...document.querySelectorAll(".block.result")].find(each => each.offsetParent)
  ?.scrollIntoView({block: innerWidth < 700 ? "start" : "nearest"}), 100) }"""


def ask_tab(run: VqaRun, name: str) -> None:
    ranks = {module: count for module in _RANK_LABELS if (count := getattr(getattr(run.model, module), "ranks", 0))}
    run.extractor  # noqa: B018  A run that can take no photo is refused now.
    features = functools.lru_cache(maxsize=8)(lambda photo: run.features(photo)[0])

    def ask(photo: str | None, question: str, *switched_on: Sequence[int]) -> str:
        if not photo or not question.strip():
            lacking = [
                need for need, has in {"drop in a photo": photo, "type a question": question.strip()}.items() if not has
            ]
            raise UserError(f"Please {' and '.join(lacking)}.")
        masks = {
            module: np.isin(np.arange(ranks[module]) + 1, on) for module, on in zip(ranks, switched_on, strict=True)
        }
        seen, reply = run.seen(_still_there(photo)), run.ask(features(photo), question, rank_masks=masks)
        maps = [] if reply.attention is None else [inline_picture(heat_map(seen, each)) for each in reply.attention]
        return part("answers", reply, maps, question, Path(photo).name)

    with gr.Column(scale=2):
        photo, question = _Photo(run, "Photo"), gr.Textbox(label="Question", placeholder="What is on the table?")
        button, switches = gr.Button("Ask", variant="primary"), []
        for module, count in ranks.items():
            terms, info = list(range(1, count + 1)), "Switch some off, to see what the others do."
            switches.append(gr.CheckboxGroup(terms, value=terms, label=_RANK_LABELS[module], info=info))
    result = _Result(name, question, "Drop in a photo and ask a question.")
    inputs = [photo.path, question, *switches]
    result.show([button.click, question.submit], ask, inputs).then(None, js=_INTO_VIEW, **_QUIETLY)

    def ask_if_ready(photo: str | None, question: str, *switched_on: Sequence[int]) -> str:
        return ask(photo, question, *switched_on) if photo and question.strip() else result.waiting

    result.show([photo.path.change, *(switch.change for switch in switches)], ask_if_ready, inputs)
    photo.path.change(None, js=f"() => {result.waiting!r}", outputs=result.shown, **_QUIETLY)


def search_tab(gallery: Gallery, name: str) -> None:
    gallery.encode_photos()

    def search(text: str | None = None, photo: str | None = None) -> str:
        results = gallery.search(text, photo and _still_there(photo), _HITS)
        photos = [hit.image for hit in results.hits if hit.caption is None]
        names, pictures = list(map(gallery.name_of, results.hits)), list(map(thumbnail, gallery.locate(photos)))
        return part("hits", results, names, pictures, text, photo and Path(photo).name, gallery.title, gallery.left_out)

    def by_text(text: str) -> str:
        if not text.strip():
            raise UserError("Please type a sentence.")
        return search(text)

    with gr.Column(scale=2):
        sentence = gr.Textbox(label="Sentence", placeholder="A dog jumps into a lake")
        button = gr.Button("Find photos", variant="primary")
        photo = _Photo(gallery.run, f"Or a photo, to find {'captions' if gallery.has_captions else 'others like it'}")
    result = _Result(name, sentence, "Type a sentence, or drop in a photo.")
    result.show([button.click, sentence.submit], by_text, [sentence]).then(None, js=_INTO_VIEW, **_QUIETLY)
    result.show([photo.taken.change], lambda path: search(photo=path), [photo.path]).then(
        None, js=_INTO_VIEW, **_QUIETLY
    )


class _Photo:
    """A place to drop a photo on, which shows it as we decode it. Any other file leaves the photo as it was."""

    def __init__(self, run: Run, label: str) -> None:
        self.path, self.taken = gr.State(), gr.State(0)
        with gr.Column(elem_classes="drop"):
            preview = gr.HTML(part("drop", label))
            upload = gr.File(label=label, show_label=False)
        notice = gr.HTML()

        def take(file: str, taken: int) -> dict[Any, Any]:
            try:
                shown = part("drop", label, inline_picture(run.seen(file)), Path(file).name)
            except UserError as error:
                return {upload: None, notice: _notice(error)}
            return {upload: None, notice: "", preview: shown, self.path: file, self.taken: taken + 1}

        upload.upload(take, [upload, self.taken], [upload, notice, preview, self.path, self.taken], **_QUIETLY)


class _Result:
    """All of a tab's requests take their turns in one queue, so the latest is the last to be shown."""

    def __init__(self, queue: str, text: gr.Textbox, hint: str) -> None:
        self._queue, self.waiting = queue, part("hint", hint)
        with gr.Column(scale=3):
            self.shown = gr.HTML(self.waiting, elem_classes="result")
        cleared = f"(text, shown) => ({_UNLESS_FOR_OTHER_TEXT})(text, shown, {self.waiting!r})"
        self._clearing: dict[str, Any] = {
            "inputs": [text, self.shown],
            "outputs": self.shown,
            "js": cleared,
            **_QUIETLY,
        }
        text.change(None, trigger_mode="multiple", **self._clearing)

    def show(self, triggers: list[Any], function: Callable[..., str], inputs: list[Any]) -> Any:
        def shown(*arguments: Any) -> str:
            try:
                return function(*arguments)
            except UserError as error:  # Gradio's own pop-up would take a message for HTML.
                return _notice(error)

        options: dict[str, Any] = {
            "trigger_mode": "multiple",
            "concurrency_id": self._queue,
            "api_visibility": "private",
        }
        return gr.on(triggers, shown, inputs, self.shown, **options).then(None, **self._clearing)


def _notice(error: UserError) -> str:
    return part("notice", _UPLOAD_FOLDER.sub("", str(error)))


def _still_there(upload: str) -> str:
    if not Path(upload).exists():
        raise UserError(f"{Path(upload).name} was uploaded over an hour ago, and has been deleted. Drop it in again.")
    return upload
