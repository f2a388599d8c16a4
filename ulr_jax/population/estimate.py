"""Fits a population: one normal first, and more only where tests on the data ask for it."""

import dataclasses

import jax
import numpy as np

from ulr_jax.measurement.description import FAR, surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Misclassification, Visits, find
from ulr_jax.population.basis import Settled, Weights, fit_basis, gather
from ulr_jax.population.copies import distinct_rows
from ulr_jax.population.flexible import LEAST_MIXED_ROWS, Fitted, Sample, extend
from ulr_jax.population.instruments.chosen_repeats import repeated_by_reading
from ulr_jax.population.instruments.instrument import Instrument, rearranged
from ulr_jax.population.instruments.learning import (
    calibrated,
    cohort_of,
    in_all_columns,
    learn_instruments,
)
from ulr_jax.population.instruments.prevalence import learn_prevalence
from ulr_jax.population.instruments.visits import VisitEffects
from ulr_jax.population.normal import fit_normal
from ulr_jax.population.population import Form, Mixture, Population
from ulr_jax.population.posterior import continuous_features
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import on_host, to_host
from ulr_jax.population.screening import screen
from ulr_jax.population.study import Layout
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, is_concrete, namespace

MAX_COMPONENTS = 6
MAX_LABELS = 8
MAX_COLUMNS = 256
"""With more columns than this, the population is one normal."""


def fit_population(
    readings: Readings,
    counts: AnyArray,
    labels: AnyArray,
    exclusive: bool,
    origin: AnyArray,
    tol: AnyArray = 0.0,
    resampled: bool = False,
) -> Population:
    """The population behind the rows that have counts. It is differentiable, and uses no key.

    On concrete arrays only the stages that these data need are compiled.

    Args:
        readings: m rows of d features.
        counts: (m,).
        labels: (T, m) in [0, 1].
        exclusive: Whether they are classes, of which a row has one.
        origin: (d,): what to add to the scaled features for zero to be the caller's zero.
        tol: That of `fit`; 0 goes to the limit of the precision.
        resampled: Whether the counts are a bootstrap draw's.
    """
    inputs = (readings, counts, labels, origin, tol)
    few = is_concrete(counts) and Weights.of(np.asarray(counts)).independent < LEAST_MIXED_ROWS
    with on_host(*inputs) as now:
        if now:
            return _fit(*to_host(inputs), exclusive, resampled, few)
    return _fit_staged(*inputs, exclusive=exclusive, resampled=resampled, few=bool(few))


def _fit(
    readings: Readings,
    counts: AnyArray,
    labels: AnyArray,
    origin: AnyArray,
    tol: AnyArray,
    exclusive: bool,
    resampled: bool,
    few: bool,
) -> Population:
    """`few` says that there are known to be too few rows for more than one normal."""
    options = (counts, labels, origin, tol, exclusive, resampled, few)
    if not readings.substudies:
        return _fit_calibrated(readings, *options)
    cohort = cohort_of(readings, Weights.of(counts), labels, origin)
    instruments, identified, emphasis, extrapolated = learn_instruments(cohort)
    raw, readings = readings, calibrated(readings, instruments)
    population = _fit_calibrated(
        readings, *options, _settled(raw, readings.noisy, instruments, counts)
    )
    converged = population.converged
    identified = ~((population.form.components > 1) & extrapolated) & identified
    if (binary := find(Misclassification, readings.substudies)) is not None:
        others = continuous_features(readings, population, labels, counts)
        others = to_host(others) if namespace(counts) is np else others
        prevalence, found, reached = learn_prevalence(binary, others, cohort, emphasis)
        identified = in_all_columns(found, binary.columns, readings.shape[1]) & identified
        instruments, converged = (*instruments, prevalence), converged & reached
    return dataclasses.replace(
        population,
        identified=population.identified & identified,
        converged=converged,
        instruments=instruments,
    )


def _settled(
    raw: Readings, noisy: tuple[int, ...], instruments: tuple[Instrument, ...], counts: AnyArray
) -> Settled | None:
    visits, effects = find(Visits, raw.substudies), find(VisitEffects, instruments)
    if visits is None or effects is None:
        return None

    def among_noisy(array: AnyArray) -> AnyArray:
        return rearranged(array[:, None], visits.columns, noisy, np.zeros((), array.dtype))[:, 0]

    selected = repeated_by_reading(visits, raw, counts)
    return jax.tree.map(among_noisy, Settled(selected, effects.scale))


def _fit_calibrated(
    readings: Readings,
    counts: AnyArray,
    labels: AnyArray,
    origin: AnyArray,
    tol: AnyArray,
    exclusive: bool,
    resampled: bool,
    few: bool,
    settled: Settled | None = None,
) -> Population:
    xp, columns, dtype = namespace(counts), readings.shape[1], counts.dtype
    distinct = distinct_rows(readings.values, labels[:MAX_LABELS], counts, readings.sharded)
    # A bootstrap draw's repeats are no new evidence, even where rows also tie by chance.
    weights = Weights.of(counts, xp.minimum(distinct, counts.sum() / (2 if resampled else 1)))
    labels, tol = labels[: len(labels) * (len(labels) <= MAX_LABELS)], xp.asarray(tol, dtype)
    basis, has_signal, computed = fit_basis(readings, weights, origin, settled)
    layout = Layout.of(readings, basis.modelled)
    at, one = np.array(layout.noisy, int), xp.ones((), np.int32)
    live = basis.modelled[at]
    form, room = Form(one, xp.zeros((), bool), xp.zeros_like(live)), MAX_COMPONENTS
    room = room if layout.noisy and columns <= MAX_COLUMNS else 1
    sample = Sample.of(readings, basis, layout, labels, weights, form.informative)

    determined = xp.ones((), bool)
    if not layout.noisy:
        nothing = xp.zeros((0, len(sample.rows.design)), dtype), xp.zeros((0, 0), dtype)
        fitted = Fitted(Mixture.of_normal(*nothing, room, len(labels)), form, determined)
    else:
        normal = fit_normal(
            sample.rows, weights, live, sample.prior_variance, tol, readings.sharded
        )
        fitted = Fitted(Mixture.of_normal(*normal[:2], room, len(labels)), form, normal.converged)
        determined = _is_determined(
            normal.reliability, live.sum().astype(dtype), weights.independent
        )
    if room > 1 and not few:
        straight = ~np.isin(layout.noisy, readings.curved)
        findings = screen(sample.rows, weights, normal, live, computed, straight)
        if sample.rows.evidence.sd.shape[-1] > 1 and not surely_none(findings.informative):
            narrow, layout = layout, layout.with_bars(findings.informative)
            sample = Sample.of(readings, basis, layout, labels, weights, findings.informative)
            widen = dot(layout.places(columns, dtype)[1], narrow.places(columns, dtype)[1].T)
            fitted = fitted._replace(
                mixture=fitted.mixture.moved(np.eye(len(at), dtype=dtype), widen)
            )
        fitted = extend(sample, fitted, findings, tol, exclusive, readings.sharded)

    to_noisy, to_design = layout.places(columns, dtype)
    kept = xp.where(live[:, None], to_noisy, 0).T
    return Population(
        basis,
        fitted.mixture.moved(kept, to_design.T),
        fitted.form._replace(informative=dot(kept, fitted.form.informative.astype(dtype)) > 0),
        sample.label_mean,
        dot((~_is_identified(readings, counts > 0, has_signal, live)).astype(dtype), to_noisy) == 0,
        determined,
        fitted.converged,
        readings.noisy,
        readings.replicated,
        exclusive=exclusive,
    )


_fit_staged = stage(static=("exclusive", "resampled", "few"))(_fit)


def _is_determined(reliability: AnyArray, columns: AnyArray, rows: AnyArray) -> AnyArray:
    """Sampling spreads a covariance's eigenvalues by about √(k / m) (Marchenko and Pastur, 1967).

    Where that reaches down through the signal, whole directions look like pure error by chance.
    """
    return (columns < 10) | (reliability > namespace(columns).sqrt(columns / rows))


def _is_identified(
    readings: Readings, counted: AnyArray, has_signal: AnyArray, live: AnyArray
) -> AnyArray:
    xp, counted = namespace(readings, counted), counted[None]
    identified = has_signal
    if readings.ends is not None:
        # If one point lies in all the intervals, the column may as well be constant.
        evidence = gather(readings, readings.noisy)
        bounded, (low, high) = evidence.bounded & counted, readings.ends
        apart = xp.where(bounded, low, -FAR).max(axis=1) > xp.where(bounded, high, FAR).min(axis=1)
        measured = (counted & ~bounded & (readings.sd < FAR)).any(axis=1)
        identified = xp.where(bounded.any(axis=1), apart | measured, identified)
    if readings.scatter is not None:
        repeated = (counted & (readings.scatter[1] > 0)).any(axis=1)
        identified &= repeated | ~np.isin(readings.noisy, readings.replicated)
    return identified
