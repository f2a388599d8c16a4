"""Edited models, warm starts, and the advice for a fit without an optimum."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ulr_jax as ulr
from tests.cases import simulate

X, Y = simulate()
STAMPS = X + np.array([2.0**30, 0, 0, 0, 0])


@pytest.mark.parametrize("classes", [None, 3])
def test_the_logit_is_linear_in_whatever_was_edited(classes):
    x, y = simulate(classes=classes)
    model = ulr.fit(x, y, num_classes=classes, l2=0.01)
    coef, intercept = np.asarray(model.coef) + 0.3, np.asarray(model.intercept) - 2
    for edit in ({"coef": coef}, {"intercept": intercept}, {"coef": coef, "intercept": intercept}):
        edited = dataclasses.replace(model, **edit)
        expected = x @ np.asarray(edited.coef).T + np.asarray(edited.intercept)
        assert_allclose(ulr.predict_logit(edited, x), expected, atol=2e-5)
        assert_allclose(ulr.predict_logit(edited, sparse.csr_array(x)), expected, atol=2e-5)
        assert_allclose(jax.jit(ulr.predict_logit)(edited, x), expected, atol=2e-5)


def test_gradients_reach_the_coefficients_and_the_intercept():
    model = ulr.fit(X, Y)

    def total(coef, intercept):
        return ulr.predict_logit(
            dataclasses.replace(model, coef=coef, intercept=intercept), X
        ).sum()

    by_coef, by_intercept = jax.jit(jax.grad(total, (0, 1)))(model.coef, model.intercept)
    assert_allclose(by_coef, X.sum(axis=0), rtol=1e-4)
    assert_allclose(by_intercept, len(X), rtol=1e-6)


def test_edits_keep_the_digits_of_large_offsets():
    model = jax.tree.map(np.asarray, ulr.fit(STAMPS, Y))
    logits = np.asarray(ulr.predict_logit(ulr.fit(X, Y), X))
    assert_allclose(ulr.predict_logit(model, STAMPS), logits, atol=1e-3)
    nudged = dataclasses.replace(model, coef=model.coef + np.float32([0, 0.5, 0, 0, 0]))
    assert_allclose(ulr.predict_logit(nudged, STAMPS), logits + 0.5 * X[:, 1], atol=1e-3)
    for intercept in (0.3, np.float32(0.3)):
        flat = dataclasses.replace(model, coef=np.zeros(5), intercept=intercept)
        assert_allclose(ulr.predict_logit(flat, STAMPS), 0.3, rtol=1e-6)


def test_an_edit_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"coef must keep its shape \(5,\)"):
        ulr.predict(dataclasses.replace(ulr.fit(X, Y), coef=np.zeros(4)), X)


@pytest.mark.parametrize(
    "options", [{}, {"l1": 0.01}, {"num_classes": 3, "multiclass": "vote", "l2": 0.01}]
)
@pytest.mark.slow
def test_a_start_saves_steps_and_leaves_the_optimum(options):
    x, y = simulate(classes=options.get("num_classes"))
    cold = ulr.fit(x, y, **options)
    warm = ulr.fit(x, y, start=ulr.fit(x[:-1], y[:-1], **options), **options)
    assert warm.steps.sum() < cold.steps.sum()
    assert_allclose(warm.coef, cold.coef, atol=3e-4)
    for coef in (1e4 * cold.coef, np.nan * cold.coef):
        wild = ulr.fit(x, y, start=dataclasses.replace(cold, coef=coef), **options)
        assert_allclose(wild.coef, cold.coef, atol=3e-4)


def test_a_start_does_not_choose_among_collinear_optima():
    twice = X[:, [0, 0, 1, 2, 3]]
    assert_allclose(ulr.fit(twice, Y, start=ulr.fit(X, Y)).coef, ulr.fit(twice, Y).coef, atol=1e-4)


def test_a_start_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"start has coefficients of shape \(5,\)"):
        ulr.fit(X[:, :4], Y, start=ulr.fit(X, Y))
    with pytest.raises(ValueError, match="start must be a Model"):
        ulr.fit(X, Y, start=np.zeros(5))


@pytest.mark.slow
def test_a_class_missing_from_a_fold_is_named_and_the_remedy_works():
    y = np.append(2, Y[1:])
    with pytest.warns(ulr.ConvergenceWarning, match="1 of 3 fits had no training rows of class 2"):
        ulr.cross_validate(jax.random.key(0), X, y, folds=3, num_classes=3, l2=0.1)
    merged = ulr.cross_validate(jax.random.key(0), X, np.minimum(y, 1), folds=3, l2=0.1)
    assert not merged.status.any()


def test_a_fit_with_errors_that_runs_off_is_not_sent_to_firth():
    noisy, y = ulr.Gaussian(X, 0.1), X[:, 0] > np.median(X[:, 0])
    with pytest.warns(ulr.ConvergenceWarning, match=r"or add l2 \(SEPARATED\)"):
        ulr.fit(noisy, y)
    assert ulr.fit(noisy, y, l2=0.01).converged
