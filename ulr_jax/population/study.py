"""Rows and a population in the same coordinates: the noisy columns, and a design."""

from typing import NamedTuple

import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.basis import (
    gather,
    log_bars,
    of_columns,
    standardise,
    to_even_scale,
    whitened,
    without_rows,
)
from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.population.population import Basis, Form, Mixture, Population, placement
from ulr_jax.population.row_algebra import dot, total
from ulr_jax.population.scale import Scale
from ulr_jax.population.shifted_lognormal import ShiftedLognormal
from ulr_jax.tracing import AnyArray, is_concrete, namespace

_LARGEST_BAR_SCORE = 5.0  # New rows' bars are not followed far beyond those of training.


class Layout(NamedTuple):
    """Which columns are worked on as noisy, and which as exact. A column may be in both.

    Under a trace nobody knows which columns have errors. One that turns out to have none acts as
    a missing cell among the noisy ones, and one that has some as zeros in the design; so the
    result is that of concrete data, where each column has its own place.
    """

    noisy: tuple[int, ...]
    exact: tuple[int, ...]
    barred: tuple[int, ...] = ()
    """Those of `noisy` whose error bars are in the design."""

    @classmethod
    def of(cls, readings: Readings, modelled: AnyArray, more: tuple[int, ...] = ()) -> "Layout":
        """With the `modelled` columns, which are among `readings.noisy` and `more`."""
        noisy = (*readings.noisy, *(column for column in more if column not in readings.noisy))
        known = np.asarray(modelled) if is_concrete(modelled) else np.zeros(len(modelled), bool)
        return cls(noisy, tuple(np.flatnonzero(~known).tolist()))

    def with_bars(self, informative: AnyArray) -> "Layout":
        """`informative` has an entry for each noisy column."""
        if is_concrete(informative):
            return self._replace(
                barred=tuple(np.array(self.noisy, int)[np.asarray(informative)].tolist())
            )
        return self._replace(barred=self.noisy)

    def places(self, columns: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """For `Mixture.moved`, from all the columns to these."""
        return placement(self.noisy, columns, dtype), placement(
            (*self.exact, *(columns + at for at in self.barred), 2 * columns),
            2 * columns + 1,
            dtype,
        )


class Rows(NamedTuple):
    """Evidence on k standardised columns, a (p, m) design, and (T, m) labels."""

    evidence: Evidence
    design: AnyArray
    labels: AnyArray


class Units(NamedTuple):
    """The way back from the standardised columns, as (k, ·) arrays. No `scale` is the identity."""

    scale: Scale | ShiftedLognormal | None
    centre: AnyArray
    unit: AnyArray
    logged: AnyArray | None = None
    """The columns whose logarithm the terms take, if there are any."""

    def backward(self, standard: AnyArray) -> AnyArray:
        """For (..., k, m) values."""
        lead = (None,) * (standard.ndim - 2)
        even = self.centre[lead] + self.unit[lead] * standard
        if self.scale is None:
            return even
        return type(self.scale)(*(field[lead] for field in self.scale)).backward(even)


def units_of(basis: Basis, layout: Layout) -> Units:
    at, scale = np.array(layout.noisy, int), of_columns(basis.scale, layout.noisy)
    return Units(
        None if surely_none(scale.bent) else scale,
        basis.centre[at][:, None],
        basis.unit[at][:, None],
    )


def even_evidence(
    readings: Readings, basis: Basis, layout: Layout, dropped: AnyArray = np.False_
) -> Evidence:
    evidence = without_rows(gather(readings, layout.noisy), dropped)
    variance = basis.error_variance[np.array(layout.noisy, int)]
    pooled = np.isin(layout.noisy, readings.replicated)
    return to_even_scale(evidence, of_columns(basis.scale, layout.noisy), variance, pooled)


def design_of(values: AnyArray, basis: Basis, layout: Layout) -> AnyArray:
    """For the (n, m) values of `layout.exact`."""
    at = np.array(layout.exact, int)
    values = namespace(values, basis).where(basis.modelled[at][:, None], 0, values)
    return whitened(values, basis.mean[at], basis.covariance[np.ix_(at, at)])


def varying_rows(design: AnyArray, weights: AnyArray) -> AnyArray:
    """Which rows of a design are not all zero."""
    return dot(design * design, weights) > 1e-3 * weights.sum()


def with_bars(
    design: AnyArray, evidence: Evidence, basis: Basis, layout: Layout, informative: AnyArray
) -> AnyArray:
    """The design with the rows of `layout.barred`, for `evidence` on the even scale."""
    if not layout.barred:
        return design
    xp, at = namespace(design, evidence, informative), np.array(layout.barred)
    own = np.array([layout.noisy.index(column) for column in layout.barred])
    bars, barred = log_bars(evidence)
    scores = (bars[own] - basis.bar_centre[at][:, None]) / basis.bar_unit[at][:, None]
    scores = xp.where(
        barred[own] & informative[own][:, None],
        xp.clip(scores, -_LARGEST_BAR_SCORE, _LARGEST_BAR_SCORE),
        0,
    )
    return xp.concatenate(
        [design[:-1], xp.broadcast_to(scores, (len(at), design.shape[1])), design[-1:]]
    )


def blanked(evidence: Evidence, live: AnyArray) -> Evidence:
    """With every cell missing in the columns that are not `live`."""
    if surely_none(~live):
        return evidence
    xp, live = namespace(evidence, live), live[:, None]
    correlation = evidence.correlation
    if correlation is not None:
        kept = (live[:, None] & live[None]) | np.eye(len(live), dtype=bool)[:, :, None]
        correlation = xp.where(kept, correlation, 0)
    return Evidence(
        xp.where(live, evidence.values, 0),
        xp.where(live, evidence.sd, MISSING),
        correlation,
        evidence.ends,
    )


def training_rows(
    readings: Readings,
    basis: Basis,
    layout: Layout,
    labels: AnyArray,
    shares: AnyArray,
    informative: AnyArray,
) -> Rows:
    xp, units = namespace(readings, basis, shares), units_of(basis, layout)
    evidence = even_evidence(readings, basis, layout, shares == 0)
    exact = xp.where(shares[None] == 0, 0, readings.values.T[np.array(layout.exact, int)])
    design = with_bars(design_of(exact, basis, layout), evidence, basis, layout, informative)
    live = basis.modelled[np.array(layout.noisy, int)]
    return Rows(blanked(standardise(evidence, units.centre, units.unit), live), design, labels)


class Local(NamedTuple):
    """A population, as it bears on some rows.

    Attributes:
        evidence, design: As in `Rows`.
        covariates: The design that the gates take. It differs where a column that was exact
            in training has errors in these rows.
        live: (k,), False for a column that is exact both there and here.
    """

    evidence: Evidence
    design: AnyArray
    covariates: AnyArray
    mixture: Mixture
    form: Form
    units: Units
    live: AnyArray


def localise(readings: Readings, population: Population, layout: Layout) -> Local:
    xp, basis, dtype = namespace(readings, population), population.basis, readings.values.dtype
    at, exact = np.array(layout.noisy, int), np.array(layout.exact, int)
    evidence, units = even_evidence(readings, basis, layout), units_of(basis, layout)
    mixture = population.mixture.moved(*layout.places(readings.shape[1], dtype))
    modelled = basis.modelled[at]
    unsure = ((evidence.sd > 0) | evidence.bounded).any(axis=1) | basis.scale.bent[at]
    newly = unsure & ~modelled

    values = readings.values.T[exact]
    design = covariates = design_of(values, basis, layout)
    if not (surely_none(~modelled) or surely_none(newly)):
        # Such a column is normal given the rest, and passes its uncertainty on through the slopes.
        among = (at[:, None] == exact[None]).astype(dtype)
        picked = xp.where(newly[:, None], among, 0)
        unknown = (total(picked) > 0)[:, None]
        covariance = basis.covariance[np.ix_(exact, exact)]
        known = xp.where(basis.modelled[exact][:, None], 0, values)
        guess, root = _impute(known, basis.mean[exact], covariance, unknown[:, 0])
        design = design_of(guess, basis, layout)
        trust = xp.where(evidence.bounded, 0, 1 / (1 + evidence.sd**2))
        seen = guess + dot(picked.T, trust * (evidence.values - dot(picked, guess)))
        covariates = design_of(seen, basis, layout)
        loadings = dot(
            mixture.slopes[..., : len(exact)], dot(linalg.inverse_root(covariance), root)
        )
        loadings += dot(picked, root)[None]
        mixture = mixture._replace(covariances=mixture.covariances + dot(loadings, loadings.mT))
        units = units._replace(centre=units.centre + dot(picked, guess))
    if layout.barred:
        informative = population.form.informative[at]
        design, covariates = (
            with_bars(x, evidence, basis, layout, informative) for x in (design, covariates)
        )
        mixture = _without_labels(mixture, population.label_mean)
    live = modelled | newly
    idle = xp.diag(xp.where(live, 0, 1).astype(dtype))[None]
    return Local(
        blanked(standardise(evidence, units.centre, units.unit), live),
        design,
        covariates,
        mixture._replace(covariances=mixture.covariances + idle),
        population.form._replace(informative=population.form.informative[at]),
        units,
        live,
    )


def _without_labels(mixture: Mixture, rate: AnyArray) -> Mixture:
    """A bar that is partly the label's counts for less by that part, and not in the gates."""
    xp, by_label = namespace(mixture, rate), mixture.by_label
    kept = xp.maximum(1 - dot(rate * (1 - rate), by_label**2), 0)
    gates = xp.where((by_label != 0).any(axis=0)[None], 0, mixture.gates)
    return mixture._replace(slopes=mixture.slopes * kept[None, None], gates=gates)


def _impute(
    values: AnyArray, mean: AnyArray, covariance: AnyArray, unknown: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """(n, m) `values` with the `unknown` columns' means given the rest; a root of what is left."""
    xp = namespace(values, covariance, unknown)
    order = xp.argsort(unknown, stable=True)
    ordered, back = covariance[order][:, order], xp.argsort(order)
    root, last = linalg.cholesky(ordered)[back], unknown[order]
    gaps = xp.where(unknown[:, None], 0, values - mean[:, None])[order]
    white = xp.where(last[:, None], 0, dot(linalg.inverse_root(ordered), gaps))
    guess = xp.where(unknown[:, None], mean[:, None] + dot(root, white), values)
    return guess, xp.where(last[None], root, 0)
