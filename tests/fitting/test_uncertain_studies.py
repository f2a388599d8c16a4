"""Simulated studies whose truth is known, and published analyses."""

import jax
import numpy as np
import pytest
from cases import relative_error
from scipy.special import expit
from sklearn.metrics import log_loss

import ulr_jax as ulr
from bench import uncertainty_figures as figures
from bench.latent import COEF, simulate

KEY = jax.random.key(0)


@pytest.mark.parametrize(("clusters", "bound"), [(False, 0.06), (True, 0.12)])
@pytest.mark.slow
def test_per_cell_errors_leave_little_coefficient_error(clusters, bound):
    studies = (simulate(seed, clusters=clusters) for seed in range(10))
    errors = [relative_error(ulr.fit(ulr.Gaussian(X, sd), y).coef, COEF) for X, sd, y in studies]
    assert np.mean(errors) <= bound


@pytest.mark.parametrize(
    ("name", "hiding"),
    [("normal", "rounded"), ("gamma, shape 1", "lower limit"), ("lognormal, σ 1", "rounded")],
)
@pytest.mark.slow
def test_limits_and_rounding_leave_little_bias(name, hiding):
    studies = (figures.hidden_column(seed, figures.POPULATIONS[name], hiding) for seed in range(3))
    bias = np.mean([ulr.fit(X, y).coef[0] / slope for X, y, slope in studies]) - 1
    assert abs(bias) < (0.05 if name == "normal" or hiding == "rounded" else 0.10)


@pytest.mark.slow
def test_a_model_of_intervals_predicts_from_exact_and_missing_readings():
    X, y, _ = figures.hidden_column(0, figures.POPULATIONS["lognormal, σ 1"], "lower limit")
    model = ulr.fit(X, y)
    logits = ulr.predict_logit(model, ulr.Gaussian([[0.1, 1], [5, 0], [np.nan, 0]], 0))
    expected = np.array([[0.1, 1], [5, 0]]) @ model.coef + model.intercept
    np.testing.assert_allclose(logits[:2], expected, atol=1e-4)
    typical = abs(X.parts[1].value[:, 0]) < 0.2
    assert expit(logits[2]) == pytest.approx(y[typical].mean(), abs=0.03)


@pytest.fixture(scope="module")
def study():
    """A true slope of 1.5, an exact column without effect correlated 0.7 with it, and noise."""
    rng = np.random.default_rng(0)
    truth, other = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 20_000).T
    return truth, other, rng.normal(size=20_000), rng.random(20_000) < expit(1.5 * truth)


def test_an_exact_column_does_not_take_a_noisy_ones_effect(study):
    truth, other, noise, y = study
    X = ulr.Gaussian(np.c_[truth + noise, other], [1, 0])
    assert ulr.fit(X, y, method="average").coef[1] == pytest.approx(0.61, abs=0.05)
    np.testing.assert_allclose(ulr.fit(X, y).coef, [1.5, 0], atol=0.15)


@pytest.mark.parametrize(("method", "slope"), [("simex", 0.94), ("calibration", 1.21)])
@pytest.mark.slow
def test_the_approximate_methods_go_part_of_the_way(study, method, slope):
    truth, _, noise, y = study
    model = ulr.fit(ulr.Gaussian((truth + noise)[:, None], 1), y, method=method)
    assert model.coef[0] == pytest.approx(slope, abs=0.06)


def test_berkson_errors_and_posterior_draws_are_not_shrunk(study):
    truth, _, noise, y = study
    mean, sd = (truth + noise)[:, None] / 2, 0.5**0.5
    berkson = ulr.fit(ulr.Gaussian(mean, sd, error="berkson"), y)
    draws = np.asarray(ulr.sample(KEY, mean, sd, 50))
    assert berkson.coef[0] == pytest.approx(1.5, abs=0.08)
    assert ulr.fit(ulr.Draws(draws, used_label=False), y).coef[0] == pytest.approx(
        float(berkson.coef[0]), rel=0.04
    )


@pytest.mark.slow
def test_softmax_recovers_its_coefficients_and_each_class_fits_against_the_rest(study):
    truth, other, noise, _ = (array[:6000] for array in study)
    coef = np.array([[1.2, 0], [0, 0.5], [-1.2, -0.5]])
    y = (np.c_[truth, other] @ coef.T + np.random.default_rng(1).gumbel(size=(6000, 3))).argmax(1)
    X = ulr.Gaussian(np.c_[truth + 0.7 * noise, other], [0.7, 0])
    model = ulr.fit(X, y, num_classes=3)
    assert relative_error(model.coef, coef) < 0.1
    np.testing.assert_allclose(
        ulr.predict_proba(model, X).mean(0), np.bincount(y) / 6000, atol=0.01
    )
    vote = ulr.fit(X, y, num_classes=3, multiclass="vote")
    np.testing.assert_allclose(vote.coef[2], ulr.fit(X, y == 2).coef, rtol=1e-3)


@pytest.mark.slow
def test_the_sweep_shows_that_uneven_noise_pays(study, one_normal):
    truth, other, _, y = (array[:600] for array in study)
    X, noise = np.c_[truth, other], {"samples": 1, "uneven": 6.0}
    options = {"w": [0.4], "folds": 3, "repeats": 2, "l1": 0.0, **noise}
    result = ulr.sweep(KEY, X, y, methods=("latent", "average"), **options)
    assert result.log_loss[0].mean() < result.log_loss[1].mean() - 0.02
    errors = ulr.sweep_features(KEY, X, "latent", 0.4, **noise)
    np.testing.assert_array_equal(errors.value, ulr.sweep_features(KEY, X, "average", 0.4, **noise))
    assert np.std((errors.value - X) / errors.sd) == pytest.approx(1, abs=0.06)


@pytest.mark.slow
def test_framingham(data_folder):
    X, y = figures.framingham(data_folder / "uncertain")
    plain = ulr.fit(X, y, method="average")
    published = [1.707, 0.008, 0.055, 0.592, -14.951]
    np.testing.assert_allclose(np.append(plain.coef, plain.intercept), published, atol=1e-3)
    assert ulr.fit(X, y).coef[0] == pytest.approx(1.95, abs=0.1)


@pytest.mark.slow
def test_quasars(data_folder):
    X, y, train, test = figures.quasars(data_folder / "uncertain")
    probabilities = ulr.predict_proba(ulr.fit(X[train], y[train]), X[test])
    assert log_loss(y[test], np.asarray(probabilities)) <= 0.13
