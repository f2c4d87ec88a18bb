import jax
import numpy as np
import pytest

from mutan_jax import UserError
from mutan_jax.fusion import Mlb, core_of_slices, slice_spectra, truncated_slices, tucker_form, with_rank_mask
from tests.fusion.test_fusion import assert_close, normal
from tests.fusion.test_fusion_zoo import random_variables, small

Q, V = normal(0, (3, 1, 7), (4, 8))
PLAIN = {"normalize": False}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("mutan", {"v_parts": 2}), ("mlb", {}), ("mcb", PLAIN), ("block", PLAIN), ("einsum", {}), ("concat", {})],
)
def test_a_bilinear_fusion_equals_its_tucker_form_and_without_activations_its_dense_tensor(kind, changes):
    fusion = small(kind, outputs=2, **changes)
    variables = random_variables(fusion, Q, V)
    linear = fusion.clone(activation="none", core_activation="none")

    @jax.jit
    def forms(variables):
        form = tucker_form(fusion, variables, 7, 8)
        return form(Q, V), form.dense(), fusion.apply(variables, Q, V), linear.apply(variables, Q, V)

    by_form, dense, expected, expected_linear = forms(variables)
    assert_close(by_form, expected)
    q, v = np.insert(Q[:, 0], 7, 1, axis=1), np.insert(V, 8, 1, axis=1)
    assert_close(np.einsum("bi,nj,ija->bna", q, v, dense), expected_linear)


def test_the_cores_of_mlb_and_mcb_are_those_of_figure_3():
    mlb, mcb = (tucker_form(f, random_variables(f, Q, V), 7, 8) for f in (small("mlb"), small("mcb", **PLAIN)))
    assert np.argwhere(mlb.core).tolist() == [[k] * 3 for k in range(6)]
    np.testing.assert_array_equal(abs(mcb.w_q[:-1]), np.eye(7))
    np.testing.assert_array_equal(np.sort(mcb.core[:-1, :-1]), np.broadcast_to([0, 0, 0, 0, 0, 1], (7, 8, 6)))


@pytest.mark.parametrize(
    ("fusion", "message"),
    [(small("mfb"), "normalize must be false"), (small("mfh", **PLAIN), "not bilinear"), (Mlb(size=900), "too large")],
)
def test_what_is_no_tensor_or_too_large_a_one_is_refused(fusion, message):
    with pytest.raises(UserError, match=message):
        tucker_form(fusion, random_variables(fusion, Q, V), 7, 8)


def test_truncation_loses_just_the_smallest_singular_values():
    core = np.einsum("qro,vro->qvo", *normal(0, (5, 3, 4), (6, 3, 4)))
    values = slice_spectra(core)
    assert (values > 1e-4).sum(axis=1).tolist() == [3] * 4
    for rank in (1, 2, 3):
        error = core_of_slices(*truncated_slices(core, rank)) - core
        assert_close((error**2).sum(axis=(0, 1)), (values[:, rank:] ** 2).sum(axis=1))
    with pytest.raises(UserError, match="between 1 and 5, not 6"):
        truncated_slices(core, 6)


@pytest.mark.parametrize(("kind", "changes"), [("mutan", {}), ("block", PLAIN), ("einsum", {})])
def test_a_rank_mask_picks_terms_of_the_sum_with_no_new_compilation(kind, changes):
    fusion, traces = small(kind, **changes), []
    variables = random_variables(fusion, Q, V)
    masked = jax.jit(lambda variables: traces.append(1) or fusion.apply(variables, Q, V))
    terms = np.stack([masked(with_rank_mask(variables, mask)) for mask in np.eye(fusion.ranks)], axis=-2)
    assert len(traces) == 1
    assert all(term.any() for term in np.moveaxis(terms, -2, 0))
    z, extras = fusion.apply(variables, Q, V, mutable="intermediates")
    assert_close(terms.sum(axis=-2), z)
    if kind == "mutan":
        assert_close(terms, extras["intermediates"]["rank_terms"][0])
