"""The population model and the rows' posteriors, against plain NumPy and SciPy."""

import jax
import numpy as np
from scipy import stats
from ulr_jax.uncertainty.cells import to_cells
from ulr_jax.uncertainty.population import fit_population
from ulr_jax.uncertainty.posterior import Population, posterior
from ulr_jax.uncertainty.skew import Transform, truncate

import ulr_jax as ulr
from ulr_jax.matrices.scaling import Scaling

MEAN = np.array([0.5, -1, 0], np.float32)
COVARIANCE = np.array([[1, 0.6, 0.3], [0.6, 2, -0.5], [0.3, -0.5, 1]], np.float32)


def cells_of(X):
    zeros = np.zeros(X.shape[1], np.float32)
    return to_cells(X, None, Scaling(zeros, zeros, zeros + 1))[0]


def moments(X):
    """Each row's posterior mean and whole covariance, under the population above."""
    none = np.zeros(0, np.float32)
    population = Population(MEAN, COVARIANCE, Transform(none, none, none), none, None, None, (), ())
    mean, spreads, _ = jax.jit(posterior)(cells_of(X), population)
    covariance = np.zeros((3, 3, len(X)))
    for block in spreads:
        array = (
            block.array
            if block.array.ndim == 3
            else np.eye(len(block.array))[..., None] * block.array
        )
        covariance[np.ix_(block.index, block.index)] += array
    return mean, covariance.T


def textbook(values, errors):
    seen = ~np.isnan(values)
    gain = COVARIANCE[:, seen] @ np.linalg.inv((COVARIANCE + errors)[np.ix_(seen, seen)])
    return MEAN + gain @ (values - MEAN)[seen], COVARIANCE - gain @ COVARIANCE[seen]


def test_correlated_exact_and_missing_cells():
    rng = np.random.default_rng(0)
    values, roots = rng.normal(size=(6, 3)), rng.normal(size=(6, 3, 3))
    roots[0, 1] = roots[1] = 0
    values[2, 0] = values[3] = np.nan
    roots[4] = roots[4, :, :1]  # Perfectly correlated errors.
    errors = roots @ roots.mT
    expected = zip(*map(textbook, values, errors), strict=True)
    for actual, wanted in zip(moments(ulr.Gaussian(values, cov=errors)), expected, strict=True):
        np.testing.assert_allclose(np.delete(actual, 4, 0), np.delete(wanted, 4, 0), atol=5e-4)
        np.testing.assert_allclose(actual[4], wanted[4], atol=5e-3)


def test_unequal_bars_berkson_errors_and_an_exact_column():
    values = np.array([[1.0, 2, 3], [0, -1, 1]])
    bars = ulr.Gaussian(values[:, :1], sd_low=0.5, sd_high=1.5)
    X = ulr.join(bars, ulr.Gaussian(values[:, 1:2], 2.0, error="berkson"), values[:, 2:])
    grid = np.linspace(-12, 12, 24001)
    density = np.exp(-np.square(grid / np.where(grid < 0, 0.5, 1.5)) / 2)
    shift, variance = np.average(grid, weights=density), np.cov(grid, aweights=density, ddof=0)
    for row, mean, covariance in zip(values, *moments(X), strict=True):
        expected = textbook(row + np.array([shift, 0, 0]), np.diag([variance, 0, 0]))
        np.testing.assert_allclose(mean, expected[0], atol=1e-5)
        np.testing.assert_allclose(covariance, expected[1] + np.diag([0, 4, 0]), atol=1e-5)


def test_intervals_use_the_rest_of_the_row():
    low = np.array([[-np.inf, -np.inf, -1], [0, 0, -np.inf], [1, -2, -np.inf]])
    high = np.array([[0, -1, 1], [1, np.inf, 0], [2, -1, np.inf]])
    truths = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, 2_000_000)
    for row, (mean, covariance) in enumerate(zip(*moments(ulr.Interval(low, high)), strict=True)):
        inside = truths[((truths > low[row]) & (truths < high[row])).all(axis=1)]
        np.testing.assert_allclose(mean, inside.mean(axis=0), atol=0.01)
        np.testing.assert_allclose(covariance, np.cov(inside.T), atol=0.02)


def test_truncated_moments_at_any_width_and_tail():
    low, high = np.array([[-1e9, -1e9, 1, 30, -0.5, -200], [1e9, 0.3, 1.01, 1e9, 2, -199]])

    @jax.jit
    def compute(low, high):
        rule = truncate(0 * low, 0 * low + 1, low, high)
        return rule.moments(rule.nodes)

    mean, variance = compute(low, high)
    reference = stats.truncnorm(np.maximum(low, -300), np.minimum(high, 300))
    np.testing.assert_allclose(mean, reference.mean(), atol=1e-4)
    np.testing.assert_allclose(variance[:5], reference.var()[:5], rtol=1e-3)


def test_the_transform_inverts_at_any_bend():
    values, bend = np.meshgrid([-3, -0.5, 0, 0.02, 1, 20], [-1, 0, 1e-5, 0.004, 0.3, 4])
    round_trip = jax.jit(lambda transform, x: transform.backward(transform.forward(x)))
    np.testing.assert_allclose(round_trip(Transform(0.1, 2.0, bend), values), values, 1e-4, 1e-6)


def test_the_population_is_the_limit_of_plain_em():
    rng = np.random.default_rng(1)
    sd = rng.uniform(0.2, 2.5, (4000, 3)) * [1, 0, 1]
    values = rng.multivariate_normal(MEAN, COVARIANCE, 4000) + sd * rng.normal(size=sd.shape)
    counts = rng.integers(0, 4, 4000).astype(np.float32)
    fitted = jax.jit(fit_population)(cells_of(ulr.Gaussian(values, sd)), counts)
    mean, covariance, spread, total = np.zeros(3), np.eye(3), np.ones(3), counts.sum()
    for _ in range(10):
        trust = counts[:, None] / (spread + sd**2) ** 2
        spread = np.average((values - np.average(values, 0, trust)) ** 2, 0, trust)
    for _ in range(200):
        gain = covariance @ np.linalg.inv(covariance + sd[..., None] ** 2 * np.eye(3))
        centres = mean + np.einsum("mij,mj->mi", gain, values - mean)
        mean, unknown = np.average(centres, 0, counts), np.average(gain, 0, counts) @ covariance
        covariance = covariance - unknown + np.cov(centres.T, aweights=counts, ddof=0)
        covariance = (total * covariance + np.diag(spread)) / (total + 1)  # The imaginary row.
    assert fitted.converged
    np.testing.assert_allclose(fitted.mean, mean, atol=1e-4)
    np.testing.assert_allclose(fitted.covariance, covariance, atol=1e-4)


def test_the_population_is_stable_with_fewer_rows_than_features():
    rng = np.random.default_rng(2)
    sd = np.exp(rng.uniform(-2, 1, (15, 40)))
    values = rng.normal(size=(15, 1)) + sd * rng.normal(size=sd.shape)
    fitted = jax.jit(fit_population)(cells_of(ulr.Gaussian(values, sd)), np.ones(15, np.float32))
    assert fitted.converged and np.linalg.eigvalsh(fitted.covariance).min() > 0.01
