import contextlib
import os
import shutil

import pytest

import mutan_jax
from tests import toy

MARKUP = "<img src=x onerror=alert(1)>${alert(2)}{{7*7}}"


@pytest.fixture(scope="module")
def gallery(flickr, tmp_path_factory):
    """Its white wall is behind a link, the black one has a name that is not UTF-8, and one file is no photo."""
    folder, elsewhere = tmp_path_factory.mktemp("gallery"), tmp_path_factory.mktemp("elsewhere")
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    names = {"white": "linked/white.jpg", "black": os.fsdecode(b"black\xe9.jpg")}
    for color in toy.WALLS:
        shutil.copy(flickr / f"Flicker8k_Dataset/test_0_{color}.jpg", folder / names.get(color, f"{color}{MARKUP}.jpg"))
    (folder / "broken.jpg").write_text("no photo")
    return folder


@pytest.fixture(scope="module")
def url(run, matcher_run, gallery):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("http_proxy", "http://127.0.0.1:1")  # Nothing listens there, so it must not be used.
        patch.delenv("no_proxy", raising=False)
        patch.delenv("NO_PROXY", raising=False)
        page = mutan_jax.serve(run, matcher_run, gallery=gallery, wait=False)
    with contextlib.closing(page):
        assert (page.server_name, page.analytics_enabled, page.share_url) == ("127.0.0.1", False, None)
        yield page.local_url
