"""`fit` and prediction against scikit-learn, statsmodels and SciPy."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import statsmodels.api as sm
from cases import relative_error, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import ulr_jax as ulr
from ulr_jax.datasets import PAPER_SETS, paper_set

X, Y = simulate()
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(Y)).astype(float)


def reference(x, y, l2, weights=None, **options):
    total = len(y) if weights is None else weights.sum()
    model = LogisticRegression(C=1 / (total * l2), solver="newton-cholesky", tol=1e-12, **options)
    return model.fit(x, y, sample_weight=weights)


@pytest.mark.parametrize("name", PAPER_SETS)
@pytest.mark.parametrize(("wide", "tolerance"), [(False, 1e-3), (True, 1e-6)])
def test_raw_paper_sets(data_folder, name, wide, tolerance):
    x, y = paper_set(name, data_folder)
    with jax.enable_x64(wide):
        assert (
            relative_error(ulr.fit(x, y, l2=1e-3).coef, reference(x, y, 1e-3).coef_[0]) < tolerance
        )
        if name in ("wdbc", "ionosphere"):
            with pytest.warns(ulr.ConvergenceWarning):
                assert ulr.fit(x, y).status is ulr.Status.SEPARATED
        else:
            expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12).params.to_numpy()
            model = ulr.fit(x, y)
            assert relative_error(np.append(model.intercept, model.coef), expected) < tolerance


def test_standardize_uses_the_weighted_sd():
    mean = np.average(X, axis=0, weights=WEIGHTS)
    sd = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=WEIGHTS))
    model = ulr.fit(X, Y, l2=0.1, weights=WEIGHTS, standardize=True)
    assert relative_error(model.coef, reference(X / sd, Y, 0.1, WEIGHTS).coef_[0] / sd) < 1e-4


@pytest.mark.parametrize("solver", ["proximal-newton", "interior-point"])
def test_elastic_net(solver):
    model = ulr.fit(X, Y, l1=0.15, l2=0.05, solver=solver)
    expected = LogisticRegression(
        C=1 / (len(Y) * 0.2), l1_ratio=0.75, solver="saga", tol=1e-10, max_iter=100_000
    ).fit(X, Y)
    assert relative_error(model.coef, expected.coef_[0]) < 1e-4
    assert_array_equal(model.coef == 0, expected.coef_[0] == 0)
    assert (model.coef == 0).any()


@pytest.mark.parametrize("class_weight", [[1.0, 4.0], "balanced"])
def test_class_weights(class_weight):
    pair = len(Y) / np.bincount(Y) if class_weight == "balanced" else np.array(class_weight)
    model = ulr.fit(X, Y, l2=0.05, class_weight=class_weight)
    assert relative_error(model.coef, reference(X, Y, 0.05, pair[Y]).coef_[0]) < 1e-4


def test_offset():
    offset = np.random.default_rng(2).normal(size=len(Y))
    expected = sm.Logit(Y, sm.add_constant(X), offset=offset).fit(disp=0)
    model = ulr.fit(X, Y, offset=offset)
    assert_allclose(ulr.predict_proba(model, X, offset=offset), expected.predict(), atol=1e-4)
    with pytest.raises(ValueError, match="offset"):
        ulr.predict(model, X)


def test_penalty_factors():
    factor = np.array([1.0, 4.0, 1e-12, np.inf, 0.25])
    kept = np.isfinite(factor)
    rescaled = reference(X[:, kept] / np.sqrt(factor[kept]), Y, 0.1).coef_[0]
    model = ulr.fit(X, Y, l2=0.1, penalty_factor=np.where(factor < 1e-9, 0, factor))
    assert model.coef[3] == 0
    assert relative_error(model.coef[kept], rescaled / np.sqrt(factor[kept])) < 1e-4


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "nonlinear-cg", "row-space"])
def test_without_an_intercept(solver):
    model = ulr.fit(X + 3, Y, l2=0.01, intercept=False, solver=solver)
    assert model.intercept == 0
    assert (
        relative_error(model.coef, reference(X + 3, Y, 0.01, fit_intercept=False).coef_[0]) < 1e-3
    )


@pytest.mark.parametrize("solver", ["newton", "newton-cg"])
def test_autodiff_curvature(solver):
    model = ulr.fit(X, Y, l2=0.01, curvature="autodiff", solver=solver)
    assert relative_error(model.coef, reference(X, Y, 0.01).coef_[0]) < 1e-4


def test_firth_against_its_definition():
    x, y = simulate(3, rows=25, columns=3)
    design = sm.add_constant(x)

    def penalised(params):
        logits = design @ params
        information = design.T * (expit(logits) * expit(-logits)) @ design
        return np.sum(np.logaddexp(0, logits) - y * logits) - np.linalg.slogdet(information)[1] / 2

    expected = scipy.optimize.minimize(penalised, np.zeros(4), tol=1e-10).x
    model = ulr.fit(x, y, firth=True)
    assert relative_error(np.append(model.intercept, model.coef), expected) < 1e-3


@pytest.mark.parametrize("kind", ["ordinary", "sorted", "rare class", "rare column", "separated"])
def test_tall_data_started_from_a_sample(kind):
    x, y = simulate(4, rows=40_000, columns=3)
    rng = np.random.default_rng(4)
    if kind == "sorted":
        x, y = x[np.argsort(y)], np.sort(y)
    elif kind == "rare class":
        y = (rng.random(len(y)) < 3e-4 * y).astype(int)
    elif kind != "ordinary":
        x[:, 2] = 0
        x[[5, 7, 11], 2], y[[5, 7, 11]] = 1, [1, 1, kind == "separated"]
    if kind == "separated":
        with pytest.warns(ulr.ConvergenceWarning):
            assert ulr.fit(x, y).status is ulr.Status.SEPARATED
    else:
        assert relative_error(ulr.fit(x, y).coef, reference(x, y, 1e-20).coef_[0]) < 1e-3


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "nonlinear-cg", "row-space", "lbfgs"])
def test_softmax(solver):
    x, y = simulate(classes=4)
    model, expected = ulr.fit(x, y, l2=0.01, num_classes=4, solver=solver), reference(x, y, 0.01)
    assert relative_error(model.coef, expected.coef_) < 1e-3
    assert_allclose(ulr.predict_proba(model, x), expected.predict_proba(x), atol=5e-4)
    assert_array_equal(ulr.predict(model, x), expected.predict(x))


def test_one_against_the_rest_and_multilabel():
    x, y = simulate(classes=4)
    logits = np.stack([reference(x, y == k, 0.01).decision_function(x) for k in range(4)], axis=1)
    vote, normalized = (
        ulr.fit(x, y, l2=0.01, num_classes=4, multiclass=kind) for kind in ("vote", "normalized")
    )
    shares = expit(logits) / expit(logits).sum(axis=1, keepdims=True)
    assert_allclose(ulr.predict_proba(vote, x), shares, atol=1e-4)
    assert_allclose(ulr.predict_proba(normalized, x), softmax(logits, axis=1), atol=1e-4)
    multilabel = ulr.fit(x, np.eye(4)[y], l2=0.01)
    assert_allclose(ulr.predict_proba(multilabel, x), expit(logits), atol=1e-4)
    assert_array_equal(ulr.predict(multilabel, x), logits > 0)


def test_classes_choose_the_positive_label():
    model = ulr.fit(X, 5 + Y, classes=(6, 5))
    assert_allclose(model.coef, -ulr.fit(X, Y).coef, rtol=1e-4)
    assert_array_equal(ulr.predict(model, X), 5 + ulr.predict(ulr.fit(X, Y), X))


def test_a_logit_of_zero_is_negative():
    model = ulr.fit(np.zeros((4, 1)), [3, 8, 3, 8])
    assert ulr.predict(model, np.zeros((1, 1))).tolist() == [3]


def test_inside_jit_with_traced_labels():
    predicted = jax.jit(lambda x, y: ulr.predict(ulr.fit(x, y, l2=0.1), x))(X, 2 * Y - 1)
    assert_array_equal(predicted, reference(X, 2 * Y - 1, 0.1).predict(X))


def test_float64_dates_stay_exact_beside_a_traced_penalty():
    dates = X[:, :1] / 10 + 2460000
    logits = jax.jit(lambda l2: ulr.predict_logit(ulr.fit(dates, Y, l2=l2), dates))(1e-4)
    assert_allclose(
        logits, reference(X[:, :1] / 10, Y, 1e-4).decision_function(X[:, :1] / 10), atol=1e-4
    )


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "<b>", "c", "d", "e"])
    model = ulr.fit(frame, Y)
    shuffled = frame[frame.columns[::-1]].assign(extra="text")
    assert_array_equal(ulr.predict_proba(model, shuffled), ulr.predict_proba(model, X))
    assert "&lt;b&gt;" in model._repr_html_()
    with pytest.raises(ValueError, match=r"lacks.*'c'"):
        ulr.predict(model, frame.drop(columns="c"))


def spoiled(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": spoiled(X, (7, 2), np.nan)}, "nan at row 7, column 2"),
        ({"X": jnp.asarray(spoiled(X, (9, 0), np.inf))}, "inf at row 9, column 0"),
        ({"X": spoiled(X, (7, 2), 1e300)}, "too wide a range"),
        ({"X": X[:, 0]}, r"shape \(rows, features\)"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X.astype(str)}, "real numbers"),
        ({"y": Y[1:]}, r"shape \(200,\)"),
        ({"y": spoiled(Y, 4, np.nan)}, "nan at row 4"),
        ({"y": spoiled(Y, 4, 2)}, "3 distinct values.*num_classes"),
        ({"y": np.ones(200)}, "one class"),
        ({"y": np.full(200, -1)}, "one class"),
        ({"y": np.array(["a", "b"])[Y]}, "text labels"),
        ({"classes": (0, 2)}, "one of classes"),
        ({"y": spoiled(Y, 5, 2), "num_classes": 2}, "row 5.*from 0 to 1"),
        ({"weights": spoiled(WEIGHTS, 3, -1)}, "-1.0 at row 3"),
        ({"weights": 0 * WEIGHTS}, "all zero"),
        ({"weights": 1.0 * Y}, "one class"),
        ({"l2": -1}, "l2 holds -1"),
        ({"l2": np.nan}, "l2 holds nan"),
        ({"l2": [1, 2]}, r"l2 must have shape \(\)"),
        ({"l1": 0.1, "solver": "newton"}, "needs l1=0"),
        ({"solver": "sag"}, "solver must be one of"),
        ({"method": "average"}, "uncertain"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        ulr.fit(**({"X": X, "y": Y} | arguments))


def test_bad_input_to_predict():
    model = ulr.fit(X, Y)
    with pytest.raises(ValueError, match="4 features, but the model was fitted to 5"):
        ulr.predict(model, X[:, :4])
    with pytest.raises(ValueError, match="row 7, column 2"):
        ulr.predict(model, spoiled(X, (7, 2), np.nan))


def test_a_job_too_large_is_refused_at_once():
    endless = np.broadcast_to(np.float32(1), (10**6, 10**7))
    with pytest.raises(MemoryError, match=r"at least 40,000\.\d GB.*fit_blocks"):
        ulr.fit(endless, np.zeros(10**6))
    with pytest.raises(MemoryError, match="fewer repeats"):
        ulr.sweep(jax.random.key(0), X, Y, repeats=10**10)


def test_newton_minimises_any_function():
    def rosenbrock(point, a):
        return (a - point["x"]) ** 2 + 100 * (point["y"] - point["x"] ** 2) ** 2

    def solve(a):
        return ulr.newton(rosenbrock, {"x": -1.2, "y": 1.0}, a)

    assert solve(1.5).status == ulr.Status.CONVERGED
    assert_allclose([solve(1.5).params["x"], solve(1.5).params["y"]], [1.5, 2.25], rtol=1e-4)
    assert_allclose(jax.grad(lambda a: solve(a).params["y"])(1.5), 3.0, rtol=1e-3)


def test_the_core_loads_no_edge_library_and_changes_no_setting():
    script = """
import sys, ulr_jax as ulr
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
ulr.predict(ulr.fit([[0], [0], [1], [1]], [0, 1, 0, 1]), [[1]])
assert before == dict(jax.config.values)
assert not {"pandas", "sklearn", "matplotlib", "rich", "scipy.sparse"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
