"""The `mutan` program. Results go to standard output, progress to standard error."""

import contextlib
import functools
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mutan_jax.cli.arguments import parse
from mutan_jax.cli.process import keep_only_shared_compilations, set_up_process
from mutan_jax.errors import TransientError, UserError
from mutan_jax.storage.buckets import bucket_errors

logger = logging.getLogger("mutan_jax")

_TRANSIENT_STATUS = 69  # EX_UNAVAILABLE. The launchers retry it a few times, and 75 without end.
_CLOSED_PIPE_STATUS = 141  # What a shell gives for a program that SIGPIPE ends.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED: .*(memory|allocat).*", re.IGNORECASE)


def program() -> int:
    """Is `main` in a process of its own, which it may set up as it likes."""
    set_up_process()
    try:
        return main()
    finally:
        _drop_unwritten_output()


def _drop_unwritten_output() -> None:
    """Python would try again as it exits, print the error and change the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    command, options, job = parse(sys.argv[1:] if argv is None else argv)
    handler = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    for name in ("absl", "asyncio", "gcsfs"):  # These log a traceback for each array or request that fails.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A caption or a file name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    work = functools.partial(_run, command, **options)
    try:
        return _status_of(work) if job is None else _status_as_one_host(work, command.__name__, job)
    finally:
        logger.removeHandler(handler)


def _run(command: Callable, plugin: Sequence[str] = (), as_json: bool = False, **options: Any) -> None:
    for file in plugin:
        from mutan_jax.config import run_file  # It imports JAX.
        from mutan_jax.storage.outputs import require_not_input

        require_not_input(options.get("out") or options.get("attention") or ".", [file])
        run_file(file, {})
    if result := command(**options):
        result.print(as_json)


def _status_of(work: Callable[[], None]) -> int:
    try:
        with _memory_errors(), bucket_errors():
            work()
            print(end="", flush=True)  # Here, where a failure still gets its message.
    except BrokenPipeError:  # Whoever read the results has enough, as `head` does.
        return _CLOSED_PIPE_STATUS
    except (UserError, OSError, TransientError) as error:
        print(f"mutan: {error}", file=sys.stderr)
        return _TRANSIENT_STATUS if isinstance(error, TransientError) else 2
    except KeyboardInterrupt:
        print("mutan: interrupted. Repeat the command to continue.", file=sys.stderr)
        return 130
    except SystemExit as preempted:
        return int(preempted.code or 0)
    return 0


@contextlib.contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:  # JAX raises either.
        if not (found := _OUT_OF_MEMORY.match(str(error))):
            raise
        advice = "Stop other programs that use it, or set JAX_PLATFORMS=cpu. For `extract`, a lower --size needs less."
        raise UserError(f"A device ran out of memory ({found[0].rstrip('.')}). {advice}") from error


def _status_as_one_host(work: Callable[[], None], name: str, job: dict[str, Any]) -> int:
    keep_only_shared_compilations()
    from mutan_jax.parallel import hosts

    def joined_work() -> None:
        with hosts.joined(**job):
            logger.setLevel(logging.INFO if hosts.is_leader() else logging.ERROR)
            results = os.dup(1) if hosts.is_leader() else os.open(os.devnull, os.O_WRONLY)
            os.dup2(2, 1)  # Gloo and NCCL print notices from native code, which would spoil the results.
            hosts.require_same({"the command": name})
            with os.fdopen(results, "w", errors="backslashreplace") as out, contextlib.redirect_stdout(out):
                work()

    status = 1  # That of an uncaught exception.
    try:
        status = _status_of(joined_work)
    finally:
        if status:
            hosts.leave_soon(status)
    return status
