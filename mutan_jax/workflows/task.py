"""The pieces of `train`, for a loop of one's own on a prepared data set."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
from flax import traverse_util
from jaxtyping import Array, Float, Key

from mutan_jax.aliases import Batch, Report, Settings
from mutan_jax.config import ConfigLike
from mutan_jax.errors import UserError, first_few
from mutan_jax.parallel.devices import slices
from mutan_jax.runs.overlap import ScoredSplit
from mutan_jax.runs.record import RunRecord
from mutan_jax.runs.spec import Member
from mutan_jax.runs.training import Training
from mutan_jax.storage.paths import PathLike, as_path
from mutan_jax.training.health import all_finite
from mutan_jax.training.parallel import seed_keys
from mutan_jax.training.step import TrainState, Variables, create_state
from mutan_jax.workflows.experiment import begin, open_experiment


class Task:
    """A config's model, loss and batches on a data set. `make_task` returns one.

    Attributes:
        config: with all that the data decides filled in. It is read-only.
        model: the Flax module.
        vocabulary: its `words` and `answers`.
        steps: how many the config asks for.
    """

    def __init__(self, training: Training, record: RunRecord) -> None:
        self._training, self._spec, self._record = training, training.spec, record
        self.config, self.model, self.vocabulary = training.config, self._spec.model, self._spec.vocabulary
        self.steps: int = self.config.total_steps(training.examples)

    def init(self, key: Key[Array, ""] | None = None) -> Variables:
        """Returns the first variables, with the features' statistics and any word vectors. By default `train`'s."""
        return self._training.init(seed_keys(self.config)[0] if key is None else key)

    def optimizer(self) -> optax.GradientTransformation:
        """Returns the config's, with its schedule."""
        return self.config.build_optimizer(self._training.examples)

    def create_state(self, optimizer: optax.GradientTransformation | None = None) -> TrainState:
        """Returns the state that `train` starts from, or that state with another optimiser."""
        return create_state(self.init(), optimizer or self.optimizer(), seed_keys(self.config)[1])

    def batch(self, step: int) -> Batch:
        """Returns the batch that follows `step` steps, as NumPy arrays with `batch_size` rows.

        It has `tokens` (batch, words) and `features` (batch, ..., channels); for VQA `labels` and `weights`, both
        (batch, k), and for retrieval `images` (batch,).
        """
        return self._training.batch(step)

    def loss(
        self, variables: Variables, batch: Batch, keys: Key[Array, "batch"] | None, axis_name: str | None = None
    ) -> dict[str, Float[Array, "batch"]]:
        """Is the loss for `train_step`. Under `shard_map` or `pmap`, give both the same `axis_name`."""
        return self._spec.loss(variables, batch, keys, axis_name)

    def batches(self, split: str = "val", batch_size: int | None = None) -> Iterator[Batch]:
        """Yields the `tokens` and `features` of `examples(split)` once, in order. The last batch may be shorter."""
        inputs = self._member({}, self._scored(split)).inputs
        return map(inputs.take, slices(np.arange(len(inputs.tokens)), batch_size or self.config.batch_size))

    def examples(self, split: str = "val") -> list[dict[str, Any]]:
        """Returns the records of a split that `evaluate` scores."""
        return self._scored(split).examples.to_pylist()

    def evaluate(self, variables: Variables, split: str | None = None) -> Report:
        """Returns what `mutan evaluate --json` prints for these variables, by default on `val`."""
        scored = self._scored(split)
        return self._spec.evaluate([self._member(self._checked(variables), scored)], scored)

    def _scored(self, split: str | None) -> ScoredSplit:
        dataset = self._training.dataset
        overlap = self._record.overlap(dataset, self.config.store(dataset), split, "The model")
        return ScoredSplit(dataset, split or "val", overlap, "Give a split with other photos.")

    def _member(self, variables: Variables, scored: ScoredSplit) -> Member:
        return Member(self._spec, variables, self._spec.inputs(scored.examples, self.config.store(scored.dataset)))

    def _checked(self, variables: Variables) -> Variables:
        """Returns them as NumPy's, whatever devices they were on."""
        if not isinstance(variables, Mapping):
            raise UserError(f"Give the variables, such as `state.variables`, and not a {type(variables).__name__}.")
        given, wanted = (traverse_util.flatten_dict(dict(tree), sep="/") for tree in (variables, self._spec.template()))
        shapes = [
            {path: x.shape for path, x in tree.items() if not path.startswith("masks/")} for tree in (given, wanted)
        ]
        if misfits := sorted({path for path, _ in shapes[0].items() ^ shapes[1].items()}):
            raise UserError(f"The variables do not fit the task's model, at {first_few(misfits)}.")
        return traverse_util.unflatten_dict(jax.device_get(given), sep="/")


def make_task(
    config: ConfigLike,
    data: PathLike | Sequence[PathLike],
    overrides: Settings | None = None,
    init_from: PathLike | None = None,
) -> Task:
    """Returns what `train` would work with, for the same arguments. It writes nothing, and needs no TensorFlow."""
    parsed, datasets = open_experiment(config, data, overrides)
    return Task(*begin(None, parsed, datasets, init_from, overrides or {}))


def save_run(task: Task, variables: Variables, out: PathLike, step: int | None = None) -> None:
    """Makes a run, in the new folder `out`, of variables for the task's model. `step` is by default the task's last.

    The run takes them to have learnt the task's training photos, and no others.
    """
    variables = task._checked(variables)
    if "masks" in variables or not all_finite(variables):
        raise UserError("The variables hold a rank mask, or values that are not finite.")
    stored = jax.tree.map(lambda x, to: x.astype(to.dtype), variables, task._spec.template())
    record = dataclasses.replace(task._record, made_by="save_run")
    record.write_with(stored, max(1, int(task.steps if step is None else step)), as_path(out))
