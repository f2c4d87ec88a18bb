"""A run's two Orbax checkpoints: `latest`, to continue from, and `best`, to use."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from mutan_jax import devices
from mutan_jax.errors import UserError
from mutan_jax.files import writing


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

    def notes(self) -> dict[str, Any]:
        return dict(self._manager.metadata(self.step).custom_metadata or {}) if self.step else {}

    def save(self, step: int, trees: dict[str, PyTree], notes: dict[str, Any] | None = None) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        with writing(self.folder / str(step), ValueError):  # TensorStore reports a full disk as a ValueError.
            self._manager.save(step, args=ocp.args.Composite(**items), force=True, custom_metadata=notes)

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
