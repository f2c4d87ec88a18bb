"""Hearing SIGTERM, and leaving with a status that tells a launcher to try again."""

import contextlib
import signal
import threading
from collections.abc import Iterator

RETRY_STATUS = 75  # EX_TEMPFAIL


class Preempted(SystemExit):
    """Training got SIGTERM and has saved. Uncaught, it ends the program with `RETRY_STATUS`."""

    def __init__(self) -> None:
        super().__init__(RETRY_STATUS)


@contextlib.contextmanager
def catching_sigterm() -> Iterator[threading.Event]:
    """Within the block, SIGTERM only sets the event. Python lets none but the main thread listen.

    JAX's own notice is not used. It needs step numbers in order, and Orbax passes it old ones from the background.
    """
    heard = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: heard.set())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield heard
