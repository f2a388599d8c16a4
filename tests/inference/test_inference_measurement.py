"""The report on the errors, and how the odds ratios depend on their size."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import ulr_jax as ulr
from ulr_jax import plot
from ulr_jax.inference.measurement import error_variances
from ulr_jax.inference.varied_errors import _scaled

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal([130, 0], [15, 1], (1000, 2))
Y = (TRUTH - [130, 0]) @ [0.05, 0.5] + RANDOM.logistic(size=1000) > 0
READINGS = TRUTH + RANDOM.normal(size=(1000, 2)) * [10, 0]


def with_sd(sd):
    return ulr.Gaussian(READINGS, [sd, 0], names=["sbp", "z"])


def summarise(X):
    return ulr.summary(ulr.fit(X, Y), X, Y, plain=False)


def drawn(draw, *arguments):
    ax = Figure().add_subplot()
    draw(*arguments, ax)
    ax.figure.savefig(io.BytesIO())
    return ax


def test_stated_errors_give_the_moment_estimates():
    report = summarise(with_sd(10)).measurement
    variance = READINGS.var(axis=0) - [100, 0]
    assert_allclose(report.error_sd, [10, 0])
    assert_allclose(report.true_mean, READINGS.mean(axis=0), atol=1e-3)
    assert_allclose(report.true_sd, np.sqrt(variance), rtol=3e-3)
    assert_allclose(report.reliability, variance / READINGS.var(axis=0), rtol=3e-3)
    assert [line.split()[0] for line in str(report).splitlines()] == ["feature", "sbp", "The"]


def test_the_errors_of_each_kind_and_their_scaling():
    samples = np.array([[[1.0, 3]], [[4, 10]]])
    X = ulr.join(
        ulr.Replicates(samples),
        ulr.Draws(samples, used_label=False),
        ulr.Gaussian(samples[..., 0], 2, error="berkson"),
        ulr.Gaussian(samples[:, 0], cov=[[4, 1], [1, 9]]),
        ulr.Interval(samples[..., 0], samples[..., 0], sd=5),
        samples[..., 0],
    )
    noise, scatter, single = error_variances(X, np.ones(2))
    assert_allclose(noise + scatter, [[5, 1, 4, 4, 9, 25, 0], [5, 9, 4, 4, 9, 25, 0]])
    assert (scatter > 0).any(axis=0).tolist() == [False, True, True] + [False] * 4
    assert single[0] == 10
    chosen = np.arange(7) != 3
    factors, larger = np.where(chosen, 3, 1), error_variances(_scaled(X, chosen, 3.0), np.ones(2))
    assert_allclose(larger[0] + larger[1], (noise + scatter) * factors**2)


def test_the_population_is_drawn_beside_the_readings():
    table = summarise(with_sd(10))
    ax, mean = drawn(plot.population, table, "sbp"), READINGS[:, 0].mean()
    for line, variance in zip(ax.lines, READINGS[:, 0].var() - np.array([0, 100]), strict=True):
        places, density = line.get_data()
        assert_allclose(density, stats.norm.pdf(places, mean, variance**0.5), atol=8e-4)
    with pytest.raises(ValueError, match="no population was fitted to 'z'"):
        plot.population(table, "z")


def test_varied_errors_are_the_fits_to_those_errors():
    X = with_sd(10)
    result = ulr.vary_errors(ulr.fit(X, Y), X, Y, [0.5, 1, 2], per={"sbp": 10})
    half = summarise(with_sd(5))
    assert_allclose([result.coef[0], result.low[0]], [half.coef, half.low], rtol=1e-4)
    # An sd of 20 is more than the readings' own.
    assert result.status.tolist() == [0, 0, ulr.Status.NOT_IDENTIFIED]
    assert np.isnan(result.odds_ratio[2]).all()
    assert "At a factor of 2: The errors leave no signal in sbp" in str(result)
    assert_allclose(result.to_frame().odds_ratio[:2], np.exp(10 * result.coef[:2, 0]), rtol=1e-5)
    ax = drawn(plot.varied_errors, result)
    assert_allclose(ax.lines[1].get_ydata(), result.odds_ratio[:, 0], rtol=1e-5)


@pytest.mark.slow
def test_separate_targets_vary_as_their_own_fits_do():
    X, both = with_sd(10), np.c_[Y, Y[::-1]]
    result, alone = ulr.vary_errors(ulr.fit(X, both), X, both, [0.5]), summarise(with_sd(5))
    assert_allclose([result.coef[0, 0], result.se[0, 0]], [alone.coef, alone.se], rtol=2e-3)
    assert result.to_frame().target.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factors": [1, 0]}, "positive"),
        ({"features": ["age"]}, "no features"),
        ({"features": ["z"]}, "no errors to vary"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        ulr.vary_errors(ulr.fit(with_sd(10), Y), with_sd(10), Y, **options)
