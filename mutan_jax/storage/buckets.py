"""Google Cloud Storage through gcsfs: ranged reads, and telling a refusal from a failure that may pass."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mutan_jax.errors import TransientError, UserError

_REQUESTS_AT_ONCE = 32
# TensorStore, which writes Orbax's arrays, raises a ValueError that starts with a status. It aborts after its retries.
_TENSORSTORE_TRANSIENT = re.compile(r"(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED): .*gs://")
_TENSORSTORE_REFUSED = re.compile(r"(PERMISSION_DENIED|UNAUTHENTICATED): .*gs://")


@functools.cache
def use_gcsfs() -> None:
    """Makes gcsfs the file layer of every `epath.Path`, Orbax's too. It would be TensorFlow's, which is installed."""
    import fsspec
    from etils.epath import backend, gpath

    os.environ["EPATH_USE_TF"] = "0"
    # A cached listing would hide what TensorStore and the other hosts write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    gpath._is_tf_installed.cache_clear()  # Any earlier use of a path has settled both.
    backend.fsspec_backend._get_filesystem.cache_clear()


def info(file: os.PathLike[str]) -> dict[str, Any]:
    """Returns an object's `size`, and its `generation`, which changes whenever it is written."""
    with bucket_errors():
        return _filesystem().info(os.fspath(file))


def read_ranges(file: os.PathLike[str], generation: str, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """Yields the bytes from each start to its end, all asked for at once. An object since replaced is not found."""

    def read(span: tuple[int, int]) -> bytes:
        with bucket_errors():
            return _filesystem().cat_file(os.fspath(file), *span, generation=generation)

    return _requests().map(read, ranges)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Has threads of its own, as `function` may wait for those of `read_ranges`."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


@contextlib.contextmanager
def bucket_errors() -> Iterator[None]:
    """Raises a `TransientError` for a failure of storage that may pass, and a `UserError` for a bucket's refusal."""
    try:
        yield
    except UserError, TransientError:
        raise
    except Exception as error:
        for cause in _causes(error):
            if _is_transient(cause):
                problem = f"Storage did not answer, which may pass: {_in_brief(cause)}"
                raise TransientError(f"{problem}. Repeat the command to continue.") from error
            if _is_refusal(cause):
                advice = "Check its name, and that this machine's account may list, read and write its objects."
                raise UserError(f"The bucket refused a request: {_in_brief(cause)}. {advice}") from error
        raise


def _filesystem() -> Any:
    from etils.epath import backend

    return backend.fsspec_backend.fs("gs://")


@functools.cache
def _requests() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Orbax wraps the errors that it meets."""
    while error:
        yield error
        error = error.__cause__


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, TimeoutError | ConnectionResetError) or _TENSORSTORE_TRANSIENT.match(str(error)):
        return True
    retry = sys.modules.get("gcsfs.retry")  # It is slow to import, and raises nothing until it is.
    return retry is not None and (retry.is_retriable(error) or retry.is_transient_exception(error))


def _is_refusal(error: BaseException) -> bool:
    if str(error).startswith(("Forbidden: ", "Bad Request: ")) or _TENSORSTORE_REFUSED.match(str(error)):
        return True
    retry = sys.modules.get("gcsfs.retry")
    return retry is not None and isinstance(error, retry.HttpError | retry.api_exceptions.ClientError)


def _in_brief(error: BaseException) -> str:
    """TensorStore ends a message with a dump of its state."""
    message = re.split(r" \[\w+[ =]", str(error))[0]
    return " ".join(message.split())[:500].rstrip(".") or type(error).__name__
