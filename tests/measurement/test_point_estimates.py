"""Sampling, the KDE and the point estimates, against their definitions and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ulr_jax as ulr

CELL = np.array([1, 2, 2.5, 4, 7], np.float32)
KNOWN = {
    "average": 3.3,
    "mle-gaussian": 3.20405,
    "mle-uniform": 6.19423,
    "pdf-gaussian": 3.58021,
    "pdf-uniform": 4.0,
}


def smooth(cell):
    bandwidth = 1.06 * cell.std(ddof=1) * len(cell) ** -0.2
    kernel = stats.norm.pdf((cell[:, None] - cell) / bandwidth)
    return kernel @ cell / kernel.sum(axis=1)


def by_definition(cell, method):
    cell = cell[~np.isnan(cell)].astype(float)
    normal, grid = (
        stats.norm(cell.mean(), cell.std(ddof=1)),
        np.linspace(cell.min(), cell.max(), len(cell)),
    )
    return {
        "average": cell.mean(),
        "mle-gaussian": smooth(cell).mean(),
        "mle-uniform": smooth(cell).max(),
        "pdf-gaussian": np.average(grid, weights=normal.pdf(grid)),
        "pdf-uniform": grid.mean(),
        "pdf-mass": normal.cdf(cell.max()) - normal.cdf(cell.min()),
    }[method]


@pytest.mark.parametrize("cell", [CELL, np.insert(CELL, [0, 3, 5], np.nan)])
@pytest.mark.slow
def test_known_cell(cell):
    assert_allclose(ulr.kde_bandwidth(cell), 1.79354, atol=1e-5)
    assert_allclose(ulr.kde_density(cell, 3.0), 0.14655, atol=1e-5)
    for method, expected in KNOWN.items():
        value, gradient = jax.value_and_grad(ulr.point_estimate)(cell, method)
        assert_allclose(value, expected, atol=1e-5)
        # Moving every sample by one moves the estimate by one.
        assert_allclose(gradient.sum(), 1, atol=1e-5)
        assert not gradient[np.isnan(cell)].any()


@pytest.mark.parametrize("method", [*KNOWN, "pdf-mass"])
@pytest.mark.parametrize("samples", [20, 150])
def test_ragged_heavy_tailed_cells(method, samples):
    rng = np.random.default_rng(0)
    readings = rng.standard_t(1.5, (6, 2, samples)).astype(np.float32)
    readings[..., 3:][rng.random((6, 2, samples - 3)) < rng.random((6, 2, 1))] = np.nan
    expected = np.apply_along_axis(by_definition, 2, readings, method)
    error = ulr.point_estimate(ulr.Replicates(readings), method) - expected
    assert np.max(abs(error) / np.nanstd(readings, axis=2)) < 2e-5


@pytest.mark.parametrize("method", KNOWN)
def test_degenerate_cells(method):
    cells = np.array([[0.1, np.nan, np.nan], [0.1, 0.1, 0.1], [np.nan] * 3], np.float32)
    np.testing.assert_array_equal(ulr.point_estimate(cells, method), cells[:, 0])
    assert np.isfinite(jax.grad(lambda c: ulr.point_estimate(c, method)[:2].sum())(cells)).all()


def test_extreme_units_and_dates():
    assert_allclose(ulr.point_estimate(CELL * 1e-25, "mle-gaussian"), 3.20405e-25, rtol=1e-5)
    assert_allclose(
        ulr.point_estimate(CELL.astype(float) + 2460000, "mle-gaussian") - 2460000,
        3.20405,
        atol=1e-5,
    )


def test_smoothing_beside_a_wild_sample_has_finite_gradients():
    cell = 1e9 * np.append(np.random.default_rng(0).normal(size=999), 300).astype(np.float32)
    assert_allclose(ulr.kde_smooth(cell), smooth(cell.astype(float)), atol=2e-4 * cell.std())
    gradient = jax.grad(lambda cell: ulr.kde_smooth(cell).mean())(cell)
    assert gradient.sum() == pytest.approx(1, abs=1e-3)  # A shift of all moves the mean with it.


def test_density_and_smoothing(x64):
    cells, points = np.random.default_rng(0).gamma(2, size=(3, 200)), np.linspace(0, 5, 7)
    expected = [stats.gaussian_kde(cell, 1.06 * 200**-0.2)(points) for cell in cells]
    assert_allclose(ulr.kde_density(cells, points), expected, rtol=1e-10)
    assert_allclose(jax.vmap(ulr.kde_smooth)(cells), list(map(smooth, cells)), rtol=1e-10)
    direction = np.random.default_rng(1).normal(size=200)
    differences = (smooth(cells[0] + 1e-6 * direction) - smooth(cells[0] - 1e-6 * direction)) / 2e-6
    assert_allclose(jax.jvp(ulr.kde_smooth, (cells[0],), (direction,))[1], differences, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "law"),
    [("gaussian", stats.norm(3, 2)), ("uniform", stats.uniform(3 - 12**0.5, 2 * 12**0.5))],
)
def test_sampling(family, law):
    key = jax.random.key(0)
    draws = ulr.sample(key, jnp.full(4, 3.0), 2.0, 5000, family)
    assert draws.shape == (4, 5000)
    assert stats.kstest(draws.ravel(), law.cdf).pvalue > 0.01
    by_sd = jax.grad(lambda sd: ulr.sample(key, 3.0, sd, 5000, family).std())(2.0)
    assert_allclose(by_sd, 1, atol=0.05)


def test_fit_to_replicates_by_a_point_method():
    rng = np.random.default_rng(0)
    readings = rng.normal(size=(80, 2, 1)) + 0.3 * rng.normal(size=(80, 2, 4))
    readings[::3, :, 2:] = np.nan
    y = readings[:, 0, 0] + rng.logistic(size=80) > 0
    points = np.apply_along_axis(by_definition, 2, readings, "mle-uniform")
    model, plain = ulr.fit(ulr.Replicates(readings), y, method="mle-uniform"), ulr.fit(points, y)
    predicted = ulr.predict_proba(model, ulr.Replicates(readings))
    assert_allclose(predicted, ulr.predict_proba(plain, points), atol=1e-4)
