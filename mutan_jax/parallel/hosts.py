"""The hosts of one job: joining them, sharing work among them, and failing together.

A host is a JAX process. All of them must call these functions in the same order. With one host, each is trivial.
"""

import contextlib
import io
import ipaddress
import itertools
import json
import os
import secrets
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from mutan_jax.errors import TransientError, UserError, first_few
from mutan_jax.parallel.devices import BATCH_AXIS, mesh_of
from mutan_jax.storage.buckets import bucket_errors
from mutan_jax.storage.paths import AnyPath
from mutan_jax.storage.writing import sole_writer, write_atomically

_rounds = itertools.count()
_A_WEEK_IN_MS = 7 * 24 * 3600 * 1000  # A slow host is worth any wait. A dead one is found by its missing heartbeat.
_SECONDS_TO_LEAVE = 10
_SMALLEST_MESSAGE = 8000  # Bytes.


@contextlib.contextmanager
def joined(
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    heartbeat_timeout: int = 100,
) -> Iterator[None]:
    """Makes this process one host of a job. Without a `coordinator`, JAX looks for a TPU pod or a Slurm job."""
    try:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if coordinator and _is_loopback(coordinator) else None,
            heartbeat_timeout_seconds=heartbeat_timeout,
        )
    except ValueError as error:
        advice = "Outside a TPU pod or a Slurm job, give --coordinator, --num-processes and --process-id."
        raise UserError(f"Cannot join the other hosts: {error} {advice}") from error
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # JAX has made it harmless, but only `train` listens for it.
    jax.devices()  # The hosts exchange their devices, with a short time limit.
    yield
    gather(None)  # JAX's own farewell waits only five minutes for the slowest host.


def require_joined() -> None:
    """The hosts of a TPU pod see each other's devices even if they never joined, but then cannot meet."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise UserError(
            f"This machine is one of {jax.process_count()} hosts. Give `train`, `evaluate`, `predict` or `extract` "
            "--distributed on all of them, or in Python call `jax.distributed.initialize` first. "
            "To use this host's CPU alone, set JAX_PLATFORMS=cpu."
        )


def leave_soon(status: int) -> None:
    """At exit JAX waits for all hosts, which after a failure on this one alone are themselves waiting for it."""
    if jax.distributed.is_initialized():
        timer = threading.Timer(_SECONDS_TO_LEAVE, os._exit, [status])
        timer.daemon = True
        timer.start()


def is_leader() -> bool:
    """Whether this is the host that writes whatever exists once."""
    return jax.process_index() == 0


def share(count: int) -> slice:
    """Returns this host's run of `count` items, which is empty if there are too few."""
    host, hosts = jax.process_index(), jax.process_count()
    return slice(count * host // hosts, count * (host + 1) // hosts)


def gather(message: Any) -> list[Any]:
    """Returns each host's message, which is anything that JSON holds."""
    if jax.process_count() == 1:
        return [message]
    return [json.loads(each) for each in _exchange(json.dumps(message).encode())]


def concatenate(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Joins the arrays of all hosts, in order. A host may have none."""
    if jax.process_count() == 1:
        return np.concatenate(parts)
    own = io.BytesIO()
    if len(parts):
        np.save(own, np.concatenate(parts))
    return np.concatenate([np.load(io.BytesIO(each)) for each in _exchange(own.getvalue()) if each])


def _exchange(content: bytes) -> list[bytes]:
    """The hosts first meet at JAX's coordinator, as the devices' collectives give up on one that is minutes late."""
    from orbax.checkpoint import multihost  # It takes a second to import.

    require_joined()
    multihost.get_barrier_sync_fn()(key=f"mutan-{next(_rounds)}", timeout_ms=_A_WEEK_IN_MS)
    sizes = _stacked(np.array([len(content)], np.uint32))[:, 0].tolist()
    width = 2 ** max(_SMALLEST_MESSAGE, *sizes).bit_length()  # So that few sizes are compiled for.
    rows = _stacked(np.frombuffer(content.ljust(width), np.uint8))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def _stacked(row: np.ndarray) -> np.ndarray:
    """Uses one device of each host, as nothing has yet checked that they have equally many."""
    mesh = mesh_of([jax.local_devices(host)[0] for host in range(jax.process_count())])
    rows = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec(BATCH_AXIS)), row[None])
    return np.asarray(jax.device_put(rows, NamedSharding(mesh, PartitionSpec())))


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Ends once every host has run the block, and fails on all if it fails on any. It may not itself wait for them."""
    if jax.process_count() == 1:
        with bucket_errors():
            yield
        return
    require_joined()
    problem = None
    try:
        with bucket_errors():
            yield
    except (UserError, OSError, TransientError) as error:
        problem = {"message": str(error), "transient": isinstance(error, TransientError)}
    problems = gather(problem)
    for kind, transient in ((UserError, False), (TransientError, True)):  # A mistake would outlast any retry.
        if failed := [host for host, each in enumerate(problems) if each and each["transient"] == transient]:
            where = "" if len(failed) == len(problems) else f"On host {first_few(failed)}: "
            raise kind(where + problems[failed[0]]["message"])


def require_same(facts: Mapping[str, Any]) -> None:
    """Fails on all hosts unless they agree. Each fact is named as it should read in the message."""
    first, *others = gather({"the number of devices": jax.local_device_count(), **facts})
    for host, other in enumerate(others, 1):
        if differing := [name for name in first | other if first.get(name) != other.get(name)]:
            found = (
                f"{name} is {first.get(name)!r} on host 0 and {other.get(name)!r} on host {host}" for name in differing
            )
            raise UserError(f"The hosts differ: {'; '.join(itertools.islice(found, 5))}.")


@contextlib.contextmanager
def sole_job(folder: AnyPath) -> Iterator[None]:
    """Is `sole_writer` for all the hosts of a job, which must see one and the same folder."""
    with contextlib.ExitStack() as stack:
        token, mark = gather(secrets.token_hex())[0].encode(), folder / ".job"
        with together():
            if is_leader():
                stack.enter_context(sole_writer(folder))
                if jax.process_count() > 1:
                    write_atomically(mark, token)
        with together():
            if not is_leader() and not (mark.exists() and mark.read_bytes() == token):
                raise UserError(f"{folder} is not the folder that host 0 writes. It must be on storage that all share.")
        yield


def _is_loopback(address: str) -> bool:
    name = address.rpartition(":")[0].strip("[]")
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
