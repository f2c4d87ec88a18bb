"""`mutan serve`, through HTTP."""

import asyncio
import http.client
import shutil
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import mutan_jax
from mutan_jax.display.batching import Batcher
from mutan_jax.errors import UserError
from tests import toy
from tests.display.conftest import MARKUP


@pytest.fixture(scope="module")
def client(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client


def test_each_of_many_clients_gets_its_own_answer(client, source):
    def ask(n):
        files = {"image": toy.photo(source, 100 + n % 7).read_bytes()}
        return client.post("api/ask", data={"question": "What color is the wall?" * (n != 9), "top": 2}, files=files)

    with ThreadPoolExecutor(8) as pool:
        replies = dict(enumerate(pool.map(ask, range(32))))
    assert replies.pop(9).status_code == 422
    assert [reply.json()["answer"] for reply in replies.values()] == [toy.color_of(100 + n % 7) for n in replies]


def test_requests_that_wait_share_one_call_and_keep_their_own_errors():
    calls = []

    def work(numbers):
        calls.append(numbers)
        return [UserError("odd") if number % 2 else -number for number in numbers]

    async def five():
        batcher = Batcher(work)
        return await asyncio.gather(*map(batcher, range(5)), return_exceptions=True)

    assert list(map(str, asyncio.run(five()))) == ["0", "odd", "-2", "odd", "-4"]
    assert calls == [(0, 1, 2, 3, 4)]


def test_a_search_names_each_file_and_follows_the_folder(client, gallery, source):
    def best(**form):
        return client.post("api/search", **form).json()["hits"][0]["image"]

    found = [best(data={"text": f"a {color} wall"}) for color in ("white", "black", "green")]
    assert found == ["linked/white.jpg", "black\\xe9.jpg", f"green{MARKUP}.jpg"]
    upload = {"image": toy.photo(source, 101).read_bytes()}
    added = shutil.copy(toy.photo(source, 101), gallery / "linked/new.jpg")
    assert best(files=upload) == "linked/new.jpg"
    added.unlink()
    assert best(files=upload) == f"blue{MARKUP}.jpg"
    assert client.post("api/search", data={"text": "wall " * 30 + "red all"}).json()["dropped_words"] == ["red", "all"]


@pytest.mark.parametrize(
    ("path", "form", "status", "cause"),
    [
        ("ask", {"data": {"question": "Why?", "image": "/etc/hostname"}}, 422, "image: "),
        ("ask", {"json": {"question": "Why?"}}, 422, "Send a form"),
        (
            "ask",
            {"data": {"question": "Why?"}, "files": {"image": ("a.txt", b"text")}},
            400,
            "photo a.txt: it is damaged",
        ),
        ("search", {"data": {"text": "red", "top": 0}}, 422, "top: "),
        ("search", {"data": {"text": "red", "run": "other"}}, 404, "Unknown run 'other'"),
        ("search", {"data": {"text": "a " * 6000}}, 400, "the limit is 10,000"),
        ("search", {"data": {"top": 1}}, 400, "either the field"),
    ],
)
def test_bad_input_gets_its_cause(client, path, form, status, cause):
    reply = client.post(f"api/{path}", **form)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


def test_a_request_that_is_too_large_is_refused_before_it_is_sent(url):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc, timeout=10)
    connection.request("POST", "/api/ask", headers={"Content-Length": str(2**30)})
    assert connection.getresponse().status == 413


def test_it_describes_itself_and_serves_no_file(client, run):
    described = client.get("api/openapi.json").json()
    assert described["paths"].keys() == {"/ask", "/search"}
    assert "100 MB" in described["info"]["description"]
    assert client.get(f"gradio_api/file={run / 'run.json'}").status_code == 403


def test_a_port_in_use_is_named(url, run):
    with pytest.raises(UserError, match="Give another --port"):
        mutan_jax.serve(run, port=urllib.parse.urlsplit(url).port)
