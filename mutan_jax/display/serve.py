"""A page on which to try runs: asking about a photo, or searching a gallery."""

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mutan_jax.display.markup import inline_picture, part, render, thumbnail
from mutan_jax.display.pictures import heat_map
from mutan_jax.errors import UserError
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.retrieval.gallery import Gallery
from mutan_jax.tasks.vqa.run import VqaRun
from mutan_jax.workflows.load import load, load_rerankers, short_names

try:
    import gradio as gr
except ModuleNotFoundError as error:
    raise UserError("`serve` needs Gradio. Install the extra `serve`, or run `pip install gradio`.") from error

logger = logging.getLogger(__name__)

_HITS, _LARGEST_UPLOAD = 12, "100mb"
_UPLOAD_FOLDER = re.compile(r"\S*/[0-9a-f]{40,}/")
_AN_HOUR = 3600
_RANK_LABELS = {"fusion": "Rank terms of the fusion", "attention": "Rank terms of the attention"}


def serve(
    *runs: PathLike,
    gallery: PathLike | None = None,
    split: str | None = None,
    host: str = "127.0.0.1",
    port: int | None = None,
    wait: bool = True,
    rerank: PathLike | Sequence[PathLike] = (),
    rerank_top: int | None = None,
) -> gr.Blocks:
    """Serves a page with a tab for each run.

    Args:
        runs: run folders or exports, of any task.
        gallery: the data set or folder of photos to search. By default, each run's own data set.
        split: search only this split of a data set.
        host: the address to listen on. The page has no login, so any other than loopback shows it to the network.
        port: by default, the first free one from 7860.
        wait: serve until interrupted. Otherwise, return the page, which has `local_url` and `close()`.
        rerank: a run, or several whose scores are summed, that reorders the best hits of each search.
        rerank_top: how many of them. By default 50.
    """
    if port is not None and not 0 < port < 2**16:
        raise UserError(f"The port must be between 1 and 65535, not {port}.")
    rerankers = load_rerankers(rerank)
    with gr.Blocks(title="mutan-jax", analytics_enabled=False, delete_cache=(_AN_HOUR, _AN_HOUR)) as page:
        gr.Markdown("## mutan-jax")
        for name, folder in short_names(runs).items():
            logger.info("Loading %s", folder)
            with gr.Tab(name), gr.Row():
                run = load(folder)
                if hasattr(run, "ask"):
                    _ask_tab(run)
                if hasattr(run, "gallery"):
                    _search_tab(run.gallery(gallery, split, rerankers, rerank_top))
    try:
        _launch(page, host, port)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port or 7860}. Is it in use? Give another --port or --host."
        ) from error
    logger.info("Open %s in a browser. Ctrl-C stops it.", page.local_url)
    if wait:
        with contextlib.closing(page):
            page.block_thread()
    return page


def _launch(page: gr.Blocks, host: str, port: int | None) -> None:
    page.launch(
        server_name=host,
        server_port=port,
        share=False,
        quiet=True,
        prevent_thread_lock=True,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        max_file_size=_LARGEST_UPLOAD,
        footer_links=[],
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # Not fetched from Google.
        css=render("parts.css"),
    )


def _ask_tab(run: VqaRun) -> None:
    ranks = {name: count for name in _RANK_LABELS if (count := getattr(getattr(run.model, name), "ranks", 0))}
    run.extractor  # noqa: B018  A run that can take no photo is refused now.
    features = functools.lru_cache(maxsize=8)(lambda photo: run.features(photo)[0])
    waiting = part("hint", "Drop in a photo and ask a question.")

    def ask(photo: str | None, question: str, *switched_on: Sequence[int]) -> str:
        if not photo or not question.strip():
            return waiting
        masks = {name: np.isin(np.arange(ranks[name]) + 1, on) for name, on in zip(ranks, switched_on, strict=True)}
        reply = run.ask(features(photo), question, rank_masks=masks)
        if reply.attention is None:
            return part("answers", reply, [])
        seen = run.seen(photo)
        return part("answers", reply, [inline_picture(heat_map(seen, weights)) for weights in reply.attention])

    with gr.Column(scale=2):
        photo, question = _upload("Photo"), gr.Textbox(label="Question", placeholder="What is on the table?")
        button, switches = gr.Button("Ask", variant="primary"), []
        for name, count in ranks.items():
            terms = list(range(1, count + 1))
            info = "Switch some off, to see what the others do."
            switches.append(gr.CheckboxGroup(terms, value=terms, label=_RANK_LABELS[name], info=info))
    with gr.Column(scale=3):
        shown = gr.HTML(waiting)
    triggers = [button.click, question.submit, photo.change, *(switch.change for switch in switches)]
    gr.on(triggers, _explained(ask), [photo, question, *switches], shown, api_name="ask", trigger_mode="always_last")


def _search_tab(gallery: Gallery) -> None:
    gallery.encode_photos()

    def search(**query: Any) -> str:
        results = gallery.search(top=_HITS, **query)
        paths = [hit.image for hit in results.hits if hit.caption is None]
        return part("hits", results, [Path(path).name for path in paths], list(map(thumbnail, gallery.locate(paths))))

    with gr.Column(scale=2):
        sentence = gr.Textbox(label="Sentence", placeholder="A dog jumps into a lake")
        button = gr.Button("Find photos", variant="primary")
        photo = _upload(
            "Or a photo, to find captions" if gallery.has_captions else "Or a photo, to find others like it"
        )
    with gr.Column(scale=3):
        shown = gr.HTML(part("hint", "Type a sentence, or drop in a photo."))
    gr.on(
        [button.click, sentence.submit],
        _explained(lambda text: search(text=text)),
        sentence,
        shown,
        api_name="search_by_text",
    )
    photo.upload(_explained(lambda image: search(image=image)), photo, shown, api_name="search_by_image")


def _upload(label: str) -> gr.Image:
    """The file comes as it is, so that it is decoded as in training."""
    upload: Any = gr.Image(label=label, sources=["upload"], height=320, buttons=[])
    upload.preprocess = lambda payload: payload and payload.path
    return upload


def _explained(function: Callable[..., str]) -> Callable[..., str]:
    """Gradio's own pop-up would take a message for HTML."""

    def shown(*arguments: Any) -> str:
        try:
            return function(*arguments)
        except UserError as error:
            return part("notice", _UPLOAD_FOLDER.sub("", str(error)))

    return shown
