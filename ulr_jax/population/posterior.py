"""Each row's true features, given its readings and the population."""

import dataclasses
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax.measurement.description import FAR, safe_sqrt, surely_none
from ulr_jax.measurement.posterior import Posterior
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Misclassification, find
from ulr_jax.population.conditioning import Conditional, Evidence, condition
from ulr_jax.population.counts import reweigh
from ulr_jax.population.instruments.learning import calibrated, known_part
from ulr_jax.population.instruments.prevalence import Prevalence
from ulr_jax.population.population import Choices, Population, placement
from ulr_jax.population.row_algebra import diagonal, dot, outer, stretch, total
from ulr_jax.population.rows import branch, log_softmax, map_leading, on_host, suits_numpy, to_host
from ulr_jax.population.scale import Scale
from ulr_jax.population.study import (
    Layout,
    Local,
    Units,
    even_evidence,
    localise,
    units_of,
)
from ulr_jax.population.tilt import tilt
from ulr_jax.population.truncation import Rule, truncate, whole_normal
from ulr_jax.programs import stage
from ulr_jax.row_blocks import block_size, map_rows
from ulr_jax.tracing import AnyArray, is_concrete, namespace


def true_features(
    readings: Readings,
    population: Population,
    labels: AnyArray | None = None,
    counts: AnyArray | None = None,
    even: tuple[int, ...] = (),
) -> Posterior:
    """The posterior of each row, before its label is seen.

    Training rows pass their (T, m) `labels` and their `counts`. A label then serves only for the
    `tilt` of error bars that depend on it; that of a row with no count is never used.
    The columns in `even` are left on their even scale, where their posterior is nearest a normal.
    """
    readings = with_instruments(readings, population)
    posterior = continuous_features(readings, population, labels, counts, even)
    binary = find(Misclassification, readings.substudies)
    if binary is None:
        return posterior
    prevalence = find(Prevalence, population.instruments)
    known_part(binary, prevalence, Prevalence)
    assert prevalence is not None
    bent = even and not surely_none(population.basis.scale.bent)
    scaled = continuous_features(readings, population, labels, counts) if bent else None
    return _run(Prevalence.joined, _joined, readings, prevalence, binary, posterior, scaled)


def with_instruments(readings: Readings, population: Population) -> Readings:
    """The readings, `calibrated` by what the population has learned of their errors."""
    if not (readings.substudies or population.instruments):
        return readings
    if not readings.shape[0]:
        return dataclasses.replace(readings, substudies=())
    return _run(calibrated, _calibrated, readings, readings, population.instruments)


def _run[T](
    function: Callable[..., T], staged: Callable[..., T], like: Readings, *inputs: object
) -> T:
    with on_host(like, *inputs) as now:
        if now:
            return function(*to_host(inputs))
    return staged(*inputs)


_calibrated, _joined = stage(calibrated), stage(Prevalence.joined)


def continuous_features(
    readings: Readings,
    population: Population,
    labels: AnyArray | None,
    counts: AnyArray | None,
    even: tuple[int, ...] = (),
) -> Posterior:
    """`true_features` of calibrated readings, with zeros for the misclassified columns."""
    layout = layout_for(readings, population)
    if not layout.noisy:
        return _exact(readings)
    if is_concrete(population):
        population = to_host(population).trimmed(readings.shape[0])
    inputs = (readings, population, *((labels, counts) if layout.barred else (None, None)))
    with on_host(*inputs) as now:
        if now:
            return _posterior(*to_host(inputs), layout, even)
    return _staged(*inputs, layout=layout, even=even, choices=population.choices())


def layout_for(readings: Readings, population: Population) -> Layout:
    unknown = [column for column in readings.replicated if column not in population.replicated]
    if unknown:
        raise ValueError(
            f"the model was not fitted to replicates of column {unknown[0]}, so it has no error"
            " variance for them: pass Gaussian(mean, sd)"
        )
    basis, more = population.basis, population.noisy
    if is_concrete(basis.modelled, basis.scale):
        more = tuple(
            np.flatnonzero(np.asarray(basis.modelled) | np.asarray(basis.scale.bent)).tolist()
        )
    layout, informative = Layout.of(readings, basis.modelled, more), population.form.informative
    informative = np.asarray(informative) if is_concrete(informative) else informative
    return layout.with_bars(informative[np.array(layout.noisy, int)])


def error_bars(readings: Readings, population: Population) -> AnyArray:
    """The (k, ·) sds of the noisy columns in scaled units, with those of replicates filled in."""
    if not readings.replicated:
        return readings.sd
    layout, basis = Layout(readings.noisy, ()), population.basis
    sd, scale = even_evidence(readings, basis, layout).sd, units_of(basis, layout).scale
    if isinstance(scale, Scale):
        sd = sd / scale.forward(readings.values.T[np.array(readings.noisy)])[1]
    pooled = np.isin(readings.noisy, readings.replicated)[:, None] & (readings.sd < FAR)
    return namespace(sd).where(pooled, sd, readings.sd)


def _exact(readings: Readings) -> Posterior:
    dtype, columns = readings.values.dtype, readings.shape[1]
    nothing = np.zeros((0, columns), dtype), np.zeros((1, 0, 1), dtype)
    return Posterior(
        _shifted(readings.values, readings),
        *nothing,
        spreads=readings.spreads,
        deviations=readings.deviations,
    )


def _shifted(mean: AnyArray, readings: Readings) -> AnyArray:
    if (shifts := readings.shifts) is None:
        return mean
    columns = np.arange(mean.shape[1], dtype=shifts.index.dtype)
    return mean + dot(shifts.array.T, (shifts.index[:, None] == columns[None]).astype(mean.dtype))


def _posterior(
    readings: Readings,
    population: Population,
    labels: AnyArray | None,
    counts: AnyArray | None,
    layout: Layout,
    even: tuple[int, ...],
) -> Posterior:
    xp, dtype = namespace(readings, population), readings.values.dtype
    local = localise(readings, population, layout)
    at = np.array(layout.noisy, int)
    values = readings.values.T[at]
    if even and isinstance(scale := local.units.scale, Scale):
        kept = np.isin(at, even)[:, None]
        values = xp.where(kept, scale.forward(values)[0], values)
        scale = scale._replace(power=xp.where(kept, 1, scale.power))
        local = local._replace(units=local.units._replace(scale=scale))
    size = block_size(local.evidence.numbers_per_row, readings.sharded)
    if xp is np and suits_numpy(
        len(values.T), local.evidence.numbers_per_row * len(local.mixture.gates)
    ):
        mean, *rest = _moments(local, values, size)
    else:
        mean, *rest = _staged_moments(local, values, size=size)
    if labels is not None and counts is not None and len(population.label_mean):
        mean, *rest = _tilted((mean, *rest), local, layout, labels, counts, population, readings)
    if xp is np:
        whole = readings.values.copy()
        whole[:, at] = np.asarray(mean).T
    else:
        whole = readings.values.at[:, at].set(mean.T)
    place = xp.where(local.live[:, None], placement(at, readings.shape[1], dtype), 0)
    covariance, log_shares, offsets = rest
    return Posterior(
        _shifted(whole, readings),
        place,
        covariance,
        log_shares,
        offsets,
        readings.spreads,
        readings.deviations,
    )


def _tilted(
    moments: tuple[AnyArray, ...],
    local: Local,
    layout: Layout,
    labels: AnyArray,
    counts: AnyArray,
    population: Population,
    readings: Readings,
) -> tuple[AnyArray, ...]:
    """`_moments` after the `tilt`, if the working model has a slope on the bars."""
    bars, working = len(layout.barred), local.mixture.outcome
    units, flags = local.units._replace(scale=None), (bars, population.exclusive, readings.sharded)
    return branch(
        (working.by_design[:, -bars - 1 : -1] != 0).any(),
        lambda: tilt(moments, units, working, local.design, labels, counts, *flags),
        moments,
    )


def _moments(local: Local, values: AnyArray, size: int) -> tuple[AnyArray, ...]:
    """The (k, m) mean, and the `covariance`, `log_shares` and `offsets` of a `Posterior`."""
    xp, mixture, count = namespace(local), local.mixture, local.form.components
    first, second = np.tril_indices(len(values))

    def one_block(
        block: tuple[AnyArray, ...], _: AnyArray
    ) -> tuple[tuple[AnyArray | None, ...], None]:
        evidence, design, covariates, centre, values = block
        units = local.units._replace(centre=centre)
        exact = ((evidence.sd == 0) & ~evidence.bounded) | ~local.live[:, None]

        def component(normal: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray, AnyArray]:
            result = condition(dot(normal[0], design), normal[1][:, :, None], evidence)
            mean, covariance, excess = _in_scaled_units(result, evidence, units, xp)
            packed = xp.where(
                (local.live[first] & local.live[second])[:, None], covariance[first, second], 0
            )
            return xp.where(exact, values, mean), packed, result.log_density + excess

        means, covariances, densities = map_leading(component, mixture[:2], count, xp)
        if len(means) == 1:
            return (means[0], covariances, None, None), None
        used = (np.arange(len(means), dtype=np.int32) < count)[:, None]
        log_shares = log_softmax(xp.where(used, dot(mixture.gates, covariates) + densities, -FAR))
        mean = xp.where(exact, values, total(means * stretch(xp.exp(log_shares), len(values), 1)))
        offsets = xp.where(used[:, None], means - stretch(mean, len(means)), 0)
        return (mean, covariances, xp.maximum(log_shares, -FAR), offsets), None

    data = (local.evidence, local.design, local.covariates, local.units.centre, values)
    return map_rows(one_block, data, values[0], size)[0]


def _in_scaled_units(
    result: Conditional, evidence: Evidence, units: Units, xp: ModuleType
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """One component's mean and covariance, and what counts add to its log density.

    Cells keep their correlations from the even scale.
    """
    mean, covariance = result.mean(), result.covariance()
    excess = xp.zeros_like(result.log_density)
    if evidence.ends is None and units.scale is None:
        return units.backward(mean), covariance * outer(units.unit, units.unit), excess
    sd = safe_sqrt(diagonal(covariance))
    own, ratio = units.backward(mean), units.unit

    def take(where: AnyArray, rule: Rule) -> tuple[AnyArray, AnyArray]:
        true_mean, variance = rule.moments(units.backward(rule.nodes))
        wider = xp.sqrt((variance + 1e-12) / (sd * sd + 1e-12))
        return xp.where(where, true_mean, own), xp.where(where, wider, ratio)

    bent = np.False_ if units.scale is None else units.scale.bent
    if isinstance(units.scale, Scale):
        own, ratio = take(bent, whole_normal(mean, sd))
        bent = np.False_

        def counted() -> tuple[AnyArray, AnyArray, AnyArray]:
            rule, logs, used = reweigh(mean, sd, evidence, units)
            return *take(used, rule), total(logs)

        own, ratio, excess = branch(units.scale.counted.any(), counted, (own, ratio, excess))
    if evidence.ends is not None:
        hard = evidence.bounded & (evidence.sd == 0)
        centre, variance = result.cavity(hard)
        low, high = (
            xp.where(hard, end, far) for end, far in zip(evidence.ends, (-FAR, FAR), strict=True)
        )
        rule = truncate(
            xp.where(hard, centre, mean),
            xp.where(hard, xp.sqrt(variance), xp.maximum(sd, 1e-6)),
            low,
            high,
        )[0]
        own, ratio = take(hard | bent, rule)
    return own, covariance * outer(ratio, ratio), excess


_staged_moments = stage(_moments, static=("size",))


@stage(static=("layout", "even", "choices"))
def _staged(
    readings: Readings,
    population: Population,
    labels: jax.Array | None,
    counts: jax.Array | None,
    layout: Layout,
    even: tuple[int, ...],
    choices: Choices | None,
) -> Posterior:
    readings = jax.tree.map(jnp.asarray, readings)
    return _posterior(readings, population.knowing(choices), labels, counts, layout, even)
