"""One member of a batch, from its row weights to its solution.

A fold, a bootstrap draw and a single fit are all the same thing: row weights over a shared
`Task`. Callers `vmap` these functions over the weights, and scan them over penalties.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.losses.datafit import AutodiffCurvature, Datafit, Moments, Objective
from ulr_jax.losses.firth import Firth
from ulr_jax.losses.latent import Latent
from ulr_jax.losses.latent_softmax import LEAST_POINTS
from ulr_jax.losses.misclassified import Misclassified
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.frame import spread_fractions
from ulr_jax.model import methods, simex
from ulr_jax.model.solver_choice import WARM, run_solver, stepper_for
from ulr_jax.model.task import Task
from ulr_jax.solvers.descent import Stepper, descend
from ulr_jax.solvers.implicit import attach_derivative
from ulr_jax.solvers.linear import factor
from ulr_jax.solvers.problem import Limits, Problem, Solution, Start
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, map_in_blocks, on_cpu, sum_along

_PILOT_ROWS_PER_PARAMETER = 200
# Heavy tails lift a column's mean square far above the curvature near the optimum.
_LARGEST_MEAN_SQUARE = 16.0
_START_TOLERANCE = 0.03


class Member(NamedTuple):
    """What one fit has learned from its own rows, before any penalty is chosen."""

    datafit: Datafit
    learned: Any
    total: Array
    """The training rows' total weight."""
    variance: Array | None
    """Of each column in the task's frame, exactly 0 if constant; None where nothing needs it."""
    mean_square: Array | None


def row_counts(task: Task) -> Array:
    ones = jnp.ones(task.shape[0], task.targets.dtype)
    return ones if task.weights is None else task.weights


def build_member(task: Task, counts: Array | None = None) -> Member:
    """The member that trains on rows with these counts; by default, on the task's own."""
    structure = task.structure
    # The frame's centre already zeroes a dense column that is constant over all rows.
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
    """One problem in the task's frame, its cold start, and whether it is valid."""
    datafit, structure = member.datafit, task.structure
    shares = datafit.class_shares()
    initial = datafit.null_params(lax.stop_gradient(shares))
    if task.early_stopping is not None:
        l2 = jnp.where(l2 == 0, task.early_stopping.ridge / member.total, l2)
    unit, varies = task.frame.scale, jnp.asarray(True)
    if member.variance is not None:
        # Without an intercept, a constant column stands in for one.
        square = jnp.where(
            member.variance != 0, member.variance, 0 if structure.intercept else member.mean_square
        )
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
        wanted = per_parameter(scalar * factor, 0.0)
        value = (
            wanted
            * per_parameter(jnp.clip(unit, limit ** (-1 / power), limit ** (1 / power)), 0.0)
            ** power
        )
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


def _stepper(task: Task, parameters: int) -> Stepper:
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
    """The member's optimum in the task's frame, differentiable by everything that defines it.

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
    return descend(problem, _stepper(task, initial.size), initial, limits, valid=valid).params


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
        constants: tuple[Problem, Array, Limits, Start | None, Array]
        constants = lax.stop_gradient((problem, initial, task.limits, start, valid))
        stepper = _stepper(task, initial.size)
        solution = run_solver(task.structure, stepper, task.early_stopping, *constants, **flags)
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


def start_from(solution: Solution, *, borrowed: bool = False, bounded: AnyArray = False) -> Start:
    converged = solution.status == Status.CONVERGED
    start = Start(solution.params, solution.memory, converged, converged & bounded, borrowed)
    return lax.stop_gradient(start)


def cold_start(task: Task) -> Start | None:
    """A start that no solver will use, to begin a scan with."""
    if not shares_starts(task):
        return None
    stack, size = task.targets.shape[:-1], task.shape[1] + 1
    params = jnp.zeros((*stack, size), task.targets.dtype)
    unusable = jnp.zeros(stack if task.structure.separate_targets else (), bool)
    if task.structure.solver == "row-space":
        return Start(params, jnp.zeros_like(task.targets), unusable, unusable)
    if task.structure.separate_targets:
        return Start(params, jax.vmap(_stepper(task, size).blank)(params), unusable, unusable)
    return Start(params, _stepper(task, params.size).blank(params), unusable, unusable)


def shares_starts(task: Task) -> bool:
    """Whether a fit ends at the same point from any start, so that it may use a neighbour's."""
    structure, stops_early = task.structure, task.early_stopping is not None
    convex = (
        methods.is_convex(structure.method) and not structure.firth and task.label_accuracy is None
    )
    return convex and not stops_early and structure.solver in WARM


def penalty_pairs(l1: AnyArray, l2: AnyArray) -> tuple[Array, Array]:
    """Every (l1, l2) of a grid, flat, with l2 changing fastest."""
    l1, l2 = jnp.meshgrid(jnp.ravel(l1), jnp.ravel(l2), indexing="ij")
    return l1.ravel(), l2.ravel()


def along_penalties(
    task: Task, member: Member, start: Start | None, keep: Callable[[Solution], Any], **flags: bool
) -> tuple[Any, Start | None]:
    """Solves at each of `penalty_pairs`, each from the one before.

    Returns:
        `keep(solution)` for each pair, stacked; and a start for a neighbouring problem.
    """
    pairs = penalty_pairs(task.l1, task.l2)

    def stage(start: Start | None, pair: tuple[Array, Array]) -> tuple[Start | None, Any]:
        solution = solve(task, member, *pair, start, **flags)
        return start_from(solution) if shares_starts(task) else None, keep(solution)

    if len(pairs[0]) == 1:
        start, kept = stage(start, (pairs[0][0], pairs[1][0]))
        return jax.tree.map(lambda leaf: leaf[None], kept), start
    start, kept = lax.scan(stage, cold_start(task) if start is None else start, pairs)
    return kept, start


def shared_start(task: Task) -> Start | None:
    """A start for fits to subsets of the task's rows, where one pays."""
    single = task.l1.size == task.l2.size == 1
    # Without a rank check, tied L1 solutions would be settled by rows outside the subset. A start
    # in the space of rows loses most of its worth when some of them go.
    checkable = task.structure.direct or task.structure.solver == "newton-cg"
    if not (single and checkable and shares_starts(task)):
        return None
    return pilot(task, task.l1.reshape(()), task.l2.reshape(()), borrowed=True)


def pilot_rows(task: Task) -> np.ndarray | None:
    """An evenly spread sample that can stand in for tall dense data; None if none pays."""
    rows, size = task.shape[0], _parameters(task)
    count = max(4096, min(_PILOT_ROWS_PER_PARAMETER * size, rows // 16))
    plain = isinstance(task.features, DenseMatrix) and task.structure.direct
    if not plain or rows < 8 * count or count < 30 * size:
        return None
    return (spread_fractions(count) * rows).astype(np.int32)


def pilot(task: Task, l1: AnyArray, l2: AnyArray, *, borrowed: bool) -> Start:
    """A start and its curvature, from one fit to all rows or to a sample of them.

    Args:
        borrowed: Whether the fits that use it train on only some of the task's rows.
    """
    task, rows = lax.stop_gradient(task), pilot_rows(task)
    if rows is not None:
        targets, weights, offset = jax.tree.map(
            lambda array: array[..., rows], (task.targets, task.weights, task.offset)
        )
        features = DenseMatrix(task.features.values[rows])
        task = dataclasses.replace(
            task, features=features, targets=targets, weights=weights, offset=offset
        )
    solution = solve(task, build_member(task), *lax.stop_gradient((l1, l2)), exact_memory=True)
    # If some of the rows have a finite optimum and full rank, then so have all of them.
    return start_from(solution, borrowed=borrowed, bounded=solution.full_rank & (not borrowed))


def _parameters(task: Task) -> int:
    classes = len(task.targets) if task.structure.outcome == "softmax" else 1
    return classes * (task.shape[1] + 1)


def _member_cells(task: Task, targets: int | None) -> int:
    """Roughly how many numbers one member works on."""
    (rows, columns), size = task.shape, _parameters(task)
    targets = task.targets.size // rows if targets is None else targets
    cells = targets * (4 * rows + 12 * columns)
    if task.structure.solver == "row-space":
        cells = targets * (12 * rows + 4 * columns)
    if task.structure.direct:
        cells += targets * (4 * size * (columns + 1) + min(rows, 4096) * columns // 4)
    if task.structure.method in methods.CORRECTIONS:
        points = LEAST_POINTS if task.structure.outcome == "softmax" else 8
        if task.features.deviations is not None:
            points *= len(task.features.deviations.array)
        cells += 4 * task.features.covariance_size + 4 * rows * (2 * columns + points * targets)
    return cells


def members_per_block(task: Task, targets: int | None = None) -> int:
    """How many fits to hold at once: enough for wide products, in bounded memory."""
    cells = _member_cells(task, targets)
    if not on_cpu():
        return max(1, 2**30 // cells)
    return max(1, min(2**26 // cells, max(32, 2**21 // cells)))
