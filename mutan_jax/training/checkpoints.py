"""A run's two Orbax checkpoints: `latest`, to continue from, and `best`, to use."""

import math
import shutil
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from mutan_jax import devices
from mutan_jax.errors import UserError
from mutan_jax.files import writing

_ROOM_FOR_METADATA = 1_000_000


class Checkpoint:
    """The newest of a series of saves. The one before it is deleted only once it is whole."""

    def __init__(self, run: Path, name: str, writable: bool = False) -> None:
        self.folder = run.resolve() / "checkpoints" / name
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(1) if writable else None,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=writable,
            create=writable,
            save_root_metadata=False,
        )
        handlers = {item: ocp.StandardCheckpointHandler() for item in ("variables", "optimizer_state")}
        with writing(self.folder):
            self._manager = ocp.CheckpointManager(self.folder, options=options, item_handlers=handlers)

    @property
    def step(self) -> int:
        """0 until something is saved."""
        return self._manager.latest_step() or 0

    def score(self) -> float:
        """Returns the score that the last save was given, or minus infinity before the first."""
        if not self.step:
            return -math.inf
        notes = self._manager.metadata(self.step).custom_metadata or {}
        if "score" not in notes:
            raise UserError(f"{self.folder / str(self.step)} is damaged: its metadata has no score.")
        return notes["score"]

    def save(self, step: int, trees: dict[str, PyTree], score: float | None = None) -> None:
        target = self.folder / str(step)
        # Orbax would fail too, but late, and from threads that each print a traceback.
        size = _ROOM_FOR_METADATA + sum(leaf.nbytes for leaf in jax.tree.leaves(trees))
        if size > (free := shutil.disk_usage(self.folder).free):
            raise UserError(f"Cannot write {target}: No space left on device ({size:,} bytes needed, {free:,} free)")
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        with writing(target, ValueError):  # TensorStore reports a failure to write as a ValueError.
            self._manager.save(step, args=ocp.args.Composite(**items), force=True, custom_metadata={"score": score})

    def restore(self, templates: dict[str, PyTree]) -> dict[str, PyTree]:
        """Reads trees shaped as `templates` onto this host's devices, whichever devices saved them."""
        sharding = devices.replicated()
        abstract = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), templates)
        items = {name: ocp.args.StandardRestore(tree) for name, tree in abstract.items()}
        try:
            return dict(self._manager.restore(self.step, args=ocp.args.Composite(**items)))
        except Exception as error:  # Orbax re-raises some failures to read as a bare Exception.
            cause = str(error.__cause__ or error).splitlines()[0][:300]
            raise UserError(
                f"{self.folder / str(self.step)} is damaged or does not fit the run's config: {cause}"
            ) from error
