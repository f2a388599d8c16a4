"""Sampling weights and strata, in the summary and the bootstrap."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ulr_jax as ulr
from tests.cases import simulate
from ulr_jax.inference.resampling import survey_resampler
from ulr_jax.inference.units import Units

X, Y = simulate(rows=80, columns=2)
WEIGHTS = np.random.default_rng(0).uniform(2000, 9000, 80)
STRATA = np.repeat(["north", "south", "east", "west"], 20)
# As in surveys' files, the units are numbered afresh in each stratum.
GROUPS = np.arange(80) % np.repeat([2, 3, 4, 5], 20)


def summarise(weights=WEIGHTS, **options):
    return ulr.summary(ulr.fit(X, Y, weights=weights), X, Y, weights=weights, **options)


def linearised(weights, groups, strata):
    """Binder's variance, from statsmodels' scores and Hessian."""
    model = sm.GLM(Y, np.c_[X, np.ones(80)], sm.families.Binomial(), freq_weights=weights)
    params = model.fit().params
    totals = pd.DataFrame(model.score_obs(params)).groupby([strata, groups]).sum()
    meat = sum(len(part) * part.cov().to_numpy() for _, part in totals.groupby(level=0))
    bread = np.linalg.inv(model.hessian(params))
    return bread @ meat @ bread


@pytest.mark.parametrize(
    "design", [{}, {"groups": GROUPS}, {"strata": STRATA}, {"groups": GROUPS, "strata": STRATA}]
)
def test_errors_are_the_linearised_ones(design):
    expected = linearised(
        WEIGHTS, design.get("groups", np.arange(80)), design.get("strata", np.zeros(80))
    )
    assert_allclose(summarise(**design).covariance, expected, rtol=2e-3)


def test_the_weights_scale_does_not_matter_and_whole_ones_can_be_declared():
    result = summarise()
    assert "80 observations, sampling-weight errors" in str(result)
    assert_allclose(summarise(WEIGHTS / WEIGHTS.sum()).se, result.se, rtol=1e-3)
    assert_allclose(summarise(WEIGHTS.round(), sampling_weights=True).se, result.se, rtol=1e-3)
    counts = summarise(sampling_weights=False)
    assert counts.kind == "model-based"
    assert_allclose(summarise(WEIGHTS.round()).se, counts.se, rtol=1e-3)
    assert (counts.se < result.se / 50).all()


def test_traced_weights_get_the_same_errors():
    both = np.stack([WEIGHTS, WEIGHTS.round()])
    traced = jax.jit(jax.vmap(lambda weights: summarise(weights).se))(both)
    assert_allclose(traced, [summarise(weights).se for weights in both], rtol=1e-3)


def test_draws_have_the_variance_that_the_summary_assumes():
    groups = np.array([0, 0, 1, 2, 3, 4, 5, 5])
    strata = np.array([1, 1, 1, 0, 0, 0, 0, 0])
    weights = np.array([1.5, 2, 3, 1, 0, 2.5, 1, 4], np.float32)
    seeds = jax.random.bits(jax.random.key(0), (40_000, 2), "uint32")
    drawn = jax.jit(lambda: jax.vmap(survey_resampler(weights, groups, strata, 8))(seeds))()
    expected = jax.jit(jax.vmap(Units(weights, groups, strata).vary))(np.eye(8, dtype=np.float32))
    assert_allclose(np.mean(drawn, axis=0), weights, rtol=0.02)
    assert_allclose(np.cov(np.asarray(drawn).T), expected, rtol=0.03, atol=0.15)


@pytest.mark.parametrize("design", [{}, {"strata": STRATA}])
@pytest.mark.slow
def test_the_bootstrap_draws_whole_rows(design):
    boot = ulr.bootstrap(jax.random.key(0), X, Y, weights=WEIGHTS, draws=400, **design)
    # With 80 rows, refits vary somewhat more than their linear approximation.
    assert_allclose(boot.se / summarise(**design).se, 1.1, atol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robust": False}, "sampling_weights=False for counts"),
        ({"sampling_weights": WEIGHTS}, "go in weights="),
        ({"strata": STRATA, "sampling_weights": False}, "not to counts"),
        ({"strata": STRATA[1:]}, r"strata must have shape \(80,\)"),
        ({"strata": STRATA, "groups": GROUPS * (STRATA != "east")}, "east holds only one group"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        summarise(**options)
