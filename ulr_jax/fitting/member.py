"""One member of a batch: what its row weights make of a task, and the problem that it poses.

A fold, a bootstrap draw and a single fit are all the same thing: row weights over a shared `Task`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting import methods
from ulr_jax.fitting.task import Task
from ulr_jax.likelihood.datafit import AutodiffCurvature, Datafit, Moments, Objective
from ulr_jax.likelihood.firth import Firth
from ulr_jax.likelihood.misclassified import Misclassified
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.solvers.linear import factor
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, sum_along

# Heavy tails lift a column's mean square far above the curvature near the optimum.
_LARGEST_MEAN_SQUARE = 16.0


class Member(NamedTuple):
    """What one fit has learned from its own rows, before any penalty is chosen."""

    datafit: Datafit
    learned: Any
    total: Array
    """The training rows' total weight."""
    variance: Array | None
    """Of each column in the task's scaling, exactly 0 if constant; None where nothing needs it."""
    mean_square: Array | None


def row_counts(task: Task) -> Array:
    ones = jnp.ones(task.shape[0], task.targets.dtype)
    return ones if task.weights is None else task.weights


def build_member(task: Task, counts: Array | None = None) -> Member:
    """The member that trains on rows with these counts; by default, on the task's own."""
    structure = task.structure
    # The scaling's centre already zeroes a dense column that is constant over all rows.
    measure = counts is not None or structure.standardize
    measure |= not isinstance(task.features, DenseMatrix)
    features = task.features
    if counts is not None and isinstance(features, DenseMatrix):
        features = features.for_batches()
    counts = row_counts(task) if counts is None else counts
    learned = methods.learn(task, counts)
    shares = _normalised(counts)
    datafit = datafit_of(task, features, learned, shares)
    if task.class_weight is not None or structure.balanced:
        datafit = dataclasses.replace(datafit, weights=_normalised(datafit.weights))
    variance, mean_square = spread(datafit.moments(shares)) if measure else (None, None)
    if learned is not None and variance is not None:
        variance = jnp.where(learned.identified, variance, 0)  # This holds the coefficient at 0.
    return Member(datafit, learned, counts.sum(), variance, mean_square)


def datafit_of(task: Task, features: Any, learned: Any, shares: Array) -> Datafit:
    """The loss of rows with these shares of the weight, times their class weights."""
    targets, weights = _weigh_classes(task, shares)
    method, softmax = task.structure.method, task.structure.outcome == "softmax"
    return methods.make_datafit(features, learned, method, softmax, targets, weights, task.offset)


def spread(moments: Moments) -> tuple[Array, Array]:
    """A `Member`'s variance and mean square, from moments under weights that sum to one."""
    variance = moments.second - moments.first * moments.first
    constant = variance <= 64 * jnp.finfo(variance.dtype).eps * moments.second
    return jnp.where(constant, 0, variance), moments.second


def _normalised(weights: Array) -> Array:
    total = weights.sum()
    return weights / jnp.where(total > 0, total, 1)


def _weigh_classes(task: Task, shares: Array) -> tuple[Array, Array]:
    """Targets and row weights, with the class weights folded in."""
    targets, class_weight = task.targets, task.class_weight
    if class_weight is None and not task.structure.balanced:
        return targets, shares
    membership = targets if targets.ndim == 2 else jnp.stack([1 - targets, targets])
    if class_weight is None:
        totals = jnp.sum(membership * shares[None, :], axis=1)
        class_weight = 1 / jnp.where(totals > 0, totals, 1)
    factor = sum_along(membership * class_weight[:, None])
    if targets.ndim == 1:
        # A probability label is part of a row in each class. Whole labels must stay exact.
        reweighted = targets * class_weight[1] / jnp.where(factor > 0, factor, 1)
        targets = jnp.where(targets == 1, 1, reweighted)
    return targets, shares * factor


def pose(task: Task, member: Member, l1: AnyArray, l2: AnyArray) -> tuple[Problem, Array, Array]:
    """One problem in the task's scaling, its cold start, and whether it is valid."""
    datafit, structure = member.datafit, task.structure
    shares = datafit.class_shares()
    initial = datafit.null_params(lax.stop_gradient(shares))
    if task.early_stopping is not None:
        l2 = jnp.where(l2 == 0, task.early_stopping.ridge / member.total, l2)
    unit, varies = task.scaling.scale, jnp.asarray(True)
    if member.variance is not None:
        # Without an intercept, a constant column stands in for one.
        constant = 0 if structure.intercept or member.mean_square is None else member.mean_square
        square = jnp.where(member.variance != 0, member.variance, constant)
        varies = square != 0
        if structure.standardize:
            unit = jnp.sqrt(jnp.where(varies, square, 1))
    factor = 1.0 if task.penalty_factor is None else task.penalty_factor
    included = factor < jnp.inf
    factor = jnp.where(included, factor, 0)

    def per_parameter(per_feature: AnyArray, intercept: float | bool) -> Array:
        features = jnp.broadcast_to(per_feature, initial[..., :-1].shape)
        return jnp.concatenate([features, jnp.full((*initial.shape[:-1], 1), intercept)], axis=-1)

    def strength(scalar: AnyArray, power: int) -> Array:
        # Extreme units could overflow a strength, or round it away and leave none.
        limit = jnp.finfo(initial.dtype).max ** 0.6
        bounded = per_parameter(jnp.clip(unit, limit ** (-1 / power), limit ** (1 / power)), 0.0)
        value = per_parameter(scalar * factor, 0.0) * bounded**power
        return jnp.minimum(value, limit).astype(initial.dtype)

    mean_square = _LARGEST_MEAN_SQUARE if member.mean_square is None else member.mean_square
    free = per_parameter(included, structure.intercept) & per_parameter(varies, True)
    initial = jnp.where(free, initial, 0)
    problem = Problem(
        loss=_loss(task, member, initial, free),
        l1=strength(l1, 1) if structure.has_l1 else None,
        l2=strength(l2, 2),
        free=free,
        curvature_bound=per_parameter(jnp.clip(mean_square, 1e-12, _LARGEST_MEAN_SQUARE), 1.0) / 4,
        may_diverge=False,
    )
    may_diverge = problem.unpenalised[..., :-1].any() | (shares == 0).any()
    problem = dataclasses.replace(problem, may_diverge=may_diverge & (not structure.firth))
    return problem, initial, task.valid & ((shares > 0).sum() > 1)


def _loss(task: Task, member: Member, initial: Array, free: Array) -> Objective:
    """The member's datafit, as the task's options modify it."""
    loss: Objective = member.datafit
    if task.label_accuracy is not None:
        loss = Misclassified(member.datafit, task.label_accuracy)
    if task.structure.curvature == "autodiff":
        loss = AutodiffCurvature(loss)
    if task.structure.firth:
        information = lax.stop_gradient(loss.hessian(initial))
        loss = Firth(loss, member.total, factor(information, free.ravel()).independent)
    return loss
