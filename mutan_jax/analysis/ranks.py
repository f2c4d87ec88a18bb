"""What each term z_r of a trained fusion does on its own (Figures 6 and 7)."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from mutan_jax.aliases import Report
from mutan_jax.errors import UserError, unknown
from mutan_jax.fusion import Fusion, with_rank_mask
from mutan_jax.metrics.report import rows_by_type
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.runs.run import Image, Run, open_split
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.vqa.run import VqaRun
from mutan_jax.tasks.vqa.scoring import question_types
from mutan_jax.tasks.vqa.spec import likeliest_answers

EVERY_TYPE = "all questions"


def fusion_of(run: Run, part: str) -> Fusion:
    """Returns a run's `fusion` or its `attention`."""
    fusion = getattr(run.model, part, None)
    if not isinstance(fusion, Fusion):
        raise UserError(f"The model of {run.folder} has no {part} that can be analysed.")
    return fusion


def accuracy_by_rank(
    run: VqaRun,
    data: PathLike | None = None,
    split: str | None = None,
    part: str = "fusion",
    types: Sequence[str] = (),
) -> dict[str, Report]:
    """Returns, for each type of question, its `count`, the accuracy with `all` ranks, and that of each `alone`.

    The `types` are by default all questions and the five commonest. Where a data set has none, a question's type is
    its first three words, or "how many".
    """
    masks = _masks(run, part)
    scored, [member] = open_split([run], data, split)
    rows = {EVERY_TYPE: list(range(len(scored.examples)))} | rows_by_type(question_types(scored.examples))
    types = [kind.strip().lower() for kind in types] or list(rows)[:6]
    for kind in types:
        if kind not in rows:
            raise unknown("type of question", kind, rows)
    masked = (member._replace(variables=with_rank_mask(run.variables, mask, part)) for mask in masks)
    scores = np.array([run.spec.score_each(likeliest_answers([each], scored.examples), scored) for each in masked])

    def of_some(chosen: np.ndarray) -> Report:
        together, *alone = scores[:, chosen].mean(axis=1).tolist()
        return {"count": int(chosen.sum()), "all": together, "alone": alone}

    return {kind: scored.report(of_some, rows[kind]) for kind in types}


def attention_by_rank(run: VqaRun, image: Image, question: str) -> Float[np.ndarray, "ranks glimpses rows columns"]:
    """Returns where the model looks when all ranks of its attention but one are off."""
    masks, features = _masks(run, "attention")[1:], run.features(image)
    tokens = run.spec.reader.queries([question])

    @jax.jit
    @matmul_precision(run.config.compute_dtype)
    def looks(variables: Any) -> Any:
        def with_mask(mask: Any) -> Any:
            return run.model.apply(with_rank_mask(variables, mask, "attention"), tokens, features).attention[0]

        return jax.vmap(with_mask)(masks)

    return np.asarray(looks(run.variables)).reshape(len(masks), -1, *features.shape[1:-1])


def _masks(run: Run, part: str) -> np.ndarray:
    """Returns the mask of all ranks, and then that of each."""
    ranks = fusion_of(run, part).ranks
    if not ranks:
        raise UserError(
            f"The {part} of {run.folder} is of the kind {getattr(run.config.model, part).kind!r}, with no ranks."
        )
    return np.vstack([np.ones(ranks), np.eye(ranks)]).astype(np.float32)
