"""A run's Orbax checkpoints: `latest`, to continue from; `best`, to use; and, with no validation, all the `kept`."""

import contextlib
import math
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from mutan_jax.errors import TransientError, UserError
from mutan_jax.parallel import devices, hosts
from mutan_jax.storage.buckets import bucket_errors
from mutan_jax.storage.paths import AnyPath, resolved
from mutan_jax.storage.writing import writing
from mutan_jax.training.curves import LINES, validated_steps

SERIES = ("best", "latest", "kept")
_ROOM_FOR_METADATA = 1_000_000


class Checkpoint:
    """The newest of a series of saves. Unless they are the `kept`, the one before it is deleted once it is whole.

    All hosts use a `writable` one together. Any host can read one on its own.
    """

    def __init__(self, run: AnyPath, name: str, writable: bool = False) -> None:
        hosts.require_joined()
        self._run = run
        self.folder = resolved(run) / "checkpoints" / name
        host = jax.process_index()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(1) if writable and name != "kept" else None,
            enable_async_checkpointing=writable,
            cleanup_tmp_directories=writable,
            create=writable,
            save_root_metadata=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                primary_host=0 if writable else host,
                active_processes=None if writable else {host},
                barrier_sync_key_prefix=name,
            ),
        )
        handlers = {
            item: ocp.StandardCheckpointHandler(multiprocessing_options=options.multiprocessing_options)
            for item in ("variables", "optimizer_state")
        }
        with writing(self.folder):
            self._manager = ocp.CheckpointManager(self.folder, options=options, item_handlers=handlers)
        self.step: int = self._manager.latest_step() or 0  # 0 until a save is begun.
        self._score: float | None = None

    def steps(self) -> list[int]:
        return list(self._manager.all_steps())

    def score(self) -> float:
        """Returns the score that the last save was given, or minus infinity before the first."""
        if not self.step:
            return -math.inf
        if self._score is None:
            with self._reading(self.step):
                notes = self._manager.metadata(self.step).custom_metadata or {}
                if "score" not in notes:
                    raise ValueError("_CHECKPOINT_METADATA has no score")
            self._score = notes["score"]
        return self._score

    def save(self, step: int, trees: dict[str, PyTree], score: float | None = None) -> None:
        """Returns once the trees have left the devices. They are written in the background."""
        self.wait()
        # Orbax would fail too, but late, and from threads that each print a traceback.
        size = _ROOM_FOR_METADATA + sum(leaf.nbytes for leaf in jax.tree.leaves(trees))
        with hosts.together():
            if isinstance(self.folder, Path) and size > (free := shutil.disk_usage(self.folder).free):
                problem = f"No space left on device ({size:,} bytes needed, {free:,} free)"
                raise UserError(f"Cannot write {self.folder / str(step)}: {problem}")
        self.step, self._score = step, score
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        with self._writing():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True, custom_metadata={"score": score})

    def wait(self) -> None:
        """Returns once the last save is whole, and raises if it failed."""
        with self._writing():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._writing():
            self._manager.close()

    def restore(
        self, templates: dict[str, PyTree], shardings: dict[str, PyTree] | None = None, step: int | None = None
    ) -> dict[str, PyTree]:
        """Reads trees shaped as `templates`, whichever devices saved them: by default, onto each of this host's."""
        step = step or self.step
        shardings = shardings or jax.tree.map(lambda _: devices.replicated(), templates)
        abstract = jax.tree.map(lambda x, to: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=to), templates, shardings)
        items = {name: ocp.args.StandardRestore(tree) for name, tree in abstract.items()}
        with self._reading(step):
            return dict(self._manager.restore(step, args=ocp.args.Composite(**items)))

    def missing(self) -> UserError:
        """Returns the error for a series that has lost its saves."""
        return UserError(f"{self.folder} is missing or empty, though the run had saved there. {self._advice()}")

    def _advice(self) -> str:
        others = [step for name in SERIES if name != self.folder.name for step in Checkpoint(self._run, name).steps()]
        if not others:
            return "Restore it from a copy, or make the run again in a new folder."
        return (
            f"Restore it from a copy, or choose other weights with --step {max(others)}. "
            "`mutan export` takes that too, and makes a run for any command and for --init-from."
        )

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            with bucket_errors():
                yield
        except UserError, TransientError:
            raise
        except Exception as error:  # Orbax re-raises some failures to read as a bare Exception.
            problem = f"{self.folder / str(step)} is damaged or does not fit the run's config ({_cause(error)})"
            raise UserError(f"{problem}. {self._advice()}") from error

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return writing(self.folder / str(self.step), ValueError)  # TensorStore reports a failure as a ValueError.


def _cause(error: Exception) -> str:
    """TensorStore names the file after each layer that it passed through, and before a dump of its state."""
    line = re.split(r"\n| \[(?:source locations|tensorstore_spec)", str(error.__cause__ or error))[0]
    return re.sub(r".*local file ", "", line)[:300]


def require_best(run: AnyPath) -> None:
    """Refuses a run that validates and has lost its `best`. One that stopped by its first validation never had any."""
    best = Checkpoint(run, "best")
    if best.steps() or not (latest := Checkpoint(run, "latest").step):
        return
    # A save of `latest` waits for the log, and for the best weights of any earlier validation.
    if not (run / LINES).exists() or any(step < latest for step in validated_steps(run)):
        raise best.missing()
