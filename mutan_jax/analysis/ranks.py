"""What each term z_r of a trained fusion does on its own (Figures 6 and 7)."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import Float

from mutan_jax.data.text import tokenize
from mutan_jax.errors import UserError, unknown
from mutan_jax.files import PathLike
from mutan_jax.fusion import Fusion, with_rank_mask
from mutan_jax.metrics.report import question_scores
from mutan_jax.run.base import Image, Run
from mutan_jax.run.vqa import VqaRun, open_annotated

EVERY_TYPE = "all questions"
_WORDS_OF_A_TYPE = 3


def fusion_of(run: Run, part: str) -> Fusion:
    """Returns a run's `fusion` or its `attention`."""
    if not isinstance(fusion := getattr(run.model, part, None), Fusion):
        raise UserError(f"The model of {run.folder} has no {part} that can be analysed.")
    return fusion


def accuracy_by_rank(
    run: VqaRun,
    data: PathLike | None = None,
    split: str | None = None,
    part: str = "fusion",
    types: Sequence[str] = (),
) -> dict[str, dict[str, Any]]:
    """Returns, for each type of question, its `count`, the accuracy with `all` ranks, and that of each `alone`.

    The `types` are by default all questions and the five commonest. Where a data set has none, a question's type is
    its first three words, or "how many".
    """
    masks = _masks(run, part)
    scored, [(answerer, _, inputs)] = open_annotated([run], data, split)
    dataset, questions = scored.dataset, scored.examples
    kinds = np.array(question_types(questions))
    counts = collections.Counter(kinds.tolist())
    types = [kind.strip().lower() for kind in types] or [EVERY_TYPE, *(kind for kind, _ in counts.most_common(5))]
    if absent := [kind for kind in types if kind not in counts and kind != EVERY_TYPE]:
        raise unknown("type of question", absent[0], counts)
    given, rules = questions["answers"].to_pylist(), run.config.answers.rules
    predictions = (answerer.predict(with_rank_mask(run.variables, mask, part), inputs) for mask in masks)
    scores = np.array([question_scores(answers, given, dataset.metric, rules) for answers in predictions])

    def of_some(chosen: np.ndarray) -> dict[str, Any]:
        together, *alone = (100 * statistics.fmean(row) for row in scores[:, chosen])
        return {"count": int(chosen.sum()), "all": together, "alone": alone}

    return {kind: scored.report(of_some, None if kind == EVERY_TYPE else kinds == kind) for kind in types}


def attention_by_rank(run: VqaRun, image: Image, question: str) -> Float[np.ndarray, "ranks glimpses rows columns"]:
    """Returns where the model looks when all ranks of its attention but one are off."""
    masks, features = _masks(run, "attention")[1:], run.features(image)
    tokens, _ = run.vocabulary.encode_query(question, run.config.text.max_words)

    @jax.jit
    def looks(variables: Any) -> Any:
        def with_mask(mask: Any) -> Any:
            return run.model.apply(with_rank_mask(variables, mask, "attention"), tokens, features).attention[0]

        return jax.vmap(with_mask)(masks)

    return np.asarray(looks(run.variables)).reshape(len(masks), -1, *features.shape[1:-1])


def _masks(run: Run, part: str) -> np.ndarray:
    """Returns the mask of all ranks, and then that of each."""
    if not (ranks := fusion_of(run, part).ranks):
        raise UserError(f"The {part} of {run.folder} is of the kind {run.config.model[part].kind!r}, with no ranks.")
    return np.vstack([np.ones(ranks), np.eye(ranks)]).astype(np.float32)


def question_types(questions: pa.Table) -> list[str]:
    typed = zip(questions["question_type"].to_pylist(), questions["question"].to_pylist(), strict=True)
    return [kind or _opening(text) for kind, text in typed]


def _opening(question: str) -> str:
    words = tokenize(question)
    return " ".join(words[: 2 if words[:2] == ["how", "many"] else _WORDS_OF_A_TYPE])
