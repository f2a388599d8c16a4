"""From a fit's covariance to the rows of its table."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.fitting import Model, Task, logit_between, params_in, row_counts
from ulr_jax.inference.checks import Surface
from ulr_jax.inference.covariance import Errors, Fitted, errors_of
from ulr_jax.inference.distributions import critical_value, module_for, normal_p_value
from ulr_jax.inference.terms import Flag
from ulr_jax.inference.units import Design, Units
from ulr_jax.matrices.scaling import Scaling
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


class Changes(NamedTuple):
    """Changes of a model along a leading axis, whose squares add up to its covariance.

    `population` holds the changes of its floating leaves that go with the last few, or is None.
    """

    coef: Array
    centred_intercept: Array
    population: list[Array] | None


class Measured(NamedTuple):
    """All that a summary takes from the rows. The first five fields are as in `Errors`."""

    values: AnyArray
    covariance: AnyArray
    flags: AnyArray
    penalised: AnyArray
    surface: Surface
    params: AnyArray
    status: AnyArray
    units: AnyArray
    changes: Changes


def measure(
    task: Task, model: Model, design: Design, robust: bool, reference: int | None
) -> Measured:
    """The one pass over the rows that every summary makes."""
    status = np.int32(0) + model.status
    fitted = (model.coef, model.centred_intercept, model.scaling, status, model.objective)
    separated = not is_concrete(status) or bool(np.any(np.asarray(status) == Status.SEPARATED))

    def as_counts() -> Measured:
        return _measure(task, fitted, design.groups, None, robust, reference, separated)

    def as_survey() -> Measured:
        return _measure(task, fitted, *design.as_survey(task.shape[0]), True, reference, separated)

    if is_concrete(design.sampled):
        return as_survey() if design.sampled else as_counts()
    return lax.cond(design.sampled, as_survey, as_counts)


@stage(static=("robust", "reference", "separated"))
def _measure(
    task: Task,
    fitted: tuple[Array, Array, Scaling, AnyArray, Array | None],
    groups: Array | None,
    strata: Array | None,
    robust: bool,
    reference: int | None,
    separated: bool,
) -> Measured:
    coef, centred_intercept, own, status, objective = fitted
    # The same rows in another order or form have another scaling.
    params = params_in(task.scaling, coef, centred_intercept, own)
    units = Units(jnp.asarray(row_counts(task)), groups, strata)
    solution = Fitted(params, status if separated else None, objective)
    errors = errors_of(task, solution, units, robust, reference)
    status = jnp.where((status == Status.CONVERGED) & ~errors.matches, Status.INVALID_INPUT, status)
    changes = _changes(task, errors, own, status)
    parts = (errors.values, errors.covariance, errors.flags, errors.penalised, errors.surface)
    return Measured(*parts, params, status, units.number(), changes)


def _changes(task: Task, errors: Errors, own: Scaling, status: Array) -> Changes:
    directions, population = errors.directions, errors.population
    if task.spec.likelihood.separate:
        directions = jnp.moveaxis(directions, 0, 1)
        population = population and [leaf[0] for leaf in population]
    sound = jnp.broadcast_to((status == Status.CONVERGED)[..., None], directions.shape)
    directions = jnp.where(sound, directions, jnp.nan)
    slopes = directions[..., :-1] * jnp.broadcast_to(task.scaling.scale, directions[..., :-1].shape)
    levels = directions[..., -1] - logit_between(own, task.scaling, slopes)
    return Changes(slopes, levels, population)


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
    return Estimate(values, se, values - margin, values + margin, p_value, flags)


def in_own_units(
    rows: Estimate, covariance: AnyArray, scale: AnyArray
) -> tuple[Estimate, AnyArray]:
    """The rows and their covariance in the caller's units. A row without an error has NaN there."""
    xp = module_for(rows, covariance, scale)
    unit = xp.broadcast_to(xp.append(scale, xp.ones(1, scale.dtype)), rows.coef.shape)
    scaled = {name: unit * getattr(rows, name) for name in ("coef", "se", "low", "high")}
    unit = xp.where(xp.isnan(rows.se), np.nan, unit).reshape(covariance.shape[:-1])
    return rows._replace(**scaled), unit[..., :, None] * covariance * unit[..., None, :]
