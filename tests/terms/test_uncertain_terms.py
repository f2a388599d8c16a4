"""Terms of uncertain features: against brute force, and against the fit to the true values."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import ulr_jax as ulr
from bench import terms as worlds
from ulr_jax.fitting import correction, prepare

SD = np.array([0.7, 0.5, 0.0])
FORMULA = "a * b + I(a**2) + b:z + z"


def by_hand(a, b, z):
    return np.stack([a, b, a**2, z, a * b, b * z], axis=-1)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    truth = rng.multivariate_normal(np.zeros(3), 0.4 + 0.6 * np.eye(3), 1000)
    y = by_hand(*truth.T) @ [1, -0.5, 0.3, 0.3, 0.4, 0] + rng.logistic(size=1000) > 0.5
    X = ulr.Gaussian(truth + SD * rng.normal(size=truth.shape), SD, names=["a", "b", "z"])
    return X, y, ulr.fit(X, y, terms=FORMULA)


def posterior_grid(model, X):
    """Gauss and Hermite's nodes (m, n, 3) and weights. The covariance follows from the means."""
    mean = np.asarray(ulr.posterior(model, X).mean)
    probes = ulr.Gaussian(np.vstack([np.zeros(3), np.eye(3)]), SD, names=X.names)
    moved = np.asarray(ulr.posterior(model, probes).mean)
    root = np.linalg.cholesky((moved[1:3] - moved[0])[:, :2] * SD[:2, None] ** 2)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2) @ root.T
    weights = np.outer(weights, weights).ravel()
    return mean[:, None] + np.pad(grid, ((0, 0), (0, 1)))[None], weights / weights.sum()


def test_the_fit_maximises_the_integrated_likelihood(study):
    X, y, model = study
    points, weights = posterior_grid(model, X)
    terms = by_hand(*np.moveaxis(points, -1, 0))
    chances = expit(terms @ np.asarray(model.coef) + float(model.intercept))
    risk = chances @ weights
    np.testing.assert_allclose(ulr.predict_proba(model, X), risk, atol=3e-4)
    slopes = np.einsum("mn,mnp->mp", chances * (1 - chances) * weights, terms)
    scores = slopes * ((y - risk) / (risk * (1 - risk)))[:, None]
    assert (abs(scores.sum(axis=0)) < 0.02 * np.sqrt((scores**2).sum(axis=0))).all()


def test_powers_of_a_column_far_from_zero_fit_as_well(study):
    X, y, model = study
    far = ulr.Gaussian(X.value + np.array([300, 0, 0]), SD, names=X.names)
    moved = ulr.fit(far, y, terms=FORMULA)
    assert moved.steps < 3 * model.steps
    np.testing.assert_allclose(
        ulr.predict_proba(moved, far), ulr.predict_proba(model, X), atol=5e-3
    )


@pytest.mark.slow
def test_errors_agree_with_the_bootstrap_and_effects_with_brute_force(study):
    X, y, model = study
    table = ulr.summary(model, X, y, intervals="wald")
    draws = ulr.bootstrap(jax.random.key(0), X, y, terms=FORMULA, draws=100)
    np.testing.assert_allclose(table.se, draws.se, rtol=0.25)
    assert table.plain.names == table.names and table.measurement.names == X.names

    points, weights = posterior_grid(model, X)

    def risk(shift):
        terms = by_hand(*np.moveaxis(points + shift, -1, 0))
        return np.mean(expit(terms @ np.asarray(model.coef) + float(model.intercept)) @ weights)

    slopes = [(risk(1e-4 * unit) - risk(-1e-4 * unit)) / 2e-4 for unit in np.eye(3)]
    np.testing.assert_allclose(ulr.marginal_effects(table, X).effect, slopes, atol=3e-4)


def test_a_fold_is_the_fit_to_its_rows_knots_included(study, tmp_path):
    X, y, _ = study
    terms, ids = "cr(a, df=3) + z", np.arange(1000) % 2
    cv = ulr.cross_validate(jax.random.key(0), X, y, terms=terms, fold_ids=ids)
    model = ulr.fit(X[ids == 1], y[ids == 1], terms=terms)
    np.testing.assert_allclose(cv.coef[0, 0], model.coef, atol=5e-3)
    ulr.save(tmp_path / "m", model)
    logits = ulr.predict_logit(ulr.load(tmp_path / "m"), X[ids == 0])
    np.testing.assert_allclose(cv.logits[0, ids == 0], logits, atol=2e-3)
    # The knots are those of the true values, which spread less than the readings.
    low, middle, high = model.terms.knot_values()["cr(a, df=3)"]
    assert abs(middle) < 0.15 and 5 < high - low < np.ptp(X.value[ids == 1, 0])


def test_classes_draws_and_berkson_errors_are_averaged_over():
    rng = np.random.default_rng(1)
    draws, given = rng.normal(size=(200, 1, 5)), rng.normal(size=(200, 1))
    X = ulr.join(ulr.Draws(draws, used_label=False), ulr.Gaussian(given, 0.5, error="berkson"))
    model = ulr.fit(X, rng.integers(0, 3, 200), num_classes=3, terms="x0 * x1", l2=0.1)
    model = dataclasses.replace(model, coef=rng.normal(size=(3, 3)).astype(np.float32))
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    a, b = np.broadcast_arrays(draws[:, 0, :, None], given[:, :, None] + 0.5 * nodes)
    logits = np.stack([a, b, a * b], -1) @ model.coef.T + np.asarray(model.intercept)
    expected = np.einsum("msnk,n->mk", softmax(logits, -1), weights / weights.sum() / 5)
    np.testing.assert_allclose(ulr.predict_proba(model, X), expected, atol=1e-3)


@pytest.mark.slow
def test_a_fit_is_differentiable_by_what_its_function_closes_over(study):
    X, y, _ = study
    X = X[["a", "z"]]

    def slope(weights):
        return ulr.fit(X, y, terms=lambda row: jnp.tanh(weights @ row), tol=1e-5).coef[0]

    weights, step = jnp.array([[0.5, 0.1], [-0.2, 0.6]]), jnp.array([[0.02, 0.0], [0.01, -0.01]])
    expected = (slope(weights + step) - slope(weights - step)) / 2
    found = jax.jvp(slope, (weights,), (step,))[1]
    assert abs(expected) > 0.02 and found == pytest.approx(float(expected), rel=0.02)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("The log, with 40% under a limit", 0.02), ("Quartiles, where the risk is smooth", 0.15)],
)
@pytest.mark.slow
def test_the_fit_is_that_of_the_true_values(name, tolerance):
    """Each label is its row's risk, so that chance hides no bias."""
    world = worlds.WORLDS[name]
    truth, X, _ = worlds.study(world, 20_000, 0)
    y = expit(world.effect(truth) + 0.3 * truth.z - 0.5)
    found, expected = (ulr.fit(each, y, terms=world.terms).coef for each in (X, truth))
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_the_log_scale_starts_at_zero_wherever_the_column_is_centred():
    x = np.exp(3 + 0.1 * np.random.default_rng(0).normal(size=(90, 1)))
    X = ulr.Interval(np.where(x < 19, -np.inf, x), np.maximum(x, 19))
    task = prepare(X, x[:, 0] > 20, terms="log(x0)").task
    scale = correction.fit_population(task, np.ones(90, np.float32)).basis.scale
    assert task.feature_scaling.centre[0] > 0
    assert scale.pivot[0] / task.feature_scaling.scale[0] == pytest.approx(20.5, abs=0.5)


def test_what_has_no_meaning_for_a_noisy_feature_is_refused(study):
    X, y, _ = study
    with pytest.raises(ValueError, match="'a' has errors or missing cells"):
        ulr.fit(X, y, terms="I(a == 0)")
    rows = ulr.Gaussian(pd.DataFrame({"a": X.value[:, 0] + 0.5}), 0.7)
    with pytest.raises(ValueError, match=r"undefined for \d+% of the true values"):
        ulr.fit(rows, y, terms="log(a)")
