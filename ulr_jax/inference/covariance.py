"""The covariance of a fit's coefficients, computed in its frame."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.inference import influence
from ulr_jax.inference.curvature import Whitening, square_root, whiten
from ulr_jax.inference.influence import Units, Variance
from ulr_jax.inference.separation import separating_columns
from ulr_jax.model import engine
from ulr_jax.model.task import Task
from ulr_jax.solvers.problem import Problem
from ulr_jax.status import Status
from ulr_jax.tracing import matmul, on_cpu


class Flag(enum.IntEnum):
    """Why a coefficient has no standard error."""

    NONE = 0
    CONSTANT = 1
    """Its column does not vary."""
    LEFT_OUT = 2
    """Held at zero by `penalty_factor`, by `intercept=False`, or as the reference class."""
    ZERO = 3
    """Set to zero by the L1 penalty."""
    NOT_IDENTIFIED = 4
    """Its column is a combination of others, so the data fix only their joint effect."""
    SEPARATED = 5
    """Its column separates the classes."""


class Errors(NamedTuple):
    """For one model. Coefficients are in the frame's scale, intercepts at the caller's zero.

    Attributes:
        values: The reported values: for softmax, differences between classes.
        covariance: Of the flattened reported values.
        flags: A `Flag` for each.
        penalised: Whether any penalty acts.
        at_optimum: Whether the parameters are the optimum for these data.
        directions: (n, ...) changes of the parameters, whose squares sum to their covariance.
        population: The changes of the population that go with the last `PROBES` of them.
    """

    values: Array
    covariance: Array
    flags: Array
    penalised: Array
    at_optimum: Array
    directions: Array
    population: list[Array] | None


def errors_of(
    task: Task, params: Array, status: Array, units: Units, robust: bool, reference: int | None
) -> Errors:
    """At `params`, in the task's frame. Separate targets add a leading axis to every field."""
    member = engine.build_member(task, units.counts)

    def one(own: Task, member: engine.Member, fitted: tuple[Array, Array]) -> Errors:
        def rebuild(counts: Array) -> engine.Member:
            rebuilt = engine.build_member(task, counts)
            if not task.structure.separate_targets:
                return rebuilt
            target = {"targets": member.datafit.targets, "offset": member.datafit.offset}
            return rebuilt._replace(datafit=dataclasses.replace(rebuilt.datafit, **target))

        return _errors(own, member, rebuild, *fitted, units, robust, reference)

    return engine.for_each_target(task, member, one, (params, status))


def _errors(
    task: Task,
    member: engine.Member,
    rebuild: Callable[[Array], engine.Member],
    params: Array,
    status: Array,
    units: Units,
    robust: bool,
    reference: int | None,
) -> Errors:
    # Firth's estimates take their errors from the likelihood's own information.
    bare = dataclasses.replace(task, structure=dataclasses.replace(task.structure, firth=False))
    problem, _, valid = engine.pose(bare, member, task.l1, task.l2)
    lasso = jnp.zeros_like(params) if problem.l1 is None else problem.l1
    zeroed = problem.free & (lasso > 0) & (params == 0)
    active = problem.free & ~zeroed
    centred = jnp.zeros_like(active)
    if params.ndim == 2:
        # Softmax ignores a shift common to all classes, so the first can be held fixed.
        centred = (active & (lasso == 0) & (problem.l2 == problem.l2[:1])).all(0, keepdims=True)
        active = active.at[0].set(active[0] & ~problem.unpenalised.all(axis=0))

    def contrast(values: Array) -> Array:
        if reference is not None:
            return values - values[reference][None, :]
        return values - jnp.where(centred, values.mean(axis=0, keepdims=True), 0)

    def report(direction: Array) -> Array:
        values = contrast(direction.reshape(params.shape))
        centre = (task.frame.centre + task.frame.centre_low) * task.frame.scale
        return values.at[..., -1].add(-matmul(values[..., :-1], centre)).ravel()

    def condition(task: Task, member: engine.Member) -> Array:
        return _violation(engine.pose(task, member, task.l1, task.l2)[0], params, active)

    block = _block(task, member, params)
    whitening = whiten(problem.loss, problem.l2, params, active, block)
    root = whitening.root
    variance = _variance(
        lambda member: condition(bare, member), rebuild, member, whitening, units, robust, block
    )
    inflation = units.correction(active.ravel().sum() - _rank(whitening.flat, whitening.scale))
    reported = jax.vmap(report)(root.T)
    covariance = inflation * matmul(reported.T, matmul(variance.total, reported))

    whitened = matmul(condition(task, member), root)
    decrement, eps = jnp.sum(whitened * whitened), jnp.finfo(params.dtype).eps
    # Within a tenth of a standard error, or of what float32 and its tolerance can resolve.
    close = (member.total * decrement < 0.01) | (decrement < 1e-6 * problem.loss.value(params))
    step = contrast(-matmul(root, whitened).reshape(params.shape))
    separating = lax.cond(
        status == Status.SEPARATED,
        lambda: separating_columns(*lax.stop_gradient((member.datafit, params, step)), block),
        lambda: jnp.zeros_like(active),
    )

    reach, slack = (
        jnp.square(jax.vmap(report)(columns.T)).sum(axis=0).reshape(params.shape)
        for columns in (jnp.diag(whitening.scale), whitening.flat)
    )
    flags = jnp.where(slack > 0.1 * eps**0.5 * reach, Flag.NOT_IDENTIFIED, Flag.NONE)
    flags = jnp.where(separating & problem.unpenalised, Flag.SEPARATED, flags)
    constant = jnp.broadcast_to(jnp.append(member.variance == 0, False), params.shape)
    fixed = jnp.where(zeroed, Flag.ZERO, Flag.LEFT_OUT)
    fixed = jnp.where(constant & ~problem.free, Flag.CONSTANT, fixed)

    directions = matmul(root, square_root(variance.own)).T
    if variance.shifts is not None:
        directions = jnp.concatenate([directions, matmul(variance.shifts, root.T)])
    # A row that departs from the columns' exact relation has no estimate: its interval is all.
    directions = jnp.concatenate([0.1 * eps**-0.5 * whitening.flat.T, inflation**0.5 * directions])
    population = variance.population and [inflation**0.5 * leaf for leaf in variance.population]
    return Errors(
        values=report(params).reshape(params.shape),
        covariance=(covariance + covariance.T) / 2,
        flags=jnp.where(reach == 0, fixed, flags).astype(jnp.int32),
        penalised=(problem.free & ~problem.unpenalised).any(),
        at_optimum=valid & close,
        directions=directions.reshape(-1, *params.shape),
        population=population,
    )


def _violation(problem: Problem, params: Array, active: Array) -> Array:
    """The flat optimality condition of the active parameters."""
    return jnp.where(
        active, problem.violation(params, problem.value_and_grad(params)[1]), 0
    ).ravel()


def _rank(flat: Array, scale: Array) -> Array:
    return jnp.round(jnp.square(flat / jnp.where(scale > 0, scale, 1)[:, None]).sum())


def _variance(
    condition: Callable[[engine.Member], Array],
    rebuild: Callable[[Array], engine.Member],
    member: engine.Member,
    whitening: Whitening,
    units: Units,
    robust: bool,
    block: int,
) -> Variance:
    model_based = whitening.information / member.total

    def score(own: Array, learning: Array) -> tuple[Array, Any]:
        learned, weighted = rebuild(learning), rebuild(own).datafit
        datafit = dataclasses.replace(
            learned.datafit, weights=weighted.weights, targets=weighted.targets
        )
        return condition(learned._replace(datafit=datafit)), learned.learned

    if influence.float_leaves(member.learned):
        known = None if robust else model_based
        return influence.two_stage(score, whitening.root, units, block, known)
    if robust:
        return influence.sandwich(lambda c: condition(rebuild(c)), whitening.root, units, block)
    return Variance(model_based, model_based)


def _block(task: Task, member: engine.Member, params: Array) -> int:
    """How many directions to follow through the rows at once."""
    rows, columns = task.shape
    width = 8 * columns if influence.float_leaves(member.learned) else 1
    cells = rows * width * (params.size // (columns + 1))
    return max(1, min(256, (2**24 if on_cpu() else 2**27) // cells))
