"""Small inputs whose right result is known, through every solver and kind of storage."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from cases import LN3, table
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr
from ulr_jax import Status

X, Y = table()
SLOPE = 2 * LN3
SOLVERS = ["newton", "newton-cg", "nonlinear-cg", "proximal-newton", "interior-point", "lbfgs"]


def as_table(x, labels, counts):
    """Weighted rows, padded with weight 0 to one shape so that they share a compiled program."""
    index = np.pad(np.arange(len(labels)), (0, 80 - len(labels)))
    weights = np.pad(np.asarray(counts, float), (0, 80 - len(labels)))
    return np.reshape(x, (-1, 1)).astype(float)[index], np.asarray(labels)[index], weights


@pytest.fixture(
    params=[(solver, np.asarray) for solver in SOLVERS]
    + [("newton", sp.csr_array), ("newton-cg", sp.csr_array)],
    ids=lambda param: f"{param[0]}-{param[1].__name__}",
)
def fit(request):
    solver, storage = request.param

    def fit(x, y, weights=None, **options):
        weights = np.ones(len(y)) if weights is None else weights
        return ulr.fit(storage(x), y, weights=weights, solver=solver, **options)

    fit.storage = storage
    return fit


@pytest.mark.parametrize(
    ("shift", "unit"), [(0, 1), (2000, 1), (0, 1e-6), (0, 1e8), (0, 1e-27), (2460000, 0.1)]
)
def test_units_and_offsets_do_not_matter(fit, shift, unit):
    x = X * unit + shift
    model = fit(x, Y)
    assert model.status is Status.CONVERGED
    assert_allclose(model.coef, [SLOPE / unit], rtol=1e-4)
    assert_allclose(model.intercept, -LN3 - SLOPE * shift / unit, rtol=1e-4)
    assert_allclose(ulr.predict_proba(model, fit.storage(x))[::79], [0.25, 0.75], atol=1e-5)


def test_rare_events(fit):
    model = fit(*as_table([0, 0, 1, 1], [1, 0, 1, 0], [10, 1e6, 20, 1e6]))
    assert_allclose(model.coef, [np.log(2)], rtol=1e-3)


def test_complete_separation(fit):
    x, y, weights = as_table([-2, -1, 1, 2], [0, 0, 1, 1], [1, 1, 1, 1])
    with pytest.warns(ulr.ConvergenceWarning, match="l2.*Firth"):
        model = fit(x, y, weights)
    assert model.status is Status.SEPARATED
    assert np.isfinite(model.coef).all()
    assert_array_equal(ulr.predict(model, x), y)


def test_quasi_complete_separation(fit):
    with pytest.warns(ulr.ConvergenceWarning):
        assert fit(*as_table([0, 0, 1], [0, 1, 1], [5, 5, 5])).status is Status.SEPARATED


@pytest.mark.parametrize("wild", [1e4, 1e6, 1e9])
def test_a_wild_row_on_the_right_side_is_not_separation(fit, wild):
    model = fit(*as_table([0, 0, 1, 1, wild], [1, 0, 1, 0, 1], [10, 30, 30, 10, 1]))
    assert_allclose(model.coef, [SLOPE], rtol=1e-3)


def test_duplicate_and_constant_columns(fit):
    twice = fit(np.c_[X, X], Y)
    assert_allclose(twice.coef.sum(), SLOPE, rtol=1e-4)
    assert_allclose(ulr.predict_proba(twice, np.c_[X, X])[::79], [0.25, 0.75], atol=1e-5)
    sevens = fit(np.c_[X, np.full(80, 7.0)], Y)
    assert sevens.coef[1] == 0
    assert_allclose([sevens.coef[0], sevens.intercept], [SLOPE, -LN3], rtol=1e-4)


def test_a_huge_penalty_leaves_the_intercept(fit):
    x, y, weights = as_table(
        np.random.default_rng(0).normal(size=20), np.arange(20) % 2, [1, 9] * 10
    )
    assert_allclose(fit(x, y, weights, l2=1e12).intercept, SLOPE, rtol=1e-4)


def test_max_steps(fit):
    with pytest.warns(ulr.ConvergenceWarning, match="max_steps"):
        assert fit(X, Y, max_steps=1).status is Status.MAX_STEPS


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (1, 2), (2, 4), (False, True), (0.1, 2.3)])
def test_labels(fit, labels):
    y = np.array(labels)[Y]
    model = fit(X[::-1], y[::-1])
    assert_allclose(model.coef, [SLOPE], rtol=1e-4)
    predicted = ulr.predict(model, X)
    assert predicted.dtype == y.dtype
    assert_array_equal(predicted, np.array(labels)[X[:, 0].astype(int)])


def test_probability_labels(fit):
    assert_allclose(fit(*as_table([0, 1], [0.25, 0.75], [1, 1])).coef, [SLOPE], rtol=1e-4)


@pytest.mark.parametrize(
    "penalty", [{}, {"l2": 0.1}, {"l1": 0.05}, {"l1": 0.05, "l2": 0.1, "standardize": True}]
)
def test_weights_are_repeated_rows(penalty):
    x, y, weights = as_table([0, 0, 1, 1, 1e6], [1, 0, 1, 0, 0], [10, 30, 30, 10, 0])
    weighted = ulr.fit(x, y, weights=weights, **penalty)
    plain = ulr.fit(X, Y, weights=np.ones(80), **penalty)
    assert_allclose([*weighted.coef, weighted.intercept], [*plain.coef, plain.intercept], rtol=1e-4)


@pytest.mark.parametrize("solver", ["proximal-newton", "interior-point"])
@pytest.mark.slow
def test_lasso_values_and_derivatives(solver):
    def slope(l1):
        return ulr.fit(X, Y, l1=l1, weights=np.ones(80), solver=solver).coef[0]

    assert slope(0.126) == 0
    assert_allclose([slope(0.124), slope(0.05)], [0.0160, 1.2381], atol=1e-4)
    for derivative in (jax.jacfwd(slope), jax.grad(slope)):
        assert_allclose(derivative(0.05), -17.58, atol=0.01)
        assert derivative(0.2) == 0


@pytest.mark.parametrize("solver", ["proximal-newton", "interior-point"])
def test_l1_logreg_manual(x64, solver):
    x = np.array([[3, 0, 1, -2], [0, 0, 2, 5], [7, 1, -4, 0]])
    sd = x.std(axis=0, ddof=1)
    model = ulr.fit(x / sd, [1, -1, 1], l1=0.01, solver=solver)
    assert_allclose(model.coef / sd, [0.404350, 0, 0, -1.103257], atol=1e-5)
    assert_allclose(model.intercept, 1.568009, atol=1e-5)
    assert np.count_nonzero(model.coef) == 2


def test_the_path_starts_where_the_first_coefficient_enters():
    models = ulr.path(*table((4, 12)), count=4)
    assert_allclose(models.l1[0], 0.05, rtol=1e-4)
    assert models.coef[0, 0] == 0 < models.coef[1, 0]


def test_extreme_and_zero_logits():
    slope, curvature = jax.grad(ulr.logistic_loss), jax.grad(jax.grad(ulr.logistic_loss))
    assert (ulr.logistic_loss(-800.0, 1.0), slope(-800.0, 1.0)) == (800, -1)
    assert (slope(0.0, 1.0), curvature(0.0, 1.0)) == (-0.5, 0.25)
    assert_allclose(curvature(-20.0, 1.0), np.exp(-20), rtol=1e-5)
    assert ulr.softmax_loss(jnp.array([-800.0, 0.0]), 0) == 800


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow
def test_bad_members_do_not_spoil_a_batch(solver):
    xs = np.stack([X, Y[:, None], np.where(np.arange(80)[:, None] == 3, np.nan, X), X, X])
    ys = np.stack([Y, Y, Y, np.ones(80), np.arange(80) % 3])
    models = jax.vmap(lambda x, y: ulr.fit(x, y, solver=solver))(xs, ys)
    assert (
        models.status.tolist() == [Status.CONVERGED, Status.SEPARATED] + [Status.INVALID_INPUT] * 3
    )
    assert_allclose(models[0].coef, [SLOPE], rtol=1e-4)
    assert np.isnan(models.coef[2]).all()


def test_one_compilation_serves_all_numbers(caplog):
    def run(call):
        key = jax.random.key(call)
        ulr.fit(X + call, Y, l2=0.1 * call, tol=1e-4 * (1 + call), max_steps=50 + call)
        ulr.cross_validate(key, X, Y, l2=0.1 + call, folds=2)

    run(0)
    live = len(jax.live_arrays())
    with jax.log_compiles():
        for call in range(1, 50):
            run(call)
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]
    assert len(jax.live_arrays()) <= live


def test_firth():
    x, y, weights = as_table([0, 0, 1], [0, 1, 1], [5, 5, 5])
    assert_allclose(ulr.fit(x, y, weights=weights, firth=True).coef, [np.log(11)], rtol=1e-3)
    twice = ulr.fit(np.c_[x, x], y, weights=weights, firth=True)
    assert_allclose(twice.coef.sum(), np.log(11), rtol=1e-3)


def test_imperfect_labels():
    def fit(rate):
        return ulr.fit(X, Y, sensitivity=rate, specificity=rate)

    assert_allclose(fit(0.9).coef, [2.9327], atol=2e-4)
    assert_allclose(fit(1.0).coef, [SLOPE], atol=2e-4)
    # A test this poor could not give rates of 0.25 and 0.75 at any finite slope.
    with pytest.warns(ulr.ConvergenceWarning):
        assert fit(0.7).status is Status.SEPARATED
    with pytest.raises(ValueError, match="sum to more than 1"):
        fit(0.4)


@pytest.mark.parametrize("multiclass", ["softmax", "vote"])
def test_class_shares(multiclass):
    y, x = np.repeat([0, 1, 2], [10, 30, 60]), np.ones((100, 1))
    model = ulr.fit(x, y, num_classes=3, multiclass=multiclass)
    assert_allclose(ulr.predict_proba(model, x[:1]), [[0.1, 0.3, 0.6]], atol=1e-5)


@pytest.mark.parametrize("multiclass", ["softmax", "vote", "normalized"])
@pytest.mark.slow
def test_a_class_of_one_row(multiclass):
    y = np.repeat([0, 1, 2], [20, 20, 1])
    x = np.random.default_rng(0).normal(size=(41, 2)) + y[:, None]
    with warnings.catch_warnings(record=True, action="always") as caught:
        cv = ulr.cross_validate(
            jax.random.key(0), x, y, num_classes=3, folds=5, l2=0.1, multiclass=multiclass
        )
    assert "1 of 5 fits" in str(caught[0].message)
    assert np.flatnonzero(cv.status[0]).tolist() == [cv.fold_ids[0, -1]]
    assert np.isfinite([cv.log_loss.mean(), cv.accuracy.mean(), cv.auc.mean()]).all()
