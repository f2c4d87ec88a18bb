"""The page and the report, in Chromium."""

import contextlib
import os
import re
import shutil
import time

import pytest
from PIL import Image

import mutan_jax
from tests import toy
from tests.display.conftest import MARKUP

pytestmark = pytest.mark.slow

QUESTION = "What color is the wall?"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture(params=[1280, 390])
def page(browser, request, tmp_path):
    """It may reach this machine alone, open no dialog, and never scroll sideways. Its picture is left to look at."""
    page, strays = browser.new_page(viewport={"width": request.param, "height": 800}), []
    elsewhere = re.compile(r"^(?!http://127\.0\.0\.1:|file:)")
    page.route(elsewhere, lambda route: (strays.append(route.request.url), route.abort()))
    page.on("dialog", strays.append)
    yield page
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    assert strays == []
    page.close()


def test_an_answer_names_its_question_and_photo_and_goes_with_them(page, expect, url, source, tmp_path):
    page.goto(url)
    result, question, ask = (
        page.locator(".block.result:visible"),
        page.get_by_label("Question"),
        page.get_by_role("button", name="Ask"),
    )

    def drop(file):
        page.locator("input[type=file]").first.set_input_files(file)

    ask.click()
    expect(result).to_contain_text("Please drop in a photo and type a question.")
    Image.open(toy.photo(source, 101)).save(tmp_path / "blue.tiff")
    drop(tmp_path / "blue.tiff")
    expect(page.get_by_alt_text("blue.tiff")).to_have_js_property("naturalWidth", 448)
    question.fill(QUESTION)
    ask.click()
    expect(result).to_contain_text(f"“{QUESTION}” about blue.tiff")
    expect(page.locator(".answer").first).to_have_text("blue")
    expect(page.locator(".answer").first).to_be_in_viewport()
    before = (heat_map := page.get_by_alt_text("Glimpse 1")).get_attribute("src")
    page.get_by_role("checkbox").last.uncheck()
    expect(heat_map).not_to_have_attribute("src", before)

    (tmp_path / "notes.txt").write_text("no photo")
    drop(tmp_path / "notes.txt")
    expect(page.get_by_role("status").filter(has_text="Cannot read the photo notes.txt")).to_be_visible()
    expect(page.get_by_alt_text("blue.tiff")).to_be_visible()
    drop(toy.photo(source, 102))
    expect(result).to_contain_text(toy.photo(source, 102).name)
    expect(page.locator(".answer").first).to_have_text("red")

    question.fill("wall " * 26 + "x" * 90)
    expect(page.locator(".answer")).to_have_count(0)
    ask.click()
    expect(result).to_contain_text("only the start, and not: " + "x" * 90)


def test_the_latest_search_wins_and_each_hit_has_its_path(page, expect, url, source, matcher_run, gallery):
    page.goto(url)
    page.get_by_role("tab", name=matcher_run.name).click()
    result, sentence = page.locator(".block.result:visible"), page.get_by_label("Sentence")
    for color in ("red", "green", "white"):
        sentence.fill(f"a {color} wall")
        sentence.press("Enter")
    expect(result).to_contain_text(f"“a white wall” in {gallery.name}")
    page.wait_for_timeout(1000)
    expect(result.locator(".file").first).to_have_text("linked/white.jpg")
    expect(result).to_contain_text("Left out, as they cannot be read (1): broken.jpg")
    page.locator("input[type=file]").last.set_input_files(toy.photo(source, 101))
    expect(result.locator(".file").first).to_have_text(f"blue{MARKUP}.jpg")


def test_a_report_shows_every_runs_numbers_whole(page, run, copy_of, tmp_path):
    mutan_jax.report(run, copy_of(run), out=tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    clipped = "cell => cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > innerWidth"
    assert page.evaluate(f"[...document.querySelectorAll('td, th')].filter({clipped}).length") == 0
    assert min(picture.bounding_box()["width"] for picture in page.locator(".curves img").all()) > 340


def test_an_upload_is_deleted_in_time(browser, expect, run, source, tmp_path, monkeypatch):
    monkeypatch.setattr("mutan_jax.display.serve._UPLOAD_SECONDS", 2)
    monkeypatch.setenv("GRADIO_TEMP_DIR", os.fspath(tmp_path))
    with contextlib.closing(mutan_jax.serve(run, wait=False)) as served, browser.new_page() as page:
        page.goto(served.local_url)
        page.locator("input[type=file]").set_input_files(photo := toy.photo(source, 101))
        expect(page.get_by_alt_text(photo.name)).to_be_visible()
        deadline = time.monotonic() + 20
        while list(tmp_path.rglob("*.jpg")) and time.monotonic() < deadline:
            time.sleep(0.2)
        page.get_by_label("Question").fill(QUESTION)
        page.get_by_role("button", name="Ask").click()
        expect(page.locator(".block.result")).to_contain_text("has been deleted. Drop it in again.")
