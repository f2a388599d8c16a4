"""Tiny logits, huge cells and large integers give what ordinary numbers give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from cases import objective, relative_error, simulate
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import ulr_jax as ulr
from ulr_jax.matrices.scaling import apply_scaling, choose_scaling
from ulr_jax.selection.metrics import score_folds

# SciPy's trust-region method calls something that NumPy deprecates.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:scipy")


def excess(X, y, model, l2=0.0):
    """How far above the optimum a model is, by SciPy's exact Newton method in float64."""
    unit = np.append(abs(X).max(axis=0), 1)
    design, ridge = np.c_[X, np.ones(len(y))] / unit, np.append(l2 / unit[:-1] ** 2, 0)

    def value(point):
        return objective(X, y, (point / unit)[:-1], point[-1], l2=l2)

    def gradient(point):
        return (expit(design @ point) - y) @ design / len(y) + ridge * point

    def hessian(point):
        weights = expit(design @ point) * expit(-design @ point) / len(y)
        return (design.T * weights) @ design + np.diag(ridge)

    start = np.append(model.coef, model.intercept).astype(float) * unit
    options = {"gtol": 1e-14, "initial_trust_radius": 1e3, "max_trust_radius": 1e9}
    best = minimize(value, start, jac=gradient, hess=hessian, method="trust-exact", options=options)
    return value(start) / best.fun - 1


@pytest.mark.parametrize("folds", [3, 40])
def test_scores_tie_only_if_they_are_equal(folds):
    rng = np.random.default_rng(0)
    y, ids = np.arange(1200) // folds % 2, np.arange(1200) % folds
    signal = rng.normal(size=1200) + y
    steps = np.round(4 * signal)
    cases = [1e-9 * signal, 1e-30 * signal, 1e6 * signal, 0.01 + 2.0**-30 * steps, 0 * signal]
    score = jax.jit(lambda z: score_folds(z, y.astype("f4"), jnp.ones(1200), ids, folds, "binary"))
    for logits in np.float32(cases):
        expected = [roc_auc_score(y[ids == k], logits[ids == k]) for k in range(folds)]
        np.testing.assert_allclose(score(logits).auc, expected, atol=1e-6)


def test_cross_validation_ranks_rows_in_tiny_units():
    X, y = simulate()
    y[:60] = 0  # The intercept is then far larger than the differences between logits.
    cv = ulr.cross_validate(jax.random.key(0), X * 1e-5, y, l2=1.0)
    expected = []
    for held in np.asarray(cv.fold_ids[0]) == np.arange(10)[:, None]:
        # Under so strong a ridge, the coefficients are proportional to these covariances.
        coef = (y[~held] - y[~held].mean()) @ X[~held]
        expected.append(roc_auc_score(y[held], X[held] @ coef))
    np.testing.assert_allclose(cv.auc[0], expected, atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "nonlinear-cg"])
def test_fits_with_huge_cells_converge(solver):
    for seed in range(30):
        X, y = simulate(seed)
        rng = np.random.default_rng(seed + 100)
        X *= np.where(rng.random(X.shape) < 0.02, 10 ** rng.uniform(3, 7, X.shape), 1)
        model = ulr.fit(X, y, l2=1e-3, solver=solver)
        assert model.status is ulr.Status.CONVERGED
        assert excess(X, y, model, 1e-3) < 1e-5


@pytest.mark.parametrize("form", [sp.csr_array, np.asarray])
def test_two_huge_entries_do_not_pass_for_separation(form):
    present = np.random.default_rng(0).random((2000, 5)).argsort(axis=0) < 80
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = present * rng.normal(size=present.shape)
        y = (rng.random(len(X)) < expit(X.sum(axis=1))).astype(int)
        X[np.flatnonzero(present[:, 0])[[0, -1]], 0] *= 1e6
        model = ulr.fit(form(X), y)
        assert model.status is ulr.Status.CONVERGED
        assert excess(X, y, model) < 1e-5


def test_a_full_sparse_column_is_not_centred_on_its_huge_entries():
    X, y = simulate()
    X[[0, -1], 0] = 1e9 * np.sign(ulr.fit(X, y).coef[0])
    y[[0, -1]] = 1
    assert relative_error(ulr.fit(sp.csr_array(X), y).coef, ulr.fit(X, y).coef) < 1e-3


@pytest.mark.parametrize(("dtype", "start"), [("int32", 2**30), ("int32", -(2**30)), ("u4", 2**31)])
def test_integers_on_a_device_are_centred_before_they_are_narrowed(dtype, start):
    offsets = np.round(20 * np.random.default_rng(0).normal(size=(200, 2))).astype(int)
    offsets[:, 1] = 3 * (np.arange(200) == 7)
    stamps = jnp.asarray((start + 77 + offsets).astype(dtype))
    scaling = choose_scaling(stamps, None)
    scaled = np.asarray(apply_scaling(stamps, scaling))
    np.testing.assert_array_equal(
        (scaled - scaled[0]) / np.asarray(scaling.scale), offsets - offsets[0]
    )
    assert 0.3 < scaled[:, 0].std() < 3 and 0.3 < scaled[7, 1] < 3


def test_time_stamps_fit_under_jit_as_they_do_in_numpy():
    X, y = simulate(columns=1)
    stamps = (2**30 + np.round(20 * X / X.std())).astype(np.int32)
    model, expected = jax.jit(ulr.fit)(stamps, y), ulr.fit(stamps, y)
    assert model.status == ulr.Status.CONVERGED
    np.testing.assert_allclose(model.coef, expected.coef, rtol=1e-4)
    logits = jax.jit(ulr.predict_logit)(model, stamps)
    np.testing.assert_allclose(logits, ulr.predict_logit(expected, stamps), atol=1e-4)
