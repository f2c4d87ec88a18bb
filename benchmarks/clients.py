"""Eight clients that ask `mutan serve` for a minute, on loopback. Each reply is held against its own question's."""

import contextlib
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

import mutan_jax
from benchmarks.extract import write_photos
from benchmarks.measure import apart
from benchmarks.queries import untrained_run

CLIENTS, SECONDS = 8, 60


def main(scratch: Path) -> None:
    apart(_serve_and_ask, untrained_run(scratch), write_photos(scratch / "photos", CLIENTS))


def _serve_and_ask(run: Path, photos: list[Path]) -> None:
    questions = [f"w1 w2 w{number}" for number in range(CLIENTS)]
    expected = [reply.probabilities for reply in mutan_jax.load(run).ask(photos, questions)]

    def client(number: int) -> list[tuple[bool, float]]:
        outcomes = []
        form = {"data": {"question": questions[number]}, "files": {"image": photos[number].read_bytes()}}
        with httpx.Client(base_url=page.local_url, trust_env=False, timeout=SECONDS) as http:
            while time.monotonic() < end:
                found = http.post("api/ask", **form).raise_for_status().json()["probabilities"]
                distances = [sum(abs(p - own.get(answer, 0)) for answer, p in found.items()) for own in expected]
                outcomes.append((distances.index(min(distances)) == number, _resident_gigabytes()))
        return outcomes

    with contextlib.closing(mutan_jax.serve(run, wait=False)) as page, ThreadPoolExecutor(CLIENTS) as pool:
        end = time.monotonic() + SECONDS
        outcomes = list(pool.map(client, range(CLIENTS)))
    own = [is_own for is_own, _ in itertools.chain(*outcomes)]
    memory = ", ".join(f"{outcomes[0][(len(outcomes[0]) - 1) * quarter // 4][1]:.2f}" for quarter in (1, 2, 3, 4))
    print(f"{len(own):,} replies, of which {own.count(False)} were another's. GB after each quarter: {memory}")


def _resident_gigabytes() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
