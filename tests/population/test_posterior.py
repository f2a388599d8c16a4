"""The population model and the rows' posteriors, against plain NumPy and SciPy."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

import ulr_jax as ulr
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.description import FAR
from ulr_jax.measurement.readings import read
from ulr_jax.population import fit_population, true_features
from ulr_jax.population.conditioning import Evidence, condition
from ulr_jax.population.scale import Scale
from ulr_jax.population.truncation import truncate

MEAN = np.array([0.5, -1, 0], np.float32)
COVARIANCE = np.array([[1, 0.6, 0.3], [0.6, 2, -0.5], [0.3, -0.5, 1]], np.float32)


def readings_of(X):
    zeros = np.zeros(X.shape[1], np.float32)
    return read(X, None, Scaling(zeros, zeros, zeros + 1))[0]


def population_of(X, counts):
    nothing = np.zeros((0, len(X)), np.float32)
    return fit_population(readings_of(X), counts, nothing, False, np.zeros(X.shape[1], np.float32))


def moments(X):
    """Each row's posterior mean and whole covariance, under the population above."""
    exact = population_of(ulr.Gaussian(np.eye(3), 0), np.ones(3, np.float32))
    basis = exact.basis._replace(mean=MEAN, covariance=COVARIANCE)
    found = true_features(readings_of(X), dataclasses.replace(exact, basis=basis))
    count = len(found.placement)
    own, (first, second) = np.zeros((len(X), count, count)), np.tril_indices(count)
    own[:, first, second] = own[:, second, first] = found.covariance[0].T
    covariance = found.placement.T @ own @ found.placement
    for spread in found.spreads:
        covariance[:, spread.index, spread.index] += spread.array.T
    return found.mean, covariance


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

    rule, log_mass = truncate(0 * low, 0 * low + 1, low, high)
    mean, variance = rule.moments(rule.nodes)
    mass = np.log(stats.norm.sf(low[:5]) - stats.norm.sf(high[:5]))
    np.testing.assert_allclose(log_mass[:5] - np.log(2 * np.pi) / 2, mass, atol=1e-4)
    reference = stats.truncnorm(np.maximum(low, -300), np.minimum(high, 300))
    np.testing.assert_allclose(mean, reference.mean(), atol=1e-4)
    np.testing.assert_allclose(variance[:5], reference.var()[:5], rtol=1e-3)


@pytest.mark.parametrize("run", [condition, jax.jit(condition)], ids=["numpy", "jax"])
def test_the_density_of_readings_a_limit_and_a_missing_cell(run):
    values = np.array([[0.3, 1.0], [0.0, 0.0], [-0.4, 2.0]], np.float32)
    sd = np.array([[0.5, 0], [0.3, 0], [1e6, 1e6]], np.float32)
    ends = np.array([-FAR, FAR], np.float32)[:, None, None] * np.ones((3, 2), np.float32)
    ends[1, 1] = 0
    prior = np.repeat(MEAN[:, None], 2, 1), COVARIANCE[:, :, None]
    found = run(*prior, Evidence(values, sd, None, ends)).log_density
    variance = COVARIANCE[0, 0] + sd[0] ** 2
    mean = MEAN[1] + COVARIANCE[0, 1] / variance * (values[0] - MEAN[0])
    rest = COVARIANCE[1, 1] - COVARIANCE[0, 1] ** 2 / variance + sd[1] ** 2
    expected = stats.norm.logpdf(values[0], MEAN[0], variance**0.5)
    expected += stats.norm.logcdf(0, mean, rest**0.5)
    np.testing.assert_allclose(found - np.log(2 * np.pi), expected, atol=1e-4)


def test_the_even_scale_inverts_at_any_power():
    values, power = np.meshgrid([-3, -1, -0.5, 0, 0.02, 1, 200], [0.02, 0.5, 0.9, 1])
    scale = Scale(1.0, 0.1, power, 1.5, 1.0)
    even, slope = scale.forward(values)
    np.testing.assert_allclose(scale.backward(even), values, atol=1e-9)
    np.testing.assert_allclose(slope, (scale.forward(values + 1e-7)[0] - even) / 1e-7, rtol=1e-3)


def test_the_population_is_the_limit_of_plain_em():
    rng = np.random.default_rng(1)
    sd = rng.uniform(0.2, 2.5, (4000, 3))
    values = rng.multivariate_normal(MEAN, COVARIANCE, 4000) + sd * rng.normal(size=sd.shape)
    counts = rng.integers(0, 2, 4000).astype(np.float32)
    fitted = population_of(ulr.Gaussian(values, sd), counts)
    centre, unit, total = fitted.basis.centre, fitted.basis.unit, counts.sum()
    typical = np.average(sd**2, 0, counts[:, None] / (unit**2 + sd**2) ** 2) + 1e-3 * unit**2
    mean, covariance = np.zeros(3), np.eye(3)
    for _ in range(200):
        gain = covariance @ np.linalg.inv(covariance + sd[..., None] ** 2 * np.eye(3))
        centres = mean + np.einsum("mij,mj->mi", gain, values - mean)
        mean, unknown = np.average(centres, 0, counts), np.average(gain, 0, counts) @ covariance
        covariance = covariance - unknown + np.cov(centres.T, aweights=counts, ddof=0)
        covariance = (total * covariance + np.diag(typical)) / (total + 1)  # The imaginary row.
    assert fitted.converged and not fitted.form.flexible
    np.testing.assert_allclose(centre + unit * fitted.mixture.slopes[0, :, -1], mean, atol=1e-4)
    own = fitted.mixture.covariances[0] * np.outer(unit, unit)
    np.testing.assert_allclose(own, covariance, atol=1e-4)


def test_the_population_is_stable_with_fewer_rows_than_features():
    rng = np.random.default_rng(2)
    sd = np.exp(rng.uniform(-2, 1, (15, 40)))
    values = rng.normal(size=(15, 1)) + sd * rng.normal(size=sd.shape)
    fitted = population_of(ulr.Gaussian(values, sd), np.ones(15, np.float32))
    assert fitted.converged and np.linalg.eigvalsh(fitted.mixture.covariances[0]).min() > 0.01
