"""The true values of misclassified binary columns.

Each is a logistic regression on the other true features: the continuous ones, whose population is
fitted first and without it, and the binary ones before it. So each splits every component of a
row's posterior in two, at exactly 0 and 1. Under a component in which the logit has mean η and
variance v, the chance of 1 is about σ(s η) with s = (1 + 0.346 v)^−½. Its derivatives by η give
the mean and covariance of the continuous features in each half.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import FAR, safe_sqrt, surely_none
from ulr_jax.measurement.posterior import Posterior
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import CERTAIN, Misclassification, merged
from ulr_jax.population.fixed_point import fixed_point
from ulr_jax.population.instruments.instrument import (
    Cohort,
    Instrument,
    among_noisy,
    ratio,
    without_columns,
)
from ulr_jax.population.instruments.selection import (
    chances,
    gram,
    reweighted,
    sigmoid,
    standardised,
)
from ulr_jax.population.row_algebra import dot, stretch, total
from ulr_jax.population.rows import constant, log_softmax
from ulr_jax.tracing import AnyArray, namespace, pytree

MAX_BINARY = 4
"""Each such column doubles the work."""

_ATTENUATION = 0.346
_PRIOR_SD = 2.5, 10.0  # Of a logit's change over one sd of a column; and of its mean.


@pytree
class Prevalence(Instrument):
    """Each column's logit: (k, d + 1) `slopes`, with the intercept last. `levels` is (2, k, 1)."""

    slopes: AnyArray
    levels: AnyArray

    source = Misclassification
    needed = "as a misclassified one, so it does not know its prevalence: pass Gaussian(X, 0)"

    def completed(self, own: Misclassification | None, readings: Readings) -> Misclassification:
        """The evidence on all these columns, which new rows may also give as exact or missing."""
        given = own.columns if own else ()
        at = [at for at, column in enumerate(self.columns) if column not in given]
        if at:
            columns = tuple(self.columns[place] for place in at)
            if repeated := set(columns) & set(readings.replicated):
                raise ValueError(f"column {min(repeated)} is binary, and cannot be Replicates")
            xp, levels = namespace(self, readings), self.levels[:, np.array(at)]
            values, step = readings.values.T[np.array(columns)], levels[1] - levels[0]
            sd = xp.maximum(among_noisy(readings, columns, readings.sd), 0.01 * step)
            log_odds = (values - levels[0] - step / 2) * step / (sd * sd)
            none = np.zeros((len(at), 1), values.dtype)
            evidence = (
                none,
                none > 0,
                np.stack([none, none + 1]),
                xp.clip(log_odds, -CERTAIN, CERTAIN),
            )
            others = Misclassification(columns, self.slopes.shape[-1] - 1, *evidence, levels)
            own = others if own is None else own.beside(others)
        assert own is not None
        return own.take([own.columns.index(column) for column in self.columns])

    def joined(
        self, own: Misclassification, posterior: Posterior, scaled: Posterior | None
    ) -> Posterior:
        """The posterior of the other features, with these columns and their evidence.

        If it has columns on their even scale, `scaled` is the same without, for the slopes.
        """
        for at in range(len(self.columns)):
            one, tilt = own.take([at]), _Tilt.of(scaled or posterior, self.slopes[at])
            if scaled is not None:
                wider = safe_sqrt(ratio(_variances(posterior), _variances(scaled)))
                scaled, tilt = _split(scaled, one, tilt), tilt._replace(spread=tilt.spread * wider)
            posterior = _split(posterior, one, tilt)
        return posterior


def set_apart(readings: Readings, own: Misclassification) -> Readings:
    """With the binary columns in their substudy alone."""
    if len(own.columns) > MAX_BINARY:
        raise ValueError(
            f"a fit takes at most {MAX_BINARY} misclassified binary columns, got"
            f" {len(own.columns)}: join the most accurate ones as a plain array"
        )
    return dataclasses.replace(without_columns(readings, own.columns), substudies=merged([own]))


class _Tilt(NamedTuple):
    """One logistic regression under each component of a posterior.

    Attributes:
        logit, factor: η and s, (C, m).
        spread: (C, k, ·): the covariance times the slopes.
    """

    logit: AnyArray
    factor: AnyArray
    spread: AnyArray

    @classmethod
    def of(cls, posterior: Posterior, slopes: AnyArray) -> "_Tilt":
        width, dtype = len(slopes) - 1, slopes.dtype
        own = dot(posterior.placement[:, :width], slopes[:-1])
        first, second = np.tril_indices(len(own))
        eye, apart = np.eye(len(own), dtype=dtype), (first != second).astype(dtype)
        product = eye[:, first] * own[second][None] + eye[:, second] * (apart * own[first])[None]
        spread = dot(product[None], posterior.covariance)
        logit = (dot(posterior.mean[:, :width], slopes[:-1]) + slopes[-1])[None]
        if posterior.offsets is not None:
            logit = stretch(logit[0], len(spread)) + dot(own[None, None], posterior.offsets)[:, 0]
        variance = namespace(spread).maximum(dot(own[None, None], spread)[:, 0], 0)
        return cls(logit, (1 + _ATTENUATION * variance) ** -0.5, spread)


def _variances(posterior: Posterior) -> AnyArray:
    """(C, k, ·), within each component."""
    first, second = np.tril_indices(len(posterior.placement))
    return posterior.covariance[:, np.flatnonzero(first == second)]


def _split(posterior: Posterior, own: Misclassification, tilt: _Tilt) -> Posterior:
    """With one more column, which was zero."""
    xp, (logit, factor, spread) = namespace(posterior, own, tilt), tilt
    (rows, columns), count, dtype = posterior.mean.shape, len(posterior.placement), logit.dtype
    logit, positive = factor * logit, own.chances[:, 0]
    likelihood = xp.where(own.reading > 0.5, positive, 1 - positive)
    evidence = xp.where(own.read, xp.log(xp.maximum(likelihood, 1e-30)), 0)
    before = 0 if posterior.log_shares is None else posterior.log_shares
    chance, halves = sigmoid(logit), []
    for value, sign in enumerate((-1, 1)):
        extra = evidence[value] + xp.minimum(sign * own.log_odds[0], 0)
        log_share = before - xp.logaddexp(0, -sign * logit) + stretch(extra, len(logit))
        offsets = spread * stretch(factor * (value - chance), count, 1)
        offsets = offsets if posterior.offsets is None else offsets + posterior.offsets
        level = xp.broadcast_to(own.levels[value][None], (len(logit), 1, rows))
        halves.append((log_share, xp.concatenate([offsets, level], axis=1)))
    log_shares, offsets = (xp.concatenate(parts) for parts in zip(*halves, strict=True))
    log_shares = xp.maximum(log_softmax(log_shares), -FAR)
    mean = total(offsets * stretch(xp.exp(log_shares), count + 1, 1))

    first, second = np.tril_indices(count)
    narrowing = stretch(factor * factor * chance * (1 - chance), len(first), 1)
    covariance = posterior.covariance - spread[:, first] * spread[:, second] * narrowing
    covariance = covariance if count else covariance[..., :1]
    covariance = xp.pad(covariance, ((0, 0), (0, count + 1), (0, 0)))
    place = (np.arange(columns) == own.columns[0]).astype(dtype)[None]
    placement = xp.concatenate([posterior.placement, place])
    return dataclasses.replace(
        posterior,
        mean=posterior.mean + dot(mean.T, placement),
        placement=placement,
        covariance=xp.concatenate([covariance, covariance]),
        log_shares=log_shares,
        offsets=offsets - stretch(mean, len(offsets)),
    )


class _Data(NamedTuple):
    """One column's rows. `truth` is 0 or 1 where `emphasis` is not 0; the prior is a precision."""

    posterior: Posterior
    reading: AnyArray
    chances: AnyArray
    counts: AnyArray
    truth: AnyArray
    emphasis: AnyArray
    prior: AnyArray


def _score(slopes: AnyArray, data: _Data) -> tuple[AnyArray, AnyArray]:
    """The gradient and information of Σ counts log p(w) + Σ emphasis log p(x | w) + log prior."""
    xp, posterior = namespace(slopes, data), data.posterior
    logit, factor, spread = _Tilt.of(posterior, slopes)
    shares = 1 if posterior.log_shares is None else xp.exp(posterior.log_shares)
    each, count = sigmoid(factor * logit), len(posterior.placement)
    rate, by_logit = total(shares * each), shares * each * (1 - each) * factor
    moved = -_ATTENUATION * spread * stretch(factor * factor * logit, count, 1)
    moved = moved if posterior.offsets is None else moved + posterior.offsets
    moved = dot(posterior.placement.T, total(moved * stretch(by_logit, count, 1)))
    by_mean = total(by_logit)
    slope = moved + posterior.mean.T * stretch(by_mean, len(moved))
    slope = xp.concatenate([slope[: len(slopes) - 1], by_mean[None]])

    def bernoulli(seen: AnyArray, floor: AnyArray, span: AnyArray) -> tuple[AnyArray, AnyArray]:
        chance = floor + span * rate
        precision = span / (chance * (1 - chance) + 1e-6)
        return (seen - chance) * precision, span * precision

    read = bernoulli(data.reading, data.chances[0], data.chances[1] - data.chances[0])
    gradient, information = (
        data.counts * by_reading + data.emphasis * (by_truth - by_reading)
        for by_reading, by_truth in zip(read, bernoulli(data.truth, 0, 1), strict=True)
    )
    gradient = dot(slope, gradient) - dot(data.prior, slopes)
    return gradient, gram(slope, xp.maximum(information, 0)) + data.prior


def _improve(slopes: AnyArray, data: _Data) -> tuple[AnyArray, AnyArray]:
    """One step of Fisher's scoring, cut short where it would move the logits far."""
    gradient, information = _score(slopes, data)
    step = dot(linalg.inverse(information), gradient)
    reach = dot(step, dot(data.prior, step)) * _PRIOR_SD[0] ** 2 + step[-1] ** 2
    size = dot(step, gradient) / (data.counts.sum() + 1)
    return slopes + step / namespace(step).sqrt(1 + reach), size


def learn_prevalence(
    own: Misclassification,
    posterior: Posterior,
    cohort: Cohort,
    emphasis: dict[int, AnyArray],
    around: Prevalence | None = None,
) -> tuple[Prevalence, AnyArray, AnyArray]:
    """Also whether each column is identified, and whether the fits converged.

    `posterior` is that of the other features. `emphasis` and `around` are as in `Instrument.learn`,
    the first by column.
    """
    xp, counts = namespace(own, posterior, cohort), cohort.counts
    mean = xp.where((counts > 0)[:, None], posterior.mean, 0)
    posterior = dataclasses.replace(posterior, mean=mean, spreads=(), deviations=None)
    found = []
    for at, column in enumerate(own.columns):
        one, weights = own.take([at]), counts
        if not surely_none(~one.read):  # Readings may be missing more often for one label.
            labels = standardised(cohort.labels, counts)[0]
            chance = chances(labels, xp.ones(len(labels), counts.dtype), one.read[0], counts)
            weights = reweighted(xp.where(one.read[0], counts, 0), 1 / chance)
        validated = emphasis.get(column, xp.zeros_like(counts)) * ratio(weights, counts)
        truth = (one.log_odds[0] > 0).astype(counts.dtype)
        prior = _prior(posterior, own.width, counts)
        data = _Data(posterior, one.reading[0], one.chances[:, 0], weights, truth, validated, prior)
        if around is None:
            start = xp.zeros(own.width + 1, counts.dtype)
            slopes, converged = fixed_point(_improve, start, data, 0.0)
        else:
            gradient, information = _score(around.slopes[at], data)
            step = dot(linalg.inverse(constant(information)), gradient - constant(gradient))
            slopes, converged = around.slopes[at] + step, xp.ones((), bool)
        found.append((slopes, _is_identified(data), converged))
        if at + 1 < len(own.columns):
            posterior = _split(posterior, one, _Tilt.of(posterior, slopes))
    slopes, identified, converged = (xp.stack(parts) for parts in zip(*found, strict=True))
    return Prevalence(own.columns, slopes, own.levels[..., :1]), identified, converged.all()


def _prior(posterior: Posterior, width: int, counts: AnyArray) -> AnyArray:
    """A weak precision, whatever the columns' centres and units. It is firmer for many columns."""
    xp = namespace(posterior, counts)
    _, mean, scale = standardised(posterior.mean.T[:width], counts)
    variance = xp.where(scale > 0, xp.where(scale > 0, scale, 1) ** -2, 1)
    strength = xp.maximum((scale > 0).sum().astype(counts.dtype) / 4, 1) / _PRIOR_SD[0] ** 2
    level = xp.concatenate([mean, xp.ones(1, counts.dtype)]) / _PRIOR_SD[1]
    return xp.diag(xp.pad(strength * variance, (0, 1))) + level[:, None] * level[None]


def _is_identified(data: _Data) -> AnyArray:
    """Whether the share that read 1 lies between what no true ones and all would give."""
    span = data.chances[1] - data.chances[0]
    low, high = (dot(span * (data.reading - chance), data.counts) for chance in data.chances)
    return ((low > 0) & (high < 0)) | (data.emphasis.sum() > 0)
