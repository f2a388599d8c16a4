"""The covariance of a fit's coefficients, computed in its scaling."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting import (
    Task,
    TrainingSet,
    for_each_target,
    has_errors,
    penalised_problem,
    training_set,
)
from ulr_jax.inference.checks import Surface, examine
from ulr_jax.inference.curvature import Whitening, square_root, whiten
from ulr_jax.inference.influence import (
    Indirect,
    Variance,
    block_size,
    equations_of,
    lasso,
    optimality,
    variance_of,
    varying,
)
from ulr_jax.inference.separation import separating_columns
from ulr_jax.inference.terms import Flag
from ulr_jax.inference.units import Units
from ulr_jax.likelihood.latent import Latent
from ulr_jax.solvers.problem import Problem
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, matmul


class Fitted(NamedTuple):
    """A model's own solution, with `params` in the task's scaling.

    `status` is None if the fit is known not to be separated, which spares compiling that case.
    """

    params: Array
    status: AnyArray | None
    objective: Array | None
    indirect: Indirect | None


class FirstStage(NamedTuple):
    """What estimating the population adds to each reported value's variance, (P,).

    `freedom` is about how many units that rests on: (Σ u²)² / Σ u⁴ for their influences u, after
    Satterthwaite (1946).
    """

    variance: AnyArray
    freedom: AnyArray


class Errors(NamedTuple):
    """For one model. Coefficients are in the scaling's scale, intercepts at the caller's zero.

    Attributes:
        values: The reported values: for softmax, differences between classes.
        covariance: Of the flattened reported values.
        flags: A `Flag` for each.
        penalised: Whether any penalty acts.
        matches: Whether the parameters are the fit to these data.
        directions: (n, ...) changes of the parameters, whose squares sum to their covariance.
        by_variance: (·, P): how the reported values move with `Indirect.variances`.
        first_stage: The population's part in their variances.
        inflation: The small-sample factor that the covariance includes.
        surface: The likelihood around the optimum.
    """

    values: Array
    covariance: Array
    flags: Array
    penalised: Array
    matches: Array
    directions: Array
    by_variance: Array | None
    first_stage: FirstStage | None
    inflation: Array
    surface: Surface


def errors_of(
    task: Task, fitted: Fitted, units: Units, robust: bool, reference: int | None
) -> Errors:
    """For a task that has been through `correct`. Separate targets add a leading axis."""

    def one(own: Task, training: TrainingSet, fitted: Fitted) -> Errors:
        def reweighted(counts: Array) -> TrainingSet:
            other = training_set(task, counts)
            if not task.spec.likelihood.separate:
                return other
            return _with_datafit(
                other, targets=training.datafit.targets, offset=training.datafit.offset
            )

        own = own.with_spec(outcome="binary") if task.spec.likelihood.separate else own
        return _errors(own, training, reweighted if robust else None, fitted, units, reference)

    return for_each_target(task, training_set(task, units.counts), one, fitted)


def _with_datafit(member: TrainingSet, **fields: Any) -> TrainingSet:
    return member._replace(datafit=dataclasses.replace(member.datafit, **fields))


def _errors(
    task: Task,
    member: TrainingSet,
    reweighted: Callable[[Array], TrainingSet] | None,
    fitted: Fitted,
    units: Units,
    reference: int | None,
) -> Errors:
    """`reweighted` gives the training set of other counts, if the errors are to be robust."""
    params, composite, push = fitted.params, task.spec.composite, None
    if reweighted is not None:
        _, push, objective = jax.linearize(
            lambda counts: equations_of(task, reweighted(counts), params),
            units.counts,
            has_aux=True,
        )
    if composite and isinstance(member.datafit, Latent):
        # It has no loss of its own. A convex one on the same columns serves to find flat ones.
        member = member._replace(datafit=member.datafit.calibration())
    problem, _, valid = penalised_problem(task.with_spec(firth=False), member, task.l1, task.l2)
    active, contrast = varying(problem, params), _contrast(problem, params, reference)

    def report(direction: Array) -> Array:
        values = contrast(direction.reshape(params.shape))
        centre = (task.scaling.centre + task.scaling.centre_low) * task.scaling.scale
        return values.at[..., -1].add(-matmul(values[..., :-1], centre)).ravel()

    block = block_size(task, params)
    whitening = whiten(problem.loss, problem.l2, params, active, block)
    root = whitening.root
    whitened = matmul(optimality(task, member, params), root)
    model_based = whitening.information / member.total
    units_of_root = root
    if composite:
        root = jnp.diag(whitening.scale)
        units_of_root = jnp.diag(jnp.where(whitening.scale > 0, 1 / whitening.scale, 0))
    variance = variance_of(push, model_based, fitted.indirect, units_of_root, units, block)
    if composite:
        close = True if fitted.objective is None else abs(objective / fitted.objective - 1) < 1e-4
    else:
        # Within a tenth of a standard error, or of what float32 and its tolerance can resolve.
        decrement = jnp.sum(whitened * whitened)
        close = (member.total * decrement < 0.01) | (decrement < 1e-6 * problem.loss.value(params))
    inflation = units.correction(whitening.rank)
    reported = jax.vmap(report)(root.T)
    covariance = inflation * matmul(reported.T, matmul(variance.total, reported))

    step = contrast(-matmul(whitening.root, whitened).reshape(params.shape))
    separating = jnp.zeros_like(active)
    if fitted.status is not None:
        separating = lax.cond(
            fitted.status == Status.SEPARATED,
            lambda: separating_columns(*lax.stop_gradient((member.datafit, params, step)), block),
            lambda: jnp.zeros_like(active),
        )

    directions = matmul(root, square_root(variance.own)).T
    if variance.shifts is not None:
        directions = jnp.concatenate([directions, matmul(variance.shifts, root.T)])
    # A row that departs from the columns' exact relation has no estimate: its interval is all.
    unbounded = 0.1 * jnp.finfo(params.dtype).eps ** -0.5 * whitening.flat.T
    directions = jnp.concatenate([unbounded, inflation**0.5 * directions])
    identified = task.features.identified if has_errors(task) else None
    by_variance = first_stage = None
    if variance.by_variance is not None:
        by_variance = matmul(variance.by_variance, reported)
        first_stage = _first_stage(variance, reported, units, inflation)
    return Errors(
        values=report(params).reshape(params.shape),
        covariance=(covariance + covariance.T) / 2,
        flags=_flags(problem, member, identified, params, whitening, report, separating),
        penalised=(problem.free & ~problem.unpenalised).any(),
        matches=valid & close,
        directions=directions.reshape(-1, *params.shape),
        by_variance=by_variance,
        first_stage=first_stage,
        inflation=jnp.asarray(inflation, params.dtype),
        surface=examine(problem, member, params, whitening, report, covariance, units, block),
    )


def _first_stage(
    variance: Variance, reported: Array, units: Units, inflation: AnyArray
) -> FirstStage:
    assert variance.by_row is not None
    added = (reported * matmul(variance.total - variance.own, reported)).sum(axis=0)
    unit = lax.rsqrt(jnp.where(added > 0, added, 1))
    fourth = jax.vmap(units.fourth_power)(matmul((reported * unit[None]).T, variance.by_row))
    return FirstStage(inflation * added, 1 / jnp.maximum(fourth, 1e-4))


def _contrast(problem: Problem, params: Array, reference: int | None) -> Callable[[Array], Array]:
    """The linear map from the parameters to the values to report."""
    if params.ndim == 1:
        return lambda values: values
    if reference is not None:
        return lambda values: values - values[reference][None, :]
    # Softmax ignores a shift common to all classes. An even ridge settles it at a mean of zero.
    centred = (problem.free & ~lasso(problem) & (problem.l2 == problem.l2[:1])).all(
        0, keepdims=True
    )
    return lambda values: values - jnp.where(centred, values.mean(0, keepdims=True), 0)


def _flags(
    problem: Problem,
    member: TrainingSet,
    identified: Array | None,
    params: Array,
    whitening: Whitening,
    report: Callable[[Array], Array],
    separating: Array,
) -> Array:
    def per_parameter(per_feature: AnyArray) -> Array:
        return jnp.broadcast_to(jnp.append(per_feature, False), params.shape)

    reach, slack = (
        jnp.square(jax.vmap(report)(columns.T)).sum(axis=0).reshape(params.shape)
        for columns in (jnp.diag(whitening.scale), whitening.flat)
    )
    loose = slack > 0.1 * jnp.finfo(params.dtype).eps ** 0.5 * reach
    flags = jnp.where(loose, Flag.NOT_IDENTIFIED, Flag.NONE)
    flags = jnp.where(separating & problem.unpenalised, Flag.SEPARATED, flags)
    fixed = jnp.where(problem.free & lasso(problem) & (params == 0), Flag.ZERO, Flag.LEFT_OUT)
    fixed = jnp.where(per_parameter(member.variance == 0) & ~problem.free, Flag.CONSTANT, fixed)
    if identified is not None:
        fixed = jnp.where(per_parameter(~identified), Flag.NO_SIGNAL, fixed)
    return jnp.where(reach == 0, fixed, flags).astype(jnp.int32)
