"""Letting requests that come at the same time share one call of a model."""

import asyncio
import collections
from collections.abc import Callable, Sequence

from mutan_jax.errors import UserError

_MOST_AT_ONCE, MOST_WAITING = 32, 256


class BusyError(Exception):
    """Too many requests are waiting."""


class Batcher[Request, Reply]:
    """`work` returns a reply or an error for each request. No request waits for others to come, only for its turn."""

    def __init__(self, work: Callable[[Sequence[Request]], Sequence[Reply | UserError]]) -> None:
        self._work = work
        self._waiting: collections.deque[tuple[Request, asyncio.Future[Reply]]] = collections.deque()
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, request: Request) -> Reply:
        if len(self._waiting) >= MOST_WAITING:
            raise BusyError
        self._waiting.append((request, reply := asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._serve())
        return await reply

    async def _serve(self) -> None:
        while self._waiting:
            requests, futures = zip(
                *(self._waiting.popleft() for _ in range(min(_MOST_AT_ONCE, len(self._waiting)))), strict=True
            )
            replies: Sequence[Reply | Exception]
            try:
                replies = await asyncio.to_thread(self._work, requests)
            except Exception as error:  # Each caller gets it, and later requests are still served.
                replies = [error] * len(futures)
            for future, reply in zip(futures, replies, strict=True):
                if not future.done():  # Or its client has left.
                    future.set_exception(reply) if isinstance(reply, Exception) else future.set_result(reply)
