"""Solves one fit's problem. Callers `vmap` this over row counts, and scan it over penalties."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting import correction, expansion, projection
from ulr_jax.fitting.features import Corrected, make_datafit
from ulr_jax.fitting.sizes import fits_per_block
from ulr_jax.fitting.solver_choice import run_solver, stepper_for
from ulr_jax.fitting.task import Task
from ulr_jax.fitting.training import TrainingSet, penalised_problem
from ulr_jax.likelihood.latent_terms import LatentTerms
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.solvers.descent import Stepper
from ulr_jax.solvers.implicit import attach_derivative
from ulr_jax.solvers.problem import Solution, Start
from ulr_jax.solvers.whitening import whitened
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, map_in_blocks, matmul


def stepper_of(task: Task, parameters: int) -> Stepper:
    return stepper_for(task.tactics, *task.shape, parameters, task.l2.size > 1)


def for_each_target[Extra, T](
    task: Task,
    training: TrainingSet,
    function: Callable[[Task, TrainingSet, Extra], T],
    extra: Extra,
) -> T:
    """`function(task, training, extra)`, mapped over targets if each has a model of its own."""
    if not task.spec.likelihood.separate:
        return function(task, training, extra)
    datafit, shared_factor = training.datafit, task.spec.penalty_factor

    def stacked(array: Array | None) -> Array | None:
        return array if array is not None and array.ndim == 2 else None

    def one(inputs: tuple[Any, ...]) -> T:
        targets, offset, factor, extra = inputs
        offset = datafit.offset if offset is None else offset
        own = dataclasses.replace(datafit, targets=targets, offset=offset)
        factor = shared_factor if factor is None else factor
        return function(
            task.with_spec(penalty_factor=factor), training._replace(datafit=own), extra
        )

    inputs = (datafit.targets, stacked(datafit.offset), stacked(shared_factor), extra)
    return map_in_blocks(one, inputs, fits_per_block(task, targets=1))


def solve(
    task: Task,
    training: TrainingSet,
    l1: AnyArray,
    l2: AnyArray,
    start: Start | None = None,
    **flags: bool,
) -> Solution:
    """The optimum in the task's scaling, differentiable by everything that defines it.

    `flags` are those of `descend`.
    """
    features = task.features
    if not isinstance(features, Corrected):
        return _optimum(task, training, l1, l2, start, flags)
    if task.spec.projects:

        def optimum(task: Task, training: TrainingSet, l1: AnyArray, l2: AnyArray) -> Solution:
            return _optimum(task, training, l1, l2, None, {})

        def project(own: Task, training: TrainingSet, _: None) -> Solution:
            own = own.with_spec(outcome="binary") if own.spec.likelihood.separate else own
            return projection.solve(own, training, l1, l2, optimum)

        solution = for_each_target(task, training, project, None)
    elif features.source is None:
        solution = _optimum(task, training, l1, l2, start, flags)
    else:

        def plain_fit(noisier: DenseMatrix) -> Solution:
            rows, terms = training.datafit, task.spec.terms
            noisier = (
                noisier if terms is None else expansion.of_scaled(terms, task.scaling, noisier)
            )
            datafit = make_datafit(task.spec, noisier, rows.targets, rows.weights, rows.offset)
            return _optimum(task, training._replace(datafit=datafit), l1, l2, None, {})

        block = fits_per_block(task)
        solution = correction.extrapolate(*features.source, task.key, plain_fit, block)
    unidentified, status = ~features.identified, solution.status
    if task.spec.penalty_factor is not None:
        unidentified &= (jnp.atleast_2d(task.spec.penalty_factor) < jnp.inf).any(axis=0)
    status = jnp.where(features.converged, status, jnp.maximum(status, int(Status.MAX_STEPS)))
    crowded = ~features.determined & (l1 == 0) & (l2 == 0)
    flagged = (unidentified.any() | crowded) & (status != int(Status.INVALID_INPUT))
    status = jnp.where(flagged, int(Status.NOT_IDENTIFIED), status)
    return solution._replace(status=status.astype(jnp.int32))


def _optimum(
    task: Task,
    training: TrainingSet,
    l1: AnyArray,
    l2: AnyArray,
    start: Start | None,
    flags: dict[str, bool],
) -> Solution:
    def solve_one(task: Task, training: TrainingSet, start: Start | None) -> Solution:
        problem, initial, valid = penalised_problem(task, training, l1, l2)
        posed, rest = lax.stop_gradient((problem, (initial, task.limits, start, valid)))
        stepper, mixing = stepper_of(task, initial.size), None
        if type(posed.loss) is LatentTerms and task.tactics.solver == "newton":
            posed, mixing = whitened(posed, posed.loss)
        solution = run_solver(task.tactics, stepper, task.early_stopping, flags, posed, *rest)
        if mixing is not None:
            solution = solution._replace(params=matmul(mixing, solution.params))
        params = attach_derivative(solution.params, problem, task.tactics.direct)
        params = task.spec.likelihood.settle(params, problem.unpenalised)
        # One class gives its base rate; other invalid input must not pass for a model.
        spoiled = (solution.status == int(Status.INVALID_INPUT)) & (valid | ~task.valid)
        return solution._replace(params=jnp.where(spoiled, jnp.nan, params))

    return for_each_target(task, training, solve_one, start)


def fitted_logits(task: Task, training: TrainingSet, params: Array) -> Array:
    """The predictions for all rows, held-out ones too: (m,), or (K, m)."""
    return for_each_target(task, training, lambda _, own, at: own.datafit.logits(at), params)
