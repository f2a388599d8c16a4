"""Profile intervals and likelihood-ratio tests, against SciPy's optimisers in float64."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, log_expit, log_softmax

import ulr_jax as ulr
from tests.cases import simulate
from ulr_jax import programs

X, Y = simulate(rows=80, columns=2)
STEEP = np.r_[np.linspace(-3, -0.2, 14), 0.12, np.linspace(0.2, 3, 14), -0.12][:, None]
STEEP_Y = np.arange(30) >= 15
EXPOSED, CASES = np.repeat([[0.0], [1]], 30, axis=0), np.arange(60) >= 55


def summarise(X, y, fit=None, **options):
    return ulr.summary(ulr.fit(X, y, **fit or {}), X, y, **options)


def deviance_of(X, y, firth=False):
    design = np.c_[X, np.ones(len(X))]

    def deviance(params):
        logits = design @ params
        information = design.T * (expit(logits) * expit(-logits)) @ design
        prior = np.linalg.slogdet(information)[1] if firth else 0
        return -2 * log_expit(np.where(y, logits, -logits)).sum() - prior

    return deviance


def rise(deviance, size, held, value=0.0):
    """The likelihood-ratio statistic for holding some parameters at a value."""
    free = np.setdiff1d(np.arange(size), held)

    def constrained(rest):
        params = np.full(size, float(value))
        params[free] = rest
        return deviance(params)

    best = optimize.minimize(deviance, np.zeros(size)).fun
    return optimize.minimize(constrained, np.zeros(len(free))).fun - best


def assert_profiled(rows, at, deviance, size, place, level=0.95, widening=1):
    """The ends are where the profile meets the critical value, and the test is its rise at 0."""
    assert rows.profiled[at]
    assert rows.low[at] < rows.coef[at] < rows.high[at]
    ends = [rise(deviance, size, [place], end[at]) for end in (rows.low, rows.high)]
    assert_allclose(ends, widening * stats.chi2.ppf(level, 1), rtol=2e-3)
    assert_allclose(
        rows.p_value[at], stats.chi2.sf(rise(deviance, size, [place]) / widening, 1), 5e-3
    )


def test_firth_gets_the_penalised_profile():
    result = summarise(EXPOSED, CASES, {"firth": True})
    assert_allclose([result.p_value[0], result.odds_low[0]], [0.021, 1.38], rtol=0.02)
    deviance = deviance_of(EXPOSED, CASES, firth=True)
    assert_profiled(result, 0, deviance, 2, 0)
    assert_profiled(result.intercept, (), deviance, 2, 1)
    wald = ulr.summary(result.model, EXPOSED, CASES, intervals="wald")
    assert_allclose(wald.p_value, 0.091, rtol=0.01)
    assert wald.notes[-1] == "Firth's estimates, with Wald intervals and p-values."


def test_a_likelihood_far_from_quadratic_is_profiled_and_marked():
    result = summarise(STEEP, STEEP_Y)
    assert_allclose(result.p_value, 2.4e-9, rtol=0.03)
    assert_profiled(result, 0, deviance_of(STEEP, STEEP_Y), 2, 0)
    assert result.to_frame().note[0] == "profile"
    assert_allclose(result.tests.p_value, result.p_value, rtol=1e-4)
    wald = ulr.summary(result.model, STEEP, STEEP_Y, intervals="wald")
    assert_allclose(wald.p_value, 0.11, rtol=0.05)
    assert "far from quadratic in x0" in str(wald)


def test_profiles_are_compiled_only_if_needed_and_run_as_one_batch():
    model = ulr.fit(X, Y)
    with programs.recorded() as calls:
        assert not ulr.summary(model, X, Y).profiled.any()
        assert "_search" not in [call.name for call in calls]
        result = ulr.summary(model, X, Y, intervals="profile", level=0.9)
        assert [call.name for call in calls].count("_search") == 1
    for at in range(2):
        assert_profiled(result, at, deviance_of(X, Y), 3, at, level=0.9)


def test_sandwich_errors_scale_the_profile():
    own, robust = (summarise(X, Y, intervals="profile", robust=flag) for flag in (False, True))
    assert_profiled(robust, 0, deviance_of(X, Y), 3, 0, widening=(robust.se[0] / own.se[0]) ** 2)


def test_a_sparse_category_gets_a_joint_likelihood_ratio():
    level = np.arange(60) % 3
    frame = pd.DataFrame({"site=b": level == 1, "site=c": level == 2}).astype(float)
    y = np.where(level == 0, False, np.arange(60) < np.where(level == 1, 15, 30))
    tests = summarise(frame, y, {"firth": True}).tests
    assert (tests.names, tests.df.tolist(), tests.profiled.tolist()) == (("site",), [2], [True])
    assert_allclose(tests.statistic, rise(deviance_of(frame, y, True), 3, [0, 1]), rtol=1e-3)


def test_softmax():
    features, y = simulate(rows=80, columns=2, classes=3)

    def deviance(params):
        logits = np.c_[features, np.ones(80)] @ np.r_[np.zeros(3), params].reshape(3, 3).T
        return -2 * log_softmax(logits, axis=1)[np.arange(80), y].sum()

    result = summarise(features, y, {"num_classes": 3}, intervals="profile", reference=0)
    assert_profiled(result, (2, 1), deviance, 6, 4)
    assert_allclose(result.tests.statistic[0], rise(deviance, 6, [0, 3]), rtol=1e-3)
    assert result.tests.df.tolist() == [2, 2]


def test_an_interval_that_the_labels_errors_leave_open():
    # Of the exposed 85% test positive, and a sensitivity of 0.9 allows that all are ill.
    y = np.r_[np.arange(30) < 12, np.arange(30) < 25]
    result = summarise(EXPOSED, y, {"sensitivity": 0.9})
    assert result.profiled[0] and 0 < result.low[0] < result.coef[0] and result.high[0] == np.inf


def test_traced_profiles_have_the_same_numbers_and_their_derivatives():
    def ends(x):
        result = summarise(x, STEEP_Y)
        return jax.numpy.array([result.low[0], result.high[0], result.p_value[0]])

    traced, slopes = jax.jit(lambda: jax.jvp(lambda c: ends(c * STEEP), (1.0,), (1.0,)))()
    assert_allclose(traced, ends(STEEP), rtol=2e-3)
    # A coefficient is inversely proportional to its feature's unit, and a p-value is free of it.
    assert_allclose(slopes / traced, [-1, -1, 0], atol=0.01)


def test_refusals():
    with pytest.raises(ValueError, match="intervals"):
        summarise(X, Y, intervals="exact")
    with pytest.raises(ValueError, match="no profile likelihood"):
        summarise(X, Y, {"l2": 0.1}, intervals="profile")
