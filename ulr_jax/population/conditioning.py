"""Each row's true features given its readings, under one normal prior.

With prior covariance Σ and error covariance S, the readings w are normal with covariance Σ + S.
Everything follows from its inverse A and from r = A (w − μ): the posterior has mean μ + Σ r and
covariance Σ A S, and the log density has the derivatives r by μ, and (r rᵀ − A) / 2 by Σ.
"""

from typing import NamedTuple

import numpy as np

from ulr_jax.measurement.description import invertible
from ulr_jax.population.row_algebra import diagonal, invert, outer, product, solve, times, total
from ulr_jax.population.rows import repeat
from ulr_jax.population.truncation import Rule, truncate
from ulr_jax.tracing import AnyArray, namespace

MISSING = 1e6
"""The sd of a cell that says nothing. An end this far out bounds nothing."""

_MATCHING_ROUNDS = 3


class Evidence(NamedTuple):
    """What is known of k columns.

    Attributes:
        values: (k, m) readings.
        sd: (k, ·) of their errors.
        correlation: (k, k, ·) of those errors, or None.
        ends: (2, k, m) between which a reading lies, or None.
    """

    values: AnyArray
    sd: AnyArray
    correlation: AnyArray | None = None
    ends: AnyArray | None = None

    @property
    def bounded(self) -> AnyArray:
        """Which cells are intervals."""
        if self.ends is None:
            return np.zeros((len(self.values), 1), bool)
        return (self.ends[0] > -MISSING) | (self.ends[1] < MISSING)

    @property
    def shared(self) -> bool:
        """Whether all rows have the same errors, so that one inverse serves them."""
        alike = self.correlation is None or self.correlation.shape[-1] == 1
        return alike and self.ends is None and self.sd.shape[-1] == 1

    @property
    def numbers_per_row(self) -> int:
        count = len(self.values)
        return count * (1 if self.shared else max(count, 1 if self.ends is None else 16))

    def error_covariance(self) -> AnyArray:
        xp, eye = namespace(self), np.eye(len(self.sd), dtype=bool)[:, :, None]
        if self.correlation is None:
            return xp.where(eye, self.sd[None] ** 2, 0)
        return invertible(self.correlation) * outer(self.sd, self.sd)


class Conditional(NamedTuple):
    """A prior, joined with the evidence.

    Attributes:
        prior_mean, prior_covariance: μ, (k, m), and Σ, (k, k, ·).
        readings: The evidence, with a normal reading in place of each interval.
        joint, inverse: Σ + S and A, (k, k, ·).
        pull: r, (k, m).
        log_density: (m,) of the evidence, up to a constant.
    """

    prior_mean: AnyArray
    prior_covariance: AnyArray
    readings: Evidence
    joint: AnyArray
    inverse: AnyArray
    pull: AnyArray
    log_density: AnyArray

    def mean(self) -> AnyArray:
        """Of the true features, by whichever form keeps the cell's digits."""
        values, sd, correlation, _ = self.readings
        error = sd * (sd * self.pull if correlation is None else times(correlation, sd * self.pull))
        from_prior = self.prior_mean + times(self.prior_covariance, self.pull)
        return namespace(error).where(sd * sd < 1e-2, values - error, from_prior)

    def covariance(self) -> AnyArray:
        """Of the true features, (k, k, ·). An exact cell's row and column are exactly zero."""
        gain, sd = product(self.prior_covariance, self.inverse), self.readings.sd
        if self.readings.correlation is None:
            result = gain * (sd * sd)[None]
        else:
            result = product(gain, self.readings.error_covariance())
        return namespace(result).where(sd[None] <= sd[:, None], result, result.swapaxes(0, 1))

    def variance_along(self, direction: AnyArray) -> AnyArray:
        """Of `direction` · the true features, for a (k, m) direction."""
        spread = times(self.prior_covariance, direction)
        variance = total(spread * (direction - solve(self.joint, self.inverse, spread)))
        return namespace(variance).maximum(variance, 0)

    def cavity(self, bounded: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The mean and variance that the rest of its row gives each `bounded` cell."""
        xp = namespace(self)
        own = xp.where(bounded, diagonal(self.inverse), 1)
        variance = xp.where(bounded, total(self.prior_covariance * self.inverse) / own, 1)
        variance = xp.maximum(variance, 1e-12)
        mean = self.prior_mean + times(self.prior_covariance, self.pull) - variance * self.pull
        return xp.where(bounded, mean, 0), variance


def condition(mean: AnyArray, covariance: AnyArray, evidence: Evidence) -> Conditional:
    """Joins a prior of (k, m) means and (k, k, ·) covariances with the evidence.

    An interval enters as the normal reading that gives its cell the right mean and variance,
    given the rest of the row (expectation propagation).
    """
    if evidence.ends is None:
        return _condition_on_readings(mean, covariance, evidence)
    xp, bounded, (low, high) = (
        namespace(mean, covariance, evidence),
        evidence.bounded,
        evidence.ends,
    )
    noise = xp.where(bounded, evidence.sd, 0) ** 2

    def given(
        sites: tuple[AnyArray, AnyArray],
    ) -> tuple[Conditional, Rule, AnyArray, AnyArray, AnyArray]:
        result = _condition_on_readings(mean, covariance, Evidence(*sites, evidence.correlation))
        centre, variance = result.cavity(bounded)
        return result, *truncate(centre, xp.sqrt(variance + noise), low, high), centre, variance

    def match(sites: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        _, rule, _, centre, variance = given(sites)
        offset, spread = rule.moments(rule.offsets)
        left = rule.width**2 * spread
        gained = xp.maximum(1 - left / (variance + noise), 1e-6)
        value = centre + (rule.anchor + rule.width * offset - centre) / gained
        sd = xp.minimum(xp.sqrt(left / gained + noise + 1e-20), MISSING)
        return xp.where(bounded, value, evidence.values), xp.where(bounded, sd, evidence.sd)

    widths = xp.minimum((high - low) / 12**0.5 + evidence.sd, MISSING)
    start = evidence.values, xp.where(bounded, widths, evidence.sd)
    sites = repeat(1 if len(mean) == 1 else _MATCHING_ROUNDS, match, start, xp)
    result, _, log_mass, _, _ = given(sites)
    # Each interval's mass takes the place of its stand-in's density, given the rest of the row.
    own = xp.where(bounded, diagonal(result.inverse), 1)
    exchange = log_mass + (result.pull**2 / own - xp.log(own)) / 2
    return result._replace(log_density=result.log_density + total(xp.where(bounded, exchange, 0)))


def _condition_on_readings(mean: AnyArray, covariance: AnyArray, readings: Evidence) -> Conditional:
    xp = namespace(mean, covariance, readings)
    joint, gaps = covariance + readings.error_covariance(), readings.values - mean
    inverse, log_pivots = invert(joint)
    pull = solve(joint, inverse, gaps)
    # A missing cell's constant would only use up digits.
    log_pivots = log_pivots - xp.where(readings.sd < MISSING, 0, 2 * np.log(MISSING).item()).astype(
        pull.dtype
    )
    log_density = -total(gaps * pull + log_pivots) / 2
    return Conditional(mean, covariance, readings, joint, inverse, pull, log_density)
