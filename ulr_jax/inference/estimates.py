"""From a fit's covariance to the rows of its table."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.fitting import Model, Task, correct, has_errors, logit_between, params_in, row_counts
from ulr_jax.inference.checks import Surface
from ulr_jax.inference.covariance import Errors, FirstStage, Fitted, errors_of
from ulr_jax.inference.distributions import critical_value, module_for, normal_p_value
from ulr_jax.inference.influence import Indirect
from ulr_jax.inference.terms import Flag
from ulr_jax.inference.two_stage import Repeats, through_population
from ulr_jax.inference.units import Design, Units
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.substudies import find
from ulr_jax.population import Change
from ulr_jax.population.instruments.validation import Calibration
from ulr_jax.programs import stage
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, is_concrete


class Estimate(NamedTuple):
    """Rows of a `Summary`."""

    coef: AnyArray
    se: AnyArray
    low: AnyArray
    high: AnyArray
    p_value: AnyArray
    flags: AnyArray
    profiled: AnyArray


class Changes(NamedTuple):
    """Changes of a model along a leading axis, whose squares add up to its covariance.

    `population` holds the changes of the population that go with the last few, or is None.
    """

    coef: Array
    centred_intercept: Array
    population: Change | None


class Measured(NamedTuple):
    """All that a summary takes from the rows. The first seven fields are as in `Errors`."""

    values: AnyArray
    covariance: AnyArray
    flags: AnyArray
    penalised: AnyArray
    surface: Surface
    by_variance: AnyArray | None
    first_stage: FirstStage | None
    """Only for a model with validated columns."""
    params: AnyArray
    status: AnyArray
    units: AnyArray
    changes: Changes
    repeats: Repeats | None = None
    freedom: AnyArray | None = None
    """Of each value's error, if that is Student's t: under Rubin's rules."""


def validated_columns(model: Model) -> tuple[int, ...]:
    instrument = find(Calibration, model.population.instruments) if model.population else None
    return () if instrument is None else instrument.columns


def measure(
    task: Task, model: Model, design: Design, robust: bool, reference: int | None
) -> Measured:
    """The one pass over the rows that every summary makes."""
    status = np.int32(0) + model.status
    separated = not is_concrete(status) or bool(np.any(np.asarray(status) == Status.SEPARATED))
    # The same rows in another order or form have another scaling.
    params = _params_in(task.scaling, model.coef, model.centred_intercept, model.scaling)
    corrected = correct(task, population=model.population)[0]
    validated = bool(validated_columns(model))

    def for_units(groups: AnyArray | None, strata: AnyArray | None, robust: bool) -> Measured:
        units, through = Units(row_counts(task), groups, strata), None
        if model.population is not None:
            through = through_population(task, corrected, model.population, params, units)
        indirect = None if through is None else through.indirect
        if model.population is None and has_errors(task):  # See `in_corrected_form`.
            indirect = Indirect.none(params, task.shape[0])
        fitted = Fitted(params, status, model.objective, indirect)
        measured, inflation = _measure(
            corrected, fitted, model.scaling, units, robust, reference, separated, validated
        )
        if through is None:
            return measured
        xp = module_for(inflation, through)
        factor = xp.sqrt(xp.asarray(inflation).ravel()[0])
        population = jax.tree.map(lambda leaf: factor * xp.asarray(leaf), through.changes)
        return measured._replace(
            changes=measured.changes._replace(population=population), repeats=through.repeats
        )

    def as_counts() -> Measured:
        return for_units(design.groups, None, robust)

    def as_survey() -> Measured:
        return for_units(*design.as_survey(task.shape[0]), True)

    if is_concrete(design.sampled):
        return as_survey() if design.sampled else as_counts()
    return lax.cond(design.sampled, as_survey, as_counts)


_params_in = stage(params_in)


@stage(static=("robust", "reference", "separated", "validated"))
def _measure(
    task: Task,
    fitted: Fitted,
    own: Scaling,
    units: Units,
    robust: bool,
    reference: int | None,
    separated: bool,
    validated: bool,
) -> tuple[Measured, Array]:
    status = fitted.status
    assert status is not None
    errors = errors_of(
        task, fitted if separated else fitted._replace(status=None), units, robust, reference
    )
    status = jnp.where(
        (status == int(Status.CONVERGED)) & ~errors.matches, int(Status.INVALID_INPUT), status
    )
    changes = _changes(task, errors, own, status)
    parts = (
        errors.values,
        errors.covariance,
        errors.flags,
        errors.penalised,
        errors.surface,
        errors.by_variance,
        errors.first_stage if validated else None,
    )
    return Measured(*parts, fitted.params, status, units.number(), changes), errors.inflation


def _changes(task: Task, errors: Errors, own: Scaling, status: Array) -> Changes:
    directions = errors.directions
    if task.spec.likelihood.separate:
        directions = jnp.moveaxis(directions, 0, 1)
    sound = jnp.broadcast_to((status == int(Status.CONVERGED))[..., None], directions.shape)
    directions = jnp.where(sound, directions, jnp.nan)
    slopes = directions[..., :-1] * jnp.broadcast_to(task.scaling.scale, directions[..., :-1].shape)
    levels = directions[..., -1] - logit_between(own, task.scaling, slopes)
    return Changes(slopes, levels, None)


def wald(measured: Measured, level: AnyArray) -> Estimate:
    """Every row, the intercept's last, in the scaling's scale."""
    xp, values = module_for(measured, level), measured.values

    def per_model(flag: AnyArray) -> AnyArray:
        return xp.broadcast_to(flag[..., None], values.shape)

    sound = per_model(measured.status == Status.CONVERGED)
    flags = xp.where(sound | (measured.flags != Flag.NOT_IDENTIFIED), measured.flags, 0)
    known = sound & (flags == Flag.NONE)
    variance = xp.diagonal(measured.covariance, axis1=-2, axis2=-1).reshape(values.shape)
    se = xp.where(known, xp.sqrt(xp.where(known, xp.maximum(variance, 0), 1)), np.nan)
    margin = critical_value(level) * se
    p_value = xp.where(per_model(measured.penalised), np.nan, normal_p_value(values / se))
    return Estimate(
        values, se, values - margin, values + margin, p_value, flags, xp.zeros_like(known)
    )


def in_own_units(
    rows: Estimate, measured: Measured, scale: AnyArray
) -> tuple[Estimate, AnyArray, AnyArray]:
    """The rows, their covariance and the root of the likelihood's own, in the caller's units.

    A row without an error has NaN in both.
    """
    xp, covariance, surface = (
        module_for(rows, measured, scale),
        measured.covariance,
        measured.surface,
    )
    unit = xp.broadcast_to(xp.append(scale, xp.ones(1, scale.dtype)), rows.coef.shape)
    scaled = {name: unit * getattr(rows, name) for name in ("coef", "se", "low", "high")}
    unit = xp.where(xp.isnan(rows.se), np.nan, unit).reshape(covariance.shape[:-1])
    root = unit[..., None] * surface.slopes / xp.sqrt(surface.total)[..., None, None]
    return rows._replace(**scaled), unit[..., :, None] * covariance * unit[..., None, :], root
