"""The covariance of a fit's coefficients, computed in its scaling."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting import (
    Task,
    TrainingSet,
    correct,
    for_each_target,
    has_errors,
    penalised_problem,
    solve,
    training_set,
)
from ulr_jax.inference import influence
from ulr_jax.inference.checks import Surface, examine
from ulr_jax.inference.curvature import Whitening, square_root, whiten
from ulr_jax.inference.influence import Variance
from ulr_jax.inference.separation import separating_columns
from ulr_jax.inference.terms import Flag
from ulr_jax.inference.units import Units
from ulr_jax.likelihood.latent import Latent
from ulr_jax.solvers.problem import Problem
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, matmul, on_cpu

Rebuild = Callable[[Array], tuple[Task, Any, TrainingSet]]
"""From the rows' counts to the corrected task, its population and its training set."""


class Fitted(NamedTuple):
    """A model's own solution, with `params` in the task's scaling.

    `status` is None if the fit is known not to be separated, which spares compiling that case.
    """

    params: Array
    status: AnyArray | None
    objective: Array | None


class Errors(NamedTuple):
    """For one model. Coefficients are in the scaling's scale, intercepts at the caller's zero.

    Attributes:
        values: The reported values: for softmax, differences between classes.
        covariance: Of the flattened reported values.
        flags: A `Flag` for each.
        penalised: Whether any penalty acts.
        matches: Whether the parameters are the fit to these data.
        directions: (n, ...) changes of the parameters, whose squares sum to their covariance.
        population: The changes of the population that go with the last `PROBES` of them.
        surface: The likelihood around the optimum.
    """

    values: Array
    covariance: Array
    flags: Array
    penalised: Array
    matches: Array
    directions: Array
    population: list[Array] | None
    surface: Surface


def errors_of(
    task: Task, fitted: Fitted, units: Units, robust: bool, reference: int | None
) -> Errors:
    """Separate targets add a leading axis to every field."""

    def rebuild(counts: Array) -> tuple[Task, Any, TrainingSet]:
        own, population = correct(task, counts)
        return own, population, training_set(own, counts)

    def one(own: Task, member: TrainingSet, fitted: Fitted) -> Errors:
        if not task.spec.likelihood.separate:
            return _errors(own, member, rebuild, fitted, units, robust, reference)
        binary = own.with_spec(outcome="binary")

        def for_target(counts: Array) -> tuple[Task, Any, TrainingSet]:
            whole, population, training = rebuild(counts)
            targets, offset = member.datafit.targets, member.datafit.offset
            training = _with_datafit(training, targets=targets, offset=offset)
            return dataclasses.replace(whole, spec=binary.spec), population, training

        return _errors(binary, member, for_target, fitted, units, robust, reference)

    whole, _, member = rebuild(units.counts)
    return for_each_target(whole, member, one, fitted)


def _with_datafit(member: TrainingSet, **fields: Any) -> TrainingSet:
    return member._replace(datafit=dataclasses.replace(member.datafit, **fields))


def _errors(
    task: Task,
    member: TrainingSet,
    rebuild: Rebuild,
    fitted: Fitted,
    units: Units,
    robust: bool,
    reference: int | None,
) -> Errors:
    params, simex = fitted.params, task.spec.method == "simex"
    # Firth's estimates take their errors from the likelihood's own information.
    bare = task.with_spec(firth=False)
    push, identified = None, None
    if has_errors(task):
        # Taking the member from here spares compiling the population's fit twice.
        score = functools.partial(_two_stage_score, bare, rebuild, params)
        push, (member, identified, objective) = influence.linearise(score, units.counts)
    if simex and isinstance(member.datafit, Latent):
        # SIMEX minimises nothing. A convex loss on the same columns serves to find flat ones.
        member = member._replace(datafit=member.datafit.calibration())
    problem, _, valid = penalised_problem(bare, member, task.l1, task.l2)
    active, contrast = _parametrise(problem, params, reference)

    def report(direction: Array) -> Array:
        values = contrast(direction.reshape(params.shape))
        centre = (task.scaling.centre + task.scaling.centre_low) * task.scaling.scale
        return values.at[..., -1].add(-matmul(values[..., :-1], centre)).ravel()

    block = _block(task, member, params)
    whitening = whiten(problem.loss, problem.l2, params, active, block)
    root = whitening.root
    whitened = matmul(_condition(task, member, params), root)
    model_based = whitening.information / member.total
    if push is None and robust:
        variance = influence.sandwich(
            lambda counts: _condition(bare, rebuild(counts)[2], params), root, units, block
        )
    elif push is None:
        variance = Variance(model_based, model_based)
    elif simex:
        root = jnp.diag(whitening.scale)
        inverse = jnp.where(whitening.scale > 0, 1 / whitening.scale, 0)
        variance = influence.two_stage(push, jnp.diag(inverse), units, block, None)
    else:
        variance = influence.two_stage(push, root, units, block, None if robust else model_based)
    if simex:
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
    population = variance.population and [inflation**0.5 * leaf for leaf in variance.population]
    return Errors(
        values=report(params).reshape(params.shape),
        covariance=(covariance + covariance.T) / 2,
        flags=_flags(problem, member, identified, params, whitening, report, separating),
        penalised=(problem.free & ~problem.unpenalised).any(),
        matches=valid & close,
        directions=directions.reshape(-1, *params.shape),
        population=population,
        surface=examine(problem, member, params, whitening, report, covariance, units, block),
    )


def _lasso(problem: Problem) -> Array:
    return jnp.zeros_like(problem.free) if problem.l1 is None else problem.l1 > 0


def _parametrise(
    problem: Problem, params: Array, reference: int | None
) -> tuple[Array, Callable[[Array], Array]]:
    """Which parameters vary, and the linear map from them to the values to report."""
    active = problem.free & ~(_lasso(problem) & (params == 0))
    if params.ndim == 1:
        return active, lambda values: values
    # Softmax ignores a shift common to all classes. An even ridge settles it at a mean of zero,
    # and without a penalty the first class can be held fixed.
    centred = (active & ~_lasso(problem) & (problem.l2 == problem.l2[:1])).all(0, keepdims=True)
    active = active.at[0].set(active[0] & ~problem.unpenalised.all(axis=0))
    if reference is not None:
        return active, lambda values: values - values[reference][None, :]
    return active, lambda values: values - jnp.where(centred, values.mean(0, keepdims=True), 0)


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
    fixed = jnp.where(problem.free & _lasso(problem) & (params == 0), Flag.ZERO, Flag.LEFT_OUT)
    fixed = jnp.where(per_parameter(member.variance == 0) & ~problem.free, Flag.CONSTANT, fixed)
    if identified is not None:
        fixed = jnp.where(per_parameter(~identified), Flag.NO_SIGNAL, fixed)
    return jnp.where(reach == 0, fixed, flags).astype(jnp.int32)


def _condition(task: Task, member: TrainingSet, params: Array) -> Array:
    """What is zero at the member's optimum: the flat gradient by the parameters that vary."""
    problem = penalised_problem(task, member, task.l1, task.l2)[0]
    violation = problem.violation(params, problem.value_and_grad(params)[1])
    return jnp.where(_parametrise(problem, params, None)[0], violation, 0).ravel()


def _two_stage_score(
    task: Task, rebuild: Rebuild, params: Array, own: Array, learning: Array
) -> tuple[Array, Any, tuple[TrainingSet, Array, Array | None]]:
    """For a loss weighted by the counts `own`, with all else learned from the counts `learning`."""
    weighted = rebuild(own)[2].datafit
    corrected, population, member = rebuild(learning)
    member = _with_datafit(member, weights=weighted.weights, targets=weighted.targets)
    identified = corrected.features.identified
    if task.spec.method != "simex":
        return _condition(task, member, params), population, (member, identified, None)
    # Through every fit behind it: the gradient of a unit quadratic around the solution.
    solution = solve(corrected, member, task.l1, task.l2)
    return -solution.params.ravel(), population, (member, identified, solution.value)


def _block(task: Task, member: TrainingSet, params: Array) -> int:
    """How many directions to follow through the rows at once."""
    rows, columns = task.shape
    cells = rows * (params.size // (columns + 1))
    if task.spec.method == "simex":
        cells = 32 * max(cells, 2**15) * columns
    elif has_errors(task):
        cells *= 8 * columns
    return max(1, min(256, (2**24 if on_cpu() else 2**27) // cells))
