"""Solves one member's problem. Callers `vmap` this over row weights, and scan it over penalties."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting import methods, simex
from ulr_jax.fitting.member import Member, pose
from ulr_jax.fitting.sizes import members_per_block
from ulr_jax.fitting.solver_choice import run_solver, stepper_for
from ulr_jax.fitting.task import Task
from ulr_jax.likelihood.latent import Latent
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.solvers.descent import Stepper, descend
from ulr_jax.solvers.implicit import attach_derivative
from ulr_jax.solvers.problem import Limits, Problem, Solution, Start
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, map_in_blocks

_START_TOLERANCE = 0.03


def stepper_of(task: Task, parameters: int) -> Stepper:
    return stepper_for(task.structure, *task.shape, parameters, task.l2.size > 1)


def for_each_target(
    task: Task, member: Member, function: Callable[[Task, Member, Any], Any], extra: Any = None
) -> Any:
    """`function(task, member, extra)`, mapped over targets if each has a model of its own."""
    if not task.structure.separate_targets:
        return function(task, member, extra)
    datafit = member.datafit

    def stacked(array: Array | None) -> Array | None:
        return array if array is not None and array.ndim == 2 else None

    def one(inputs: tuple[Any, ...]) -> Any:
        targets, offset, factor, extra = inputs
        offset = datafit.offset if offset is None else offset
        factor = task.penalty_factor if factor is None else factor
        own = member._replace(datafit=dataclasses.replace(datafit, targets=targets, offset=offset))
        return function(dataclasses.replace(task, penalty_factor=factor), own, extra)

    inputs = (datafit.targets, stacked(datafit.offset), stacked(task.penalty_factor), extra)
    return map_in_blocks(one, inputs, members_per_block(task, targets=1))


def solve(
    task: Task,
    member: Member,
    l1: AnyArray,
    l2: AnyArray,
    start: Start | None = None,
    **flags: bool,
) -> Solution:
    """The member's optimum in the task's scaling, differentiable by everything that defines it.

    `flags` are those of `descend`.
    """
    if member.learned is None:
        return _optimum(task, member, l1, l2, start, flags)
    if task.structure.method == "simex":

        def plain_fit(features: DenseMatrix) -> Solution:
            fitted, softmax = member.datafit, task.structure.outcome == "softmax"
            datafit = methods.make_datafit(
                features, None, None, softmax, fitted.targets, fitted.weights, fitted.offset
            )
            return _optimum(task, member._replace(datafit=datafit), l1, l2, None, {})

        block = members_per_block(task)
        solution = simex.solve(task.features, member.learned, task.key, plain_fit, block)
    else:
        solution = _optimum(task, member, l1, l2, start, flags)
    unidentified, status = ~member.learned.identified, solution.status
    if task.penalty_factor is not None:
        unidentified &= (jnp.atleast_2d(task.penalty_factor) < jnp.inf).any(axis=0)
    status = jnp.where(member.learned.converged, status, jnp.maximum(status, Status.MAX_STEPS))
    flagged = unidentified.any() & (status != Status.INVALID_INPUT)
    status = jnp.where(flagged, Status.NOT_IDENTIFIED, status)
    return solution._replace(status=status.astype(jnp.int32))


def _calibrated(
    task: Task, problem: Problem, latent: Latent, initial: Array, valid: Array
) -> Array:
    """Where the latent fit, which is not convex, starts: near the plain fit to posterior means."""
    problem = dataclasses.replace(problem, loss=latent.calibration(), may_diverge=False)
    limits = Limits(_START_TOLERANCE, 30)
    problem, initial = lax.stop_gradient((problem, initial))
    return descend(problem, stepper_of(task, initial.size), initial, limits, valid=valid).params


def _optimum(
    task: Task,
    member: Member,
    l1: AnyArray,
    l2: AnyArray,
    start: Start | None,
    flags: dict[str, bool],
) -> Solution:
    def solve_one(task: Task, member: Member, start: Start | None) -> Solution:
        problem, initial, valid = pose(task, member, l1, l2)
        if isinstance(member.datafit, Latent) and task.early_stopping is None:
            initial = _calibrated(task, problem, member.datafit, initial, valid)
        constants = lax.stop_gradient((problem, initial, task.limits, start, valid))
        stepper = stepper_of(task, initial.size)
        solution = run_solver(task.structure, stepper, task.early_stopping, flags, *constants)
        params = attach_derivative(solution.params, problem, task.structure.direct)
        if params.ndim == 2:
            # Softmax ignores a shift common to all classes; only a penalty settles it.
            shiftless = problem.unpenalised.all(axis=0, keepdims=True)
            params -= jnp.where(shiftless, params.mean(axis=0, keepdims=True), 0)
        # One class gives its base rate; other invalid input must not pass for a model.
        spoiled = (solution.status == Status.INVALID_INPUT) & (valid | ~task.valid)
        return solution._replace(params=jnp.where(spoiled, jnp.nan, params))

    return for_each_target(task, member, solve_one, start)


def logits(task: Task, member: Member, params: Array) -> Array:
    """The member's predictions for all rows, held-out ones too: (m,), or (K, m)."""
    return for_each_target(task, member, lambda _, own, params: own.datafit.logits(params), params)
