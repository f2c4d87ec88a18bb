"""Serving runs: a page on which to try them, and a JSON interface beside it."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import PathLike
from mutan_jax.workflows.load import load, load_rerankers, short_names

try:
    import gradio as gr
except ModuleNotFoundError as error:
    raise UserError("`serve` needs Gradio. Install the extra `serve`, or run `pip install gradio`.") from error

from starlette.routing import Mount

from mutan_jax.display.api import MAX_UPLOAD_BYTES, make_api
from mutan_jax.display.markup import render
from mutan_jax.display.tabs import ask_tab, search_tab

logger = logging.getLogger(__name__)

_UPLOAD_SECONDS = 3600  # So often, those that are as old are deleted.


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
    """Serves a page with a tab for each run, and `POST /api/ask` and `/api/search`.

    Args:
        runs: run folders or exports, of any task.
        gallery: the data set or folder of photos to search. By default, each run's own data set.
        split: search only this split of a data set.
        host: the address to listen on. There is no login, so any other than loopback shows it to the network.
        port: by default, the first free one from 7860.
        wait: serve until interrupted. Otherwise, return the page, which has `local_url` and `close()`.
        rerank: a run, or several whose scores are summed, that reorders the best hits of each search.
        rerank_top: how many of them. By default 50.
    """
    if port is not None and not 0 < port < 2**16:
        raise UserError(f"The port must be between 1 and 65535, not {port}.")
    rerankers, asking, searching = load_rerankers(rerank), dict[str, Any](), dict[str, Any]()
    with gr.Blocks(title="mutan-jax", analytics_enabled=False, delete_cache=(_UPLOAD_SECONDS, _UPLOAD_SECONDS)) as page:
        gr.Markdown("## mutan-jax")
        for name, folder in short_names(runs).items():
            logger.info("Loading %s", folder)
            with gr.Tab(name), gr.Row():
                run = load(folder)
                if hasattr(run, "ask"):
                    ask_tab(asking.setdefault(name, run), name)
                if hasattr(run, "gallery"):
                    search_tab(searching.setdefault(name, run.gallery(gallery, split, rerankers, rerank_top)), name)
    try:
        with _past_any_proxy(host):
            _launch(page, Mount("/api", make_api(asking, searching)), host, port)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port or 7860}. Is it in use? Give another --port or --host."
        ) from error
    logger.info("Open %s in a browser; api/openapi.json there describes the API. Ctrl-C stops it.", page.local_url)
    if wait:
        with contextlib.closing(page):
            page.block_thread()
    return page


@contextlib.contextmanager
def _past_any_proxy(host: str) -> Iterator[None]:
    """Gradio starts by calling itself over HTTP, which a proxy cannot do for it."""
    before = os.environ.get("no_proxy")
    os.environ["no_proxy"] = f"localhost,127.0.0.1,{host}"
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        os.environ.update({} if before is None else {"no_proxy": before})


def _launch(page: gr.Blocks, api: Mount, host: str, port: int | None) -> None:
    theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"])  # Not fetched from Google.
    page.launch(
        server_name=host,
        server_port=port,
        share=False,
        quiet=True,
        prevent_thread_lock=True,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        max_file_size=MAX_UPLOAD_BYTES,
        footer_links=[],
        theme=theme.set(block_info_text_color="*body_text_color", block_info_text_color_dark="*body_text_color"),
        css=render("parts.css"),
        app_kwargs={"routes": [api]},
    )
