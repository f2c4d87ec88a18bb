"""Our models, and the benchmark's peer, against outputs of the authors' own code."""

import jax
import numpy as np
import pytest

from mutan_jax import answer_loss, load_config, make_config, make_model
from mutan_jax.tasks.vqa.authors.layout import params_of
from tests.toy import REFERENCE

SMALL_MUTAN = {"kind": "mutan", "q_size": 6, "v_size": 7, "core_size": 10, "rank": 3}
SMALL_MLB = {"kind": "mlb", "size": 10}
MODELS = {
    "mutan_noatt": {"fusion": SMALL_MUTAN},
    "mlb_noatt": {"fusion": SMALL_MLB},
    "mutan_att": {
        "glimpses": 2,
        "attention": SMALL_MUTAN,
        "fusion": {"q_size": 5, "v_size": 14, "core_size": 11, "rank": 4},
    },
    "mlb_att": {"glimpses": 3, "attention": SMALL_MLB, "fusion": {"kind": "mlb", "size": 21}},
}


def load_case(name):
    config = make_config(model=MODELS[name] | {"encoder": {"embedding_size": 12, "size": 16}})
    return config, dict(np.load(REFERENCE / f"authors/{name}/case.npz"))


def section(case, prefix):
    return {key.removeprefix(prefix): value for key, value in case.items() if key.startswith(prefix)}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_logits_attention_loss_and_every_gradient_match(name):
    config, case = load_case(name)
    model = make_model(config, words=21, answers=9)
    params = params_of(section(case, "param/"), config)

    def loss(params):
        output = model.apply({"params": params}, case["tokens"], np.moveaxis(case["features"], 1, -1))
        return answer_loss(output.logits, case["labels"]).mean(), output

    (value, output), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(params)
    assert_close(output.logits, case["logits"])
    assert_close(value, case["loss"])
    if config.model.glimpses:
        assert_close(output.attention, case["attention"])
    jax.tree.map(assert_close, gradients, params_of(section(case, "grad/"), config))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_benchmarks_peer_is_the_authors_model(name):
    torch = pytest.importorskip("torch")
    from benchmarks.peer import Peer

    config, case = load_case(name)
    peer = Peer(config.model.to_dict(), words=21, answers=9, channels=24).eval()
    peer.load_state_dict({key: torch.from_numpy(value) for key, value in section(case, "param/").items()})
    logits = peer(torch.from_numpy(case["tokens"]), torch.from_numpy(case["features"]))
    torch.nn.functional.cross_entropy(logits, torch.from_numpy(case["labels"])).backward()
    assert_close(logits.detach(), case["logits"])
    for key, parameter in peer.named_parameters():
        assert_close(parameter.grad, case[f"grad/{key}"])


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("mutan_noatt", 4_923_200),
        ("mutan_nor", 5_130_160),
        ("concat", 8_898_000),
        ("mcb", 32_002_000),
        ("mlb_noatt", 7_742_000),
        ("mutan_att", 8_379_912),
        ("mlb_att", 36_306_804),
    ],
)
def test_presets_have_the_authors_parameter_counts(preset, expected):
    model = make_model(load_config(preset), words=10, answers=2000)
    inputs = np.ones((1, 26), np.int32), np.ones((1, 196, 2048), np.float32)
    params = jax.eval_shape(model.init, jax.random.key(0), *inputs)["params"]
    encoder = params.pop("encoder")
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == expected
    assert sum(leaf.size for leaf in jax.tree.leaves(encoder)) == 10 * 620 + 3 * (620 + 1 + 2400) * 2400
