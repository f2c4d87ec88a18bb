"""A published pair of towers as a run, with no training."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.records import CAPTIONS
from mutan_jax.features.extract import Extractor
from mutan_jax.runs.record import RunRecord
from mutan_jax.storage.paths import PathLike, as_path
from mutan_jax.tasks.retrieval.config import RetrievalConfig
from mutan_jax.tasks.retrieval.spec import RetrievalSpec
from mutan_jax.text.tower import ROLE, PretrainedText
from mutan_jax.text.vocabulary import UNKNOWN_WORD, Vocabulary


def import_towers(name: str, out: PathLike, data: PathLike | None) -> None:
    """With `data`, the run takes that data set by default."""
    tower = PretrainedText({ROLE: name})
    tower.logit_scaling()  # A lone tower is refused first.
    extractor = Extractor(name, ["pooled"], tower.origin.get("revision"))
    model = {"matcher.kind": "cosine", "encoder": {"kind": "pretrained", "name": name}}
    config = RetrievalConfig(task="retrieval").override({"model": model, "loss.kind": "softmax", "dtype": "float32"})
    spec = RetrievalSpec(config, Vocabulary([UNKNOWN_WORD]), extractor.shapes()["pooled"], extractor.origin, tower)
    if data:
        dataset = Dataset(data).holding(CAPTIONS)
        store = spec.store(dataset)
        if store.origin.get("weights") == tower.origin["weights"]:  # They may be of another --size.
            spec = dataclasses.replace(spec, origin=store.origin)
        spec.feature_rows(dataset.split(next(iter(dataset.counts))), store)
    variables = spec.with_published(jax.tree.map(np.asarray, spec.init(jax.random.key(0))))
    RunRecord(spec, Path(data) if data else None, {}, "import-run").write_with(variables, 1, as_path(out))
