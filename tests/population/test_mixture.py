"""The parts of a mixture's fit, against automatic derivatives, SciPy and repeated rows."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from ulr_jax.population import component
from ulr_jax.population.conditioning import Evidence
from ulr_jax.population.copies import distinct_rows
from ulr_jax.population.counts import reweigh
from ulr_jax.population.population import Outcome
from ulr_jax.population.scale import Scale
from ulr_jax.population.study import Rows, Units


def columns(*rows):
    return (np.array(row, np.float32)[:, None] for row in rows)


def test_the_closed_form_is_the_automatic_derivative():
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    scale = Scale(*columns([3, 0], [0.1, 1], [0.2, 1], [3, 1], [1, 1]))
    units = Units(scale, *columns([0.1, 0], [0.7, 2]))
    setting = component.Setting(units, np.ones(2, bool), None, True, True, False)
    labels = np.eye(3, dtype=np.float32)[:, [0, 1, 2, 1, 0]]
    rows = Rows(Evidence(normal(2, 5), abs(normal(2, 5))), None, labels)
    covariance = np.array([[1, 0.4], [0.4, 0.6]], np.float32)
    inputs = normal(2, 5), covariance, Outcome(normal(3, 2), normal(3, 5)), True, setting, rows
    forms = component._in_closed_form, component._automatically
    closed, automatic = jax.jit(lambda: [form(*inputs)[1] for form in forms])()
    for ours, expected in zip(closed, automatic, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_a_count_has_poissons_likelihood(count):
    # On this scale x = u², and a reading has an sd of ½.
    scale = Scale(*columns([0], [1e-7], [0.5], [0.25], [0.5]))
    units, centre = Units(scale, *columns([-0.5], [1])), np.sqrt(count + 0.25)
    prior = stats.norm(centre + 0.3, 0.4)
    sd = (0.4**-2 + 4) ** -0.5
    mean = sd**2 * (prior.mean() / 0.4**2 + 4 * centre)
    rule = reweigh(*columns([mean], [sd]), Evidence(*columns([centre], [0.5])), units)[0]

    def moment(power):
        def weighted(u):
            return u**power * prior.pdf(u) * stats.poisson.pmf(count, u * u)

        return integrate.quad(weighted, *prior.interval(1 - 1e-9))[0]

    assert rule.moments(rule.nodes**2)[0].item() == pytest.approx(moment(2) / moment(0), rel=2e-3)


def test_copies_count_once_and_chance_ties_in_full():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 2)).astype(np.float32)
    labels = (rng.logistic(size=(1, 2000)) < 2 * values[:, 0]).astype(np.float32)
    ones, survey = np.ones(2000, np.float32), rng.integers(1, 900, 2000).astype(np.float32)
    thrice = np.repeat(values, 3, 0), np.repeat(labels, 3, 1), np.repeat(ones, 3)
    coarse = np.round(2 * values)
    table, tally = np.unique(np.c_[coarse, labels.T], axis=0, return_counts=True)
    cases = [
        ((values, labels, ones), 2000),
        ((values, labels, 3 * ones), 2000),
        (thrice, 2000),
        ((values, labels, survey), survey.sum() ** 2 / (survey @ survey)),
        ((coarse, labels, ones), 2000),
        ((table[:, :2], table[:, 2:].T, tally.astype(np.float32)), 2000),
    ]
    compiled = jax.jit(distinct_rows)
    for arguments, expected in cases:
        assert distinct_rows(*arguments) == pytest.approx(expected, rel=1e-3)
        # Sharded rows are judged from a sample of 512 groups.
        assert distinct_rows(*arguments, sharded=True) == pytest.approx(expected, rel=0.1)
        if len(arguments[0]) == 2000:
            assert compiled(*arguments) == pytest.approx(expected, rel=1e-3)
