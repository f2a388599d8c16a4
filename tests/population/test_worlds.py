"""The default correction in worlds that one normal does not describe; see also `bench.truth`."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import expit

import ulr_jax as ulr
from bench import truth, worlds

WORLDS = worlds.ONE_COLUMN | worlds.PROPORTIONAL | worlds.OWN | worlds.FURTHER


@pytest.mark.parametrize(
    "name",
    [
        "lognormal 1",
        "half zeros",
        "curved",
        "spread by group",
        "sd by value",
        "two laboratories",
        "sd by label",
        "missing by label",
        "30% normal",
        "30% lognormal",
        "counts",
        "low counts",
        "repeats by value",
        "sd by value and label",
        "laboratory by value and label",
        "three laboratories by value and label",
        "skewed, two laboratories",
        "30% with zeros",
        "repeats with 40% errors",
    ],
)
@pytest.mark.slow
def test_the_slope_is_that_of_the_true_values(name):
    (ratio, other, intercept), statuses = truth.bias(WORLDS[name], seeds=2)
    assert set(statuses) == {"CONVERGED"}
    assert ratio == pytest.approx(1, abs=0.06) and abs(other) < 0.06
    # Far from the data's centre, an intercept only repeats the slope's error.
    assert abs(intercept) < 0.06 or WORLDS[name]().truth[:, 0].min() >= 0


def test_one_normal_serves_normal_data():
    for seed in range(20):
        X, y, _ = worlds.normal_columns(seed, rows=500)
        population = ulr.fit(X, y).population
        assert not population.form.flexible and not population.basis.scale.bent.any()


@pytest.mark.parametrize("name", ["sentinel cells", "huge error bars"])
def test_useless_cells_count_as_missing(name):
    assert truth.disagreement(worlds.EDGES[name], worlds.EDGES["missing cells"], 1).value < 1e-3


@pytest.mark.slow
def test_a_far_end_is_no_end():
    assert (
        truth.disagreement(*map(worlds.EDGES.get, ["top to 99999", "top to infinity"]), 1).value
        < 1e-3
    )


def test_one_error_bar_does_not_decide_the_slope():
    X, y, _ = worlds.PROPORTIONAL["30% lognormal"]()
    sd = np.array(X.sd)
    sd[X.value[:, 0].argmax()] = 0
    moved = ulr.fit(ulr.Gaussian(X.value, sd), y)
    np.testing.assert_allclose(moved.coef, ulr.fit(X, y).coef, rtol=5e-3)


def test_nearly_collinear_columns_keep_their_difference():
    assert truth.bias(worlds.collinear, seeds=60).value[0] == pytest.approx(1, abs=0.06)


def test_too_many_noisy_columns_need_a_penalty():
    X, y, _ = worlds.many_columns(rows=150, columns=30)
    with pytest.warns(ulr.ConvergenceWarning, match="30 noisy columns.*add l2"):
        assert ulr.fit(X, y).status == ulr.Status.NOT_IDENTIFIED
    assert ulr.fit(X, y, l2=0.1).converged


@pytest.mark.slow
def test_few_repeats_widen_the_intervals():
    held = []
    for seed in range(60):
        X, y, _ = worlds.few_repeats(seed, twice=10)
        table = ulr.summary(ulr.fit(X, y, l2=1e-6), X, y, plain=False)
        held.append(table.low[0] <= 1 <= table.high[0])
    assert np.mean(held) >= 0.9


@pytest.mark.slow
def test_a_column_of_readings_limits_and_missing_cells():
    rng = np.random.default_rng(0)
    x = np.exp(0.6 * rng.normal(size=20_000))
    y = rng.random(len(x)) < expit(1.3 * x - 1.5)
    value = np.where(rng.random(len(x)) < 0.1, np.nan, x + 0.4 * rng.normal(size=len(x)))
    low = np.where(value < 0.6, -np.inf, np.minimum(value, 3))
    high = np.where(value > 3, np.inf, np.maximum(value, 0.6))
    model = ulr.fit(ulr.Interval(low[:, None], high[:, None], sd=0.4), y)
    assert model.converged and model.coef[0] == pytest.approx(1.3, rel=0.06)


@pytest.fixture(scope="module")
def skewed():
    """A study that needs a mixture, the labels and the bars; and its fit."""
    X, y, true = worlds.FURTHER["skewed, two laboratories"](rows=3000)
    model = ulr.fit(X, y)
    form = model.population.form
    assert form.components > 1 and form.joint and form.informative[0]
    return X, y, true, model


@pytest.mark.slow
def test_the_posterior_is_calibrated(skewed):
    X, _, true, model = skewed
    mean, sd = ulr.posterior(model, X)
    errors = (true - mean)[:, 0]
    assert abs(errors.mean()) < 0.03 and errors.std() == pytest.approx(
        np.mean(sd[:, 0] ** 2) ** 0.5, rel=0.06
    )
    np.testing.assert_allclose(mean[:, 1], true[:, 1], atol=1e-6)
    assert not sd[:, 1].any()


def test_the_log_likelihood_is_that_of_the_predictions_and_peaks_at_the_fit(skewed):
    X, y, _, model = skewed
    p = ulr.predict_proba(model, X)
    np.testing.assert_allclose(
        np.exp(ulr.log_likelihood(model, X, y)), np.where(y, p, 1 - p), atol=1e-6
    )

    def mean(coef, intercept):
        return ulr.log_likelihood(
            dataclasses.replace(model, coef=coef, intercept=intercept), X, y
        ).mean()

    slopes = jax.jit(jax.grad(mean, (0, 1)))
    assert abs(np.hstack(slopes(model.coef, model.intercept))).max() < 1e-4
    assert slopes(model.coef, model.intercept + 0.5)[1] < -0.05
    with pytest.raises(ValueError, match="one of the model's classes"):
        ulr.log_likelihood(model, X, y + 2)


def test_rows_without_weight_teach_nothing(skewed):
    X, y, *_ = skewed
    counted = np.arange(len(y)) % 5 > 0
    wild = ulr.Gaussian(np.where(counted[:, None], X.value, 1e6), X.sd)
    masked = ulr.fit(wild, np.where(counted, y, ~y), weights=counted)
    np.testing.assert_allclose(masked.coef, ulr.fit(X[counted], y[counted]).coef, rtol=2e-3)


def test_copies_of_the_rows_lead_to_the_same_mixture(skewed):
    X, y, _, model = skewed
    copied = ulr.fit(X, y, weights=np.full(len(y), 50))
    assert copied.population.form.components == model.population.form.components
    np.testing.assert_allclose(copied.coef, model.coef, rtol=5e-3)


def test_a_saved_mixture_predicts_the_same(skewed, tmp_path):
    X, *_, model = skewed
    ulr.save(tmp_path / "model.ulr", model)
    np.testing.assert_array_equal(
        ulr.predict_proba(ulr.load(tmp_path / "model.ulr"), X), ulr.predict_proba(model, X)
    )


@pytest.mark.slow
def test_the_same_mixture_under_jit(skewed):
    X, y, _, model = skewed
    traced = jax.jit(ulr.fit)(X, y)
    assert traced.population.form.components == model.population.form.components
    np.testing.assert_allclose(traced.coef, model.coef, rtol=2e-3)


@pytest.mark.slow
def test_standard_errors_allow_for_the_mixture():
    fits, errors = [], []
    for seed in range(60):
        X, y, _ = worlds.ONE_COLUMN["missing by label"](seed, rows=3000)
        table = ulr.summary(ulr.fit(X, y), X, y, plain=False)
        fits.append(table.coef[0])
        errors.append(table.se[0])
    assert np.mean(errors) == pytest.approx(np.std(fits), rel=0.25)
