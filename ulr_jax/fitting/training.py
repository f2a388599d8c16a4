"""The rows that one fit trains on, and the penalised problem that it solves.

A fold, a bootstrap draw and a single fit differ only in the counts that they give the rows of a
shared `Task`.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting.features import Corrected, make_datafit
from ulr_jax.fitting.task import Task, row_counts
from ulr_jax.likelihood import parameters
from ulr_jax.likelihood.datafit import AutodiffCurvature, Datafit, Moments, Objective
from ulr_jax.likelihood.firth import Firth
from ulr_jax.likelihood.misclassified import Misclassified
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.solvers.linear import factor
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray

# Heavy tails lift a column's mean square far above the curvature near the optimum.
_LARGEST_MEAN_SQUARE = 16.0


class TrainingSet(NamedTuple):
    """The loss on one fit's rows and the statistics of its columns, which no penalty changes."""

    datafit: Datafit
    total: Array
    """The rows' total weight."""
    variance: Array | None
    """Of each scaled column, exactly 0 if constant; None where nothing needs it."""
    mean_square: Array | None


def training_set(task: Task, counts: Array | None = None) -> TrainingSet:
    """The task's rows with these counts; by default, with its own weights.

    Uncertain features must have been through `correct`, with the same counts.
    """
    features = task.features
    dense = isinstance(features, DenseMatrix)
    # The scaling's centre already zeroes a dense column that is constant over all rows.
    measure = counts is not None or task.tactics.variances or not dense
    if counts is not None and dense:
        task = dataclasses.replace(task, features=features.for_batches())
    counts = jnp.asarray(row_counts(task) if counts is None else counts)
    shares = _normalised(counts)
    datafit = datafit_of(task, shares)
    if task.spec.class_weight is not None or task.spec.balanced:
        datafit = dataclasses.replace(datafit, weights=_normalised(datafit.weights))
    variance, mean_square = spread(datafit.moments(shares)) if measure else (None, None)
    if isinstance(features, Corrected) and variance is not None:
        variance = jnp.where(features.identified, variance, 0)  # This holds the coefficient at 0.
    return TrainingSet(datafit, counts.sum(), variance, mean_square)


def datafit_of(task: Task, shares: Array) -> Datafit:
    """The loss of rows with these shares of the weight, times their class weights."""
    features = task.features.posterior if isinstance(task.features, Corrected) else task.features
    return make_datafit(task.spec, features, *_weigh_classes(task, shares), task.offset)


def spread(moments: Moments) -> tuple[Array, Array]:
    """The columns' variance and mean square, from moments under weights that sum to one."""
    variance = moments.second - moments.first * moments.first
    constant = variance <= 64 * jnp.finfo(variance.dtype).eps * moments.second
    return jnp.where(constant, 0, variance), moments.second


def _normalised(weights: Array) -> Array:
    total = weights.sum()
    return weights / jnp.where(total > 0, total, 1)


def _weigh_classes(task: Task, shares: Array) -> tuple[Array, Array]:
    """Targets and row weights, with the class weights folded in."""
    targets, class_weight = task.targets, task.spec.class_weight
    if class_weight is None and not task.spec.balanced:
        return targets, shares
    membership = task.spec.likelihood.memberships(targets)
    if class_weight is None:
        totals = jnp.sum(membership * shares[None, :], axis=1)
        class_weight = 1 / jnp.where(totals > 0, totals, 1)
    factor = (membership * class_weight[:, None]).sum(axis=0)
    if targets.ndim == 1:
        # A probability label is part of a row in each class. Whole labels must stay exact.
        reweighted = targets * class_weight[1] / jnp.where(factor > 0, factor, 1)
        targets = jnp.where(targets == 1, 1, reweighted)
    return targets, shares * factor


def penalised_problem(
    task: Task, training: TrainingSet, l1: AnyArray, l2: AnyArray
) -> tuple[Problem, Array, Array]:
    """One problem in the task's scaling, the parameters to start from, and whether it is valid."""
    datafit, spec = training.datafit, task.spec
    shares = datafit.class_shares()
    initial = datafit.null_params(lax.stop_gradient(shares))
    if task.early_stopping is not None:
        l2 = jnp.where(l2 == 0, task.early_stopping.ridge / training.total, l2)
    unit, varies = task.scaling.scale, jnp.asarray(True)
    if training.variance is not None:
        # Without an intercept, a constant column stands in for one.
        constant = 0 if spec.intercept or training.mean_square is None else training.mean_square
        square = jnp.where(training.variance != 0, training.variance, constant)
        varies = square != 0
        unit = jnp.where(spec.standardize, jnp.sqrt(jnp.where(varies, square, 1)), unit)
    factor = 1.0 if spec.penalty_factor is None else spec.penalty_factor
    included = factor < jnp.inf
    factor = jnp.where(included, factor, 0)

    def per_parameter(per_feature: AnyArray, intercept: float | bool) -> Array:
        slopes = jnp.broadcast_to(per_feature, parameters.slopes(initial).shape)
        return parameters.join(slopes, intercept)

    def strength(scalar: AnyArray, power: int) -> Array:
        # Extreme units could overflow a strength, or round it away and leave none.
        limit = jnp.finfo(initial.dtype).max ** 0.6
        bounded = per_parameter(jnp.clip(unit, limit ** (-1 / power), limit ** (1 / power)), 0.0)
        value = per_parameter(scalar * factor, 0.0) * bounded**power
        return jnp.minimum(value, limit).astype(initial.dtype)

    mean_square = _LARGEST_MEAN_SQUARE if training.mean_square is None else training.mean_square
    free = per_parameter(included, spec.intercept) & per_parameter(varies, True)
    initial = jnp.where(free, initial, 0)
    problem = Problem(
        loss=_loss(task, training, initial, free),
        l1=strength(l1, 1) if task.tactics.has_l1 else None,
        l2=strength(l2, 2),
        free=free,
        curvature_bound=per_parameter(jnp.clip(mean_square, 1e-12, _LARGEST_MEAN_SQUARE), 1.0) / 4,
        may_diverge=False,
    )
    may_diverge = parameters.slopes(problem.unpenalised).any() | (shares == 0).any()
    problem = dataclasses.replace(problem, may_diverge=may_diverge & (not spec.firth))
    return problem, initial, task.valid & ((shares > 0).sum() > 1)


def _loss(task: Task, training: TrainingSet, initial: Array, free: Array) -> Objective:
    """The datafit, as the task's options modify it."""
    loss: Objective = training.datafit
    if task.spec.label_accuracy is not None:
        loss = Misclassified(training.datafit, task.spec.label_accuracy)
    if task.tactics.curvature == "autodiff":
        loss = AutodiffCurvature(loss)
    if task.spec.firth:
        information = lax.stop_gradient(loss.hessian(initial))
        loss = Firth(loss, training.total, factor(information, free.ravel()).independent)
    return loss
