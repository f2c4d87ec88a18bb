import json
import re

import jax
import numpy as np
import pytest

from mutan_jax import UserError, load_config
from mutan_jax.fusion import Einsum, Mutan, cost
from tests.fusion.test_fusion import assert_close, normal
from tests.fusion.test_fusion_zoo import random_variables

FAMILIES = {
    "q,qr,v,vr,ro->o": {"r": 40},
    "q,v,qvo->o": {},
    "q,qro,v,vro->o": {"r": 5},
    "q,qca,v,vcb,cabo->co": {"c": 3, "a": 8, "b": 9},
    "q,qa,v,avb,bo->o": {"a": 20, "b": 30},
    "v,A=qr,B=qr,vro,q->o": {"r": 30},
    "q,qa,ab,bc,v,vd,de,ceo->o": dict.fromkeys("abcde", 50),
}


@pytest.mark.parametrize("outputs", [None, 2])
def test_the_equation_of_rank_r_slices_is_mutan_with_no_biases_in_value_and_in_cost(outputs):
    mutan = Mutan(q_size=4, v_size=5, core_size=6, rank=3, outputs=outputs)
    written = Einsum(equation="q, m=qro, v, n=vro -> o", sizes="q=4, v = 5 o=6,r=3", outputs=outputs)
    q, v = normal(0, (3, 1, 7), (3, 9, 8))
    params = random_variables(written, q, v)["params"]
    same = (
        params
        | {name: params[f"factor_{name}"] for name in "mn"}
        | dict.fromkeys(["m_bias", "n_bias"], np.zeros((3, 6)))
    )
    assert_close(written.apply({"params": params}, q, v), mutan.apply({"params": same}, q, v))
    for shapes in [((512, 2400), (512, 2048)), ((100, 1, 2400), (100, 196, 2048))]:
        ours, theirs = (cost(each, *shapes) for each in (Einsum(sizes="r=10", outputs=outputs), Mutan(outputs=outputs)))
        assert ours.flops == pytest.approx(theirs.flops, rel=0.02)
        assert ours.parameters == theirs.parameters - 2 * 10 * 360


@pytest.mark.parametrize("equation", FAMILIES)
def test_a_core_is_its_einsum_and_starts_by_keeping_the_variance(equation):
    fusion = Einsum(equation=equation, sizes=FAMILIES[equation] | {"q": 40, "v": 30, "o": 20})
    q, v = normal(0, (200, 40), (200, 30))
    z, variables = jax.jit(lambda: fusion.init_with_output(jax.random.key(0), q, v, method="join"))()
    assert 0.7 < z.var() < 1.4
    terms, output = equation.split("->")
    named = {"q": q, "v": v} | {name.removeprefix("factor_"): array for name, array in variables["params"].items()}
    axes = [f"Z{term}" if term in ("q", "v") else term.split("=")[-1] for term in terms.split(",")]
    operands = [np.asarray(named[term.split("=")[0]]) for term in terms.split(",")]
    assert_close(z, np.einsum(f"{','.join(axes)}->Z{output}", *operands, optimize=("greedy", 10**7)).reshape(200, -1))


@pytest.mark.parametrize(
    ("equation", "sizes", "message"),
    [
        ("q,qro,v,vro", "r=2", "must be one '->'"),
        ("...q,qo,...v,vo->...o", "", "leave out '...'"),
        ("qro,v,vro->o", "r=2", "the question must be one term 'q', and there are 0"),
        ("q,v,v,qvo->o", "", "the image must be one term 'v', and there are 2"),
        ("q,,v,qvo->o", "", "term 2, '', must be letters"),
        ("q,q2o,v,vo->o", "", "term 2, 'q2o', must be letters"),
        ("q,qo,qo,v,vo->o", "", "two factors are called 'qo'"),
        ("q,qoo,v,vo->o", "", "the axis o is repeated within 'qoo'"),
        ("q,qo,v,vo->x", "", "the output's axis x is in no term"),
        ("q,qro,v,vo->o", "r=2", "the axis r is in one term alone"),
        ("q,qro,v,vro->o", "", "the axis r has no size"),
        ("q,qro,v,vro->o", "R=2", "there is no axis R"),
        ("q,qro,v,vro->o", "r=0", "the size of r must be a whole number above 0"),
        ("q,qro,v,vro->o", "r=2,r=3", "name an axis twice"),
    ],
)
def test_a_wrong_equation_gets_a_precise_message_as_the_config_is_read(equation, sizes, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config("tiny_vqa", {"model.fusion": {"kind": "einsum", "equation": equation, "sizes": sizes}})


def test_a_config_sets_one_axis_and_keeps_the_others():
    config = load_config("tiny_vqa", {"model.fusion": {"kind": "einsum", "sizes": {"r": 2, "o": 9}}})
    assert load_config(config, {"model.fusion.sizes.r": "4"}).model.fusion.sizes == "r=4,o=9"


def test_the_command_line_counts_and_orders_an_equation(mutan):
    report = json.loads(mutan("analyze", "equation", "q,qro,v,vro->o", "--sizes", "r=10", "--json").out)
    assert report["parameters"] == 2 * 360 * 10 * 360
    pair, grid = report["uses"].values()
    assert pair["flops"] == pytest.approx(2 * report["parameters"], rel=0.01)
    assert grid["flops"] == pytest.approx(2 * report["parameters"] + 2 * 196 * 360 * 360, rel=0.01)
    assert len(grid["order"]) == 3
    assert "2,592,000 parameters" in mutan("analyze", "equation", "q,qro,v,vro->o", "--sizes", "r=10").out
