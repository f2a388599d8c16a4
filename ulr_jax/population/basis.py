"""Learns the coordinates of a population, and takes readings to them."""

from typing import NamedTuple

import jax
import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import FAR, surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.population.log_scale import with_logarithms
from ulr_jax.population.piles import with_piles
from ulr_jax.population.population import Basis, placement
from ulr_jax.population.row_algebra import dot, over_rows
from ulr_jax.population.rows import branch, repeat
from ulr_jax.population.scale import HUGE_BAR, Scale, fit_scale, scatter_as_sd
from ulr_jax.population.shifted_lognormal import ShiftedLognormal
from ulr_jax.tracing import AnyArray, namespace

_USUAL_BAR = 4.0  # At most, in scaled units.
LEAST_VARIANCE = 1e-6
# Float32 cannot invert a covariance that is closer to singular than this allows.
_LEAST_RIDGE = 1e-5


class Weights(NamedTuple):
    """Row counts, as a population's fit needs them.

    Attributes:
        shares: (m,), summing to one.
        total: How many rows they stand for, beside a prior.
        independent: How many rows' worth of evidence they give a test.
    """

    shares: AnyArray
    total: AnyArray
    independent: AnyArray

    @classmethod
    def of(cls, counts: AnyArray, distinct: AnyArray | None = None) -> "Weights":
        """`distinct` is how many of the rows that whole counts stand for are no mere copies."""
        xp, total = namespace(counts), counts.sum()
        shares = counts / xp.where(total > 0, total, 1)
        # Weights that are not whole cannot be counts; Kish's formula gives their worth.
        whole = (counts == xp.round(counts)).all()
        kish = 1 / xp.maximum(dot(shares, shares), 1e-12)
        independent = xp.where(whole, total if distinct is None else distinct, kish)
        # Weights that were scaled to a small sum still stand for their rows.
        total = xp.maximum(total, (counts > 0).sum().astype(counts.dtype) / 2)
        return cls(shares, xp.maximum(total, 1), xp.maximum(independent, 1))


def gather(readings: Readings, columns: tuple[int, ...]) -> Evidence:
    """The evidence on `columns`, which are `readings.noisy` and then any others."""
    xp, more = namespace(readings), len(columns) - len(readings.noisy)
    sd, correlation, ends = xp.minimum(readings.sd, MISSING), readings.correlation, readings.ends
    if more:
        sd = xp.pad(sd, ((0, more), (0, 0)))
        if correlation is not None:
            eye = np.eye(len(columns), dtype=bool)[:, :, None]
            correlation = xp.where(eye, 1, xp.pad(correlation, ((0, more), (0, more), (0, 0))))
        if ends is not None:
            pairs = zip(ends, (-FAR, FAR), strict=True)
            ends = xp.stack([xp.pad(x, ((0, more), (0, 0)), constant_values=c) for x, c in pairs])
    return Evidence(readings.values.T[np.array(columns, int)], sd, correlation, ends)


def without_rows(evidence: Evidence, dropped: AnyArray) -> Evidence:
    """With harmless values in the `dropped` rows, so that a weight of zero is all that is left."""
    if surely_none(dropped):
        return evidence
    xp, (values, sd, correlation, ends) = namespace(evidence, dropped), evidence
    if ends is not None:
        ends = xp.where(dropped[None, None], np.array([-FAR, FAR], sd.dtype)[:, None, None], ends)
    return Evidence(xp.where(dropped[None], 0, values), sd, correlation, ends)


def of_columns(
    scale: Scale | ShiftedLognormal, columns: tuple[int, ...]
) -> Scale | ShiftedLognormal:
    """The scale of these columns, to act on (k, m) arrays."""
    return jax.tree.map(lambda field: field[np.array(columns, int)][:, None], scale)


def to_even_scale(
    evidence: Evidence,
    scale: Scale | ShiftedLognormal,
    error_variance: AnyArray,
    pooled: np.ndarray,
) -> Evidence:
    """For one (k, 1) `scale` and (k,) `error_variance` of the columns that are `pooled`."""
    xp = namespace(evidence, scale, error_variance)
    if pooled.any():
        factor = xp.where(pooled, xp.sqrt(xp.maximum(error_variance, 1e-24)), 1)[:, None]
        evidence = evidence._replace(
            sd=xp.where(evidence.sd < MISSING, evidence.sd * factor, MISSING)
        )
    if surely_none(scale.bent):
        return evidence
    return scale.even(evidence, pooled[:, None])


def standardise(evidence: Evidence, centre: AnyArray, unit: AnyArray) -> Evidence:
    """For (k, ·) centres and (k, 1) units."""
    xp, (values, sd, correlation, ends) = namespace(evidence, centre, unit), evidence
    if ends is not None:
        ends = xp.where(abs(ends) < MISSING, (ends - centre[None]) / unit[None], ends)
    sd = xp.where(sd < MISSING, xp.minimum(sd / unit, MISSING), MISSING)
    return Evidence((values - centre) / unit, sd, correlation, ends)


def pooled_variance(
    readings: Readings, values: AnyArray, scale: Scale | ShiftedLognormal, shares: AnyArray
) -> AnyArray:
    """Each noisy column's error variance on its even scale, from the scatter of its repeats."""
    if readings.scatter is None:
        return namespace(shares).zeros(len(readings.noisy), shares.dtype)
    squares, freedom = readings.scatter
    if isinstance(scale, Scale) and not surely_none(scale.bent):
        squares = squares * scale.forward(values[: len(squares)])[1] ** 2
    freedom = over_rows(freedom, shares)
    return over_rows(squares, shares) / namespace(freedom).where(freedom > 0, freedom, 1)


def log_bars(evidence: Evidence) -> tuple[AnyArray, AnyArray]:
    """The log of each cell's sd on the even scale, and whether it has one that can be evidence."""
    xp, sd = namespace(evidence), evidence.sd
    barred = (sd > 1e-6) & (sd < HUGE_BAR) & ~evidence.bounded
    return xp.log(xp.where(barred, sd, 1)), barred


def _bar_moments(evidence: Evidence, shares: AnyArray) -> tuple[AnyArray, AnyArray]:
    xp, (bars, barred) = namespace(evidence, shares), log_bars(evidence)
    present = xp.maximum(over_rows(barred.astype(shares.dtype), shares), 1e-9)
    mean = over_rows(bars, shares) / present
    variance = over_rows(xp.where(barred, bars - mean[:, None], 0) ** 2, shares) / present
    return mean, xp.sqrt(variance + LEAST_VARIANCE)


def whitened(values: AnyArray, mean: AnyArray, covariance: AnyArray) -> AnyArray:
    """The design for (n, m) exact `values`: (n + 1, m), with the constant last."""
    xp = namespace(values, covariance)
    if len(values):
        values = dot(linalg.inverse_root(covariance), values - mean[:, None])
    return xp.concatenate([values, xp.ones((1, values.shape[1]), values.dtype)])


def crowding(columns: AnyArray, weights: Weights) -> AnyArray:
    """How strongly to regularise a covariance: hardly, until the columns rival the rows."""
    return (
        namespace(columns, weights).minimum(columns.astype(weights.total.dtype) / weights.total, 1)
        ** 2
    )


class Learned(NamedTuple):
    """A basis, and by-products of its fit over the k noisy columns.

    Attributes:
        has_signal: Whether a column's readings vary more than their errors alone would make them.
        computed: Whether its error bars are a function of its readings.
    """

    basis: Basis
    has_signal: AnyArray
    computed: AnyArray


class Settled(NamedTuple):
    """For the noisy columns: those that were read again because of their first readings.

    Their scatter would mislead about their even `scale`, which their visits have shown.
    """

    selected: AnyArray
    scale: Scale


def fit_basis(
    readings: Readings, weights: Weights, origin: AnyArray, settled: Settled | None = None
) -> Learned:
    """`origin` is (d,): where the caller's zero lies, as in `Scale`."""
    xp, shares, noisy = namespace(readings, weights, origin), weights.shares, readings.noisy
    place, counted = placement(noisy, readings.shape[1], shares.dtype), shares > 0
    evidence = without_rows(gather(readings, noisy), ~counted)
    live = (((evidence.sd > 0) | evidence.bounded) & counted[None]).any(axis=1)
    pooled = np.isin(noisy, readings.replicated)

    scale, computed = Scale.identity(dot(place, origin)), xp.zeros(len(noisy), bool)
    if evidence.sd.shape[-1] > 1 or pooled.any():
        bars = xp.where(evidence.bounded, 0, evidence.sd)
        if readings.scatter is not None:
            bars = xp.where(pooled[:, None], scatter_as_sd(readings.scatter), bars)
        sizes = shares * weights.independent
        scale, computed = fit_scale(evidence.values, bars, sizes, dot(place, origin), pooled)
    computed = computed & ~pooled
    if settled is not None:
        scale = scale.replaced(settled.selected, settled.scale)
        computed = computed | settled.selected
    if readings.logged or readings.curved:
        kinds = (np.isin(noisy, columns) for columns in (readings.logged, readings.curved))
        logged = with_logarithms(scale, dot(place, origin), evidence, shares, *kinds)
        # A truth's scatter around its value is in the feature's own units.
        kept = np.zeros(len(noisy), bool)
        for part in readings.spreads:
            scatters = (part.array != 0).reshape(len(part.index), -1).any(axis=1)
            own_columns = np.array(noisy, np.int32)[:, None] == part.index[None]
            kept = (own_columns & scatters[None]).any(axis=1) | kept
        scale = logged.replaced(kept, scale)
    scale = with_piles(scale, evidence, shares)
    own = of_columns(scale, tuple(range(len(noisy))))
    error_variance = pooled_variance(readings, evidence.values, own, shares)
    evidence = to_even_scale(evidence, own, error_variance, pooled)
    centre, variance, has_signal = _spread(evidence, shares)
    bar_centre, bar_unit = _bar_moments(evidence, shares)

    modelled = dot(live.astype(shares.dtype), place) > 0
    basis = Basis(
        modelled,
        Scale(*(xp.where(modelled, dot(field, place), 1) for field in scale)),
        dot(error_variance, place),
        xp.where(modelled, dot(centre, place), 0),
        xp.where(modelled, dot(xp.sqrt(variance), place), 1),
        xp.where(modelled, dot(bar_centre, place), 0),
        xp.where(modelled, dot(bar_unit, place), 1),
        *_exact_moments(readings.values, modelled, weights),
    )
    return Learned(basis, has_signal | ~live, computed)


def _exact_moments(
    values: AnyArray, modelled: AnyArray, weights: Weights
) -> tuple[AnyArray, AnyArray]:
    xp, shares, count = namespace(values, modelled, weights), weights.shares, len(modelled)

    def compute() -> tuple[AnyArray, AnyArray]:
        exact = xp.where(modelled[None] | (shares == 0)[:, None], 0, values)
        mean = dot(shares, exact)
        centred = (exact - mean[None]).T
        covariance = dot(centred * shares[None], centred.T)
        variance = xp.diagonal(covariance)
        columns = ((variance > 0) | modelled).sum()
        ridge = xp.maximum(crowding(columns, weights) / (weights.total + 1), _LEAST_RIDGE)
        # A column that does not vary has no scale to learn.
        extra = xp.where(
            variance > LEAST_VARIANCE**2,
            ridge * variance,
            xp.where(modelled, 1, LEAST_VARIANCE).astype(shares.dtype),
        )
        return mean, covariance + xp.diag(extra)

    return branch(
        ~modelled.all(), compute, (xp.zeros(count, shares.dtype), xp.eye(count, dtype=shares.dtype))
    )


def as_readings(evidence: Evidence) -> tuple[AnyArray, AnyArray]:
    """Values and sds, for rough moments: a limit counts as a poor reading at that limit."""
    if evidence.ends is None:
        return evidence.values, evidence.sd
    xp, (low, high) = namespace(evidence), evidence.ends
    is_open = high - low > 60
    # A very wide interval is a limit at its nearer end.
    values = xp.where(is_open, xp.where(abs(low) < abs(high), low, high), evidence.values)
    useless = is_open & (abs(values) > 30)
    sd = xp.where(useless, MISSING, evidence.sd)
    return xp.where(evidence.bounded, xp.where(useless, 0, values), evidence.values), xp.where(
        evidence.bounded, sd, evidence.sd
    )


def _spread(evidence: Evidence, shares: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Each column's mean and variance, in which a poor reading counts for little.

    Also whether that variance is more than the errors alone would give.
    """
    xp, (values, sd) = namespace(evidence, shares), as_readings(evidence)
    noise = sd * sd

    def average(array: AnyArray, trust: AnyArray) -> AnyArray:
        return over_rows(trust * array, shares) / xp.maximum(over_rows(trust, shares), 1e-15)

    def moments(trust: AnyArray) -> tuple[AnyArray, AnyArray]:
        mean = average(values, trust)
        return mean, average((values - mean[:, None]) ** 2, trust) + LEAST_VARIANCE

    def trust_at(variance: AnyArray) -> AnyArray:
        return (1 / (1 + noise / variance[:, None])) ** 2

    # Scaled units are arbitrary within a factor of two, so the start trusts all usual bars alike.
    # Otherwise the caller's units would sway which of several mixtures is found.
    start = moments((_USUAL_BAR**2 / xp.maximum(noise, _USUAL_BAR**2)) ** 2)
    mean, variance = repeat(2, lambda last: moments(trust_at(last[1])), start, xp)
    excess = (values - mean[:, None]) ** 2 + LEAST_VARIANCE - noise
    return mean, variance, average(excess, trust_at(variance)) > 0
