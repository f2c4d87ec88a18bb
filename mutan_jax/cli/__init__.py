"""The `mutan` program. Results go to standard output, progress to standard error."""

import contextlib
import functools
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mutan_jax.cli.arguments import parse
from mutan_jax.cli.process import set_up_process
from mutan_jax.errors import UserError

logger = logging.getLogger("mutan_jax")


def program() -> int:
    """Is `main` in a process of its own, which it may set up as it likes."""
    set_up_process()
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    command, options, job = parse(sys.argv[1:] if argv is None else argv)
    handler = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    for name in ("absl", "asyncio"):  # Through these, Orbax logs a traceback for each array of a save that fails.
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
        work()
    except (UserError, OSError) as error:
        print(f"mutan: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("mutan: interrupted. Repeat the command to continue.", file=sys.stderr)
        return 130
    except SystemExit as preempted:
        return int(preempted.code or 0)
    return 0


def _status_as_one_host(work: Callable[[], None], name: str, job: dict[str, Any]) -> int:
    from mutan_jax.parallel import hosts

    def joined_work() -> None:
        with hosts.joined(**job):
            hosts.require_same({"the command": name})
            logger.setLevel(logging.INFO if hosts.is_leader() else logging.ERROR)
            results = os.dup(1) if hosts.is_leader() else os.open(os.devnull, os.O_WRONLY)
            os.dup2(2, 1)  # Gloo and NCCL print notices from native code, which would spoil the results.
            with os.fdopen(results, "w", errors="backslashreplace") as out, contextlib.redirect_stdout(out):
                work()

    status = 1  # That of an uncaught exception.
    try:
        status = _status_of(joined_work)
    finally:
        if status:
            hosts.leave_soon(status)
    return status
