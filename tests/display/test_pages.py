"""The page and the report: through HTTP, and in a browser."""

import contextlib
import html
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request

import pytest
from gradio_client import Client, handle_file

import mutan_jax
from tests import toy

MARKUP = "<img src=x onerror=alert(1)>${alert(2)}{{7*7}}"


@pytest.fixture(scope="module")
def gallery(flickr, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gallery")
    for color in toy.WALLS:
        shutil.copy(flickr / f"Flicker8k_Dataset/test_0_{color}.jpg", folder / f"{color}{MARKUP}.jpg")
    return folder


@pytest.fixture(scope="module")
def url(run, matcher_run, gallery):
    with contextlib.closing(mutan_jax.serve(run, matcher_run, gallery=gallery, wait=False)) as page:
        assert (page.server_name, page.analytics_enabled, page.share_url) == ("127.0.0.1", False, None)
        yield page.local_url


def test_the_page_answers_searches_and_serves_no_file(url, source, run):
    client, photo = Client(url, verbose=False, analytics_enabled=False), handle_file(toy.photo(source, 101))
    whole, part = (
        client.predict(photo, "What color is the wall?", on, [1, 2], api_name="/ask") for on in ([1, 2, 3], [1])
    )
    assert re.search('class="answer">(.*?)<', whole)[1] == "blue"
    assert whole.count("data:image/jpeg") == 2
    assert part != whole
    assert "has no words" in client.predict(photo, "?", [1], [1], api_name="/ask")
    assert "photo run.json: it is damaged" in client.predict(
        handle_file(run / "run.json"), "Why?", [], [], api_name="/ask"
    )
    found = client.predict(f"a green wall {MARKUP}", api_name="/search_by_text")
    assert re.search('title="(.*?)"', found)[1] == html.escape(f"green{MARKUP}.jpg")
    assert "<img src=x" not in found
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{url}gradio_api/file={run / 'run.json'}")


def test_a_port_in_use_is_named(url, run):
    with pytest.raises(mutan_jax.UserError, match="Give another --port"):
        mutan_jax.serve(run, port=urllib.parse.urlsplit(url).port)


def test_a_report_compares_runs_in_one_file(run, copy_of, mutan, tmp_path):
    other = copy_of(run).rename(tmp_path / MARKUP)
    (other / "run.json").write_text((run / "run.json").read_text().replace('"seed": 0', '"seed": 5'))
    mutan("report", run, other, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    rows = [re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>")]
    assert ["All questions (15)", "93.3", "93.3"] in rows
    assert ["Answer: other (8)", "87.5", "87.5"] in rows
    assert ["seed", "0", "5"] in rows
    assert not any("batch_size" in row for row in rows)
    assert "Expected: striped" in page
    assert (page.count("data:image/jpeg"), page.count("data:image/svg")) == (2 * (6 + 1), 1)
    assert "<img src=x" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_a_report_of_a_matcher_has_its_recall(matcher_run, tmp_path):
    mutan_jax.report(matcher_run, out=tmp_path / "report.html", split="test")
    page, expected = (tmp_path / "report.html").read_text(), mutan_jax.evaluate(matcher_run, split="test")
    assert re.search(r"Image retrieval, R@1</td>\s*<td>(.*?)<", page)[1] == f"{expected['image_retrieval']['r1']:.1f}"
    assert "Ranked 1 of 6" in page


@pytest.mark.slow
def test_a_browser_uploads_asks_and_searches_with_no_request_elsewhere(url, source, matcher_run):
    from playwright.sync_api import expect, sync_playwright

    strays = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(
            lambda address: not address.startswith(url), lambda route: (strays.append(route.request.url), route.abort())
        )
        page.on("dialog", strays.append)
        expect.set_options(timeout=30_000)
        page.goto(url)
        page.locator("input[type=file]").first.set_input_files(toy.photo(source, 101))
        page.get_by_label("Question").fill("What color is the wall?")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator(".answer").first).to_have_text("blue")
        expect(heat_map := page.get_by_alt_text("Glimpse 1")).to_have_js_property("naturalWidth", 448)
        before = heat_map.get_attribute("src")
        page.get_by_role("checkbox").last.uncheck()
        expect(heat_map).not_to_have_attribute("src", before)

        page.get_by_role("tab", name=matcher_run.name).click()
        page.get_by_label("Sentence").fill("a yellow wall")
        page.get_by_role("button", name="Find photos").click()
        expect(page.locator("figcaption:visible").first).to_contain_text(f"yellow{MARKUP}.jpg")
        page.locator("input[type=file]").last.set_input_files(toy.photo(source, 101))
        expect(page.locator("figcaption:visible").first).to_contain_text("blue")
    assert strays == []
