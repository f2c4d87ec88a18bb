"""Starting a run, or continuing the same one."""

from collections.abc import Sequence

import jax

from mutan_jax.aliases import Settings
from mutan_jax.config import ConfigLike
from mutan_jax.errors import UserError
from mutan_jax.parallel import hosts
from mutan_jax.storage.paths import PathLike, as_path
from mutan_jax.training.loop import Loop
from mutan_jax.training.metric_log import OnLog
from mutan_jax.workflows.experiment import begin, open_experiment, split_digests


def train(
    config: ConfigLike,
    data: PathLike | Sequence[PathLike],
    workdir: PathLike,
    overrides: Settings | None = None,
    init_from: PathLike | None = None,
    on_log: OnLog | None = None,
) -> None:
    """Trains a model into the folder `workdir`. Repeating the call continues exactly where it stopped.

    After `jax.distributed.initialize`, every host makes the same call. SIGTERM saves the run and raises `SystemExit`.

    Args:
        config: a preset's name, a Python file with a `get_config()`, a config, or a run folder, for its config.
        data: a folder written by `prepare` and `extract`. For VQA, more may follow, which only add training questions.
        workdir: the run folder, local or in a bucket.
        overrides: changes to the config by dotted key, such as `{"model.fusion.rank": 5}`.
        init_from: a run whose weights to start from. The optimiser and the steps start anew.
        on_log: called with each line of `metrics.jsonl` as a dict, on the first host. `wandb.log` is one.
    """
    with hosts.together():
        folder = as_path(workdir)
        config, datasets = open_experiment(config, data, overrides)
        features = [config.store(dataset).facts() for dataset in datasets]
    digests = {f"the {split} split's digest": digest for split, digest in split_digests(datasets).items()}
    hosts.require_same(config.dotted() | digests | features[0] | {"the extra features": features[1:]})
    with hosts.sole_job(folder):
        with hosts.together():
            training, record = begin(folder, config, datasets, init_from, overrides)
        hosts.require_same(training.spec.facts())
        with hosts.together():
            if hosts.is_leader():
                record.write(folder)
        try:
            Loop(training, training.config, folder, on_log).run()
        except jax.errors.JaxRuntimeError as error:
            if "out of memory" not in str(error).lower():
                raise
            advice = "Repeat the command with a higher --config.accumulation, or a lower --config.features_gb."
            raise UserError(f"{folder} has stopped: {str(error).splitlines()[0]} {advice}") from error
