"""`--init-from` carries weights over by word and by answer, whatever a fusion calls its parameters."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import mutan_jax
from mutan_jax import UserError
from mutan_jax.config import parse_config
from mutan_jax.fusion import FUSIONS
from mutan_jax.fusion.registry import BUILT_IN
from mutan_jax.runs.spec import Spec
from mutan_jax.runs.transfer import Parent, require_fit, transferred
from mutan_jax.text.vocabulary import Vocabulary

SMALL = {"steps": 1, "model.glimpses": 0, "model.encoder": {"kind": "bag", "size": 8}}
FROZEN = SMALL | {"optimizer.learning_rate": 1e-12}


class Prototypes(nn.Module):
    """Has the answers on a first axis, in a parameter with the name of the word table."""

    outputs: int

    @nn.compact
    def __call__(self, q, v, keys):
        z = nn.Dense(5)(q) * nn.Dense(5)(v)  # As many as the toy answers.
        return z @ self.param("embedding", nn.initializers.normal(1.0), (self.outputs, 5)).T


class Head(nn.Module):
    outputs: int
    form: str = "plain"

    @nn.compact
    def __call__(self, q, v, keys):
        match self.form:
            case "plain":
                return nn.Dense(self.outputs)(q)
            case "square":
                return nn.Dense(self.outputs)(nn.Dense(self.outputs)(q))
            case "maxout":
                return nn.Dense(2 * self.outputs)(q).reshape(len(q), -1, 2).max(axis=-1)
            case "padded":
                bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
                return nn.Dense(-(-self.outputs // 128) * 128)(q)[:, : self.outputs] + bias
            case "fixed":
                return nn.Dense(10_000)(q)[:, : self.outputs]


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(FUSIONS, "prototypes", Prototypes)
    monkeypatch.setitem(FUSIONS, "head", Head)


def carried_over(fusion, old_answers, answers):
    """Returns the logits of the question "b", before and after."""
    config = parse_config("tiny_vqa", SMALL | {"model.fusion": fusion})
    old = Spec(config, Vocabulary(["UNK", "a", "b"], old_answers), (6,), {})
    new = Spec(config, Vocabulary(["UNK", "b", "c", "a"], answers), (6,), {})
    earlier = Parent("old", old, jax.jit(old.init)(jax.random.key(0)))
    require_fit(earlier, new)
    variables = transferred(earlier, new, jax.jit(new.init)(jax.random.key(1)))
    return [
        jax.jit(each.model.apply)(weights, each.vocabulary.encode(["b"], 1), np.ones((1, 6))).logits[0]
        for each, weights in ((old, earlier.variables), (new, variables))
    ]


@pytest.mark.parametrize("kind", ["prototypes", "head", "mutan"])
def test_each_known_answer_keeps_its_logit(kind):
    before, after = carried_over({"kind": kind}, "vwxyz", "zuvxw")
    np.testing.assert_allclose(after[np.array([0, 2, 3, 4])], before[np.array([4, 0, 2, 1])], rtol=1e-5)


@pytest.mark.parametrize("form", ["square", "maxout", "padded", "fixed"])
def test_a_head_without_a_plain_axis_of_answers_needs_the_same_answers(form):
    fusion = {"kind": "head", "form": form}
    np.testing.assert_allclose(*carried_over(fusion, "xyz", "xyz"), rtol=1e-5)
    with pytest.raises(UserError, match="cannot start from old: its answers differ"):
        carried_over(fusion, "xyz", "zyx")


def test_every_built_in_fusion_takes_other_answers():
    for kind in sorted(BUILT_IN):
        sizes = {"sizes": "q=4,v=4,r=2,o=4"} if kind == "einsum" else {}
        config = parse_config("tiny_vqa", SMALL | {"model.fusion": {"kind": kind, **sizes}})
        old, new = (Spec(config, Vocabulary(["UNK"], answers), (8,), {}) for answers in ("xy", "zyx"))
        require_fit(Parent("old", old, {}), new)


def test_a_registered_fusion_starts_from_word_vectors_and_then_from_its_run(data, tmp_path):
    settings = FROZEN | {"model.fusion.kind": "prototypes", "text.vectors": "cooccurrence"}
    mutan_jax.train("tiny_vqa", data, tmp_path / "old", settings)
    mutan_jax.train("tiny_vqa", data, tmp_path / "new", settings | {"answers.classes": 2, "seed": 1}, tmp_path / "old")
    old, new = (mutan_jax.load(tmp_path / name).variables["params"]["fusion"]["embedding"] for name in ("old", "new"))
    np.testing.assert_allclose(new, old[:2], atol=1e-6)
