"""Sharing work between fits: each starts from a neighbour, which affects only its speed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.fitting.correction import is_convex
from ulr_jax.fitting.engine import solve, stepper_of
from ulr_jax.fitting.features import learns
from ulr_jax.fitting.sizes import parameter_count
from ulr_jax.fitting.solver_choice import WARM
from ulr_jax.fitting.task import Task
from ulr_jax.fitting.training import TrainingSet, training_set
from ulr_jax.matrices.dense import DenseMatrix, even_parts
from ulr_jax.matrices.scaling import spread_fractions
from ulr_jax.solvers.problem import Limits, Solution, Start
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray

_PILOT_ROWS_PER_PARAMETER = 200


def start_from(solution: Solution) -> Start:
    usable = solution.status == int(Status.CONVERGED)
    return lax.stop_gradient(Start(solution.params, solution.memory, usable, usable & False))


def cold_start(task: Task) -> Start | None:
    """A start that no solver will use, to begin a scan with."""
    if not shares_starts(task):
        return None
    stack, size = task.targets.shape[:-1], task.shape[1] + 1
    params = jnp.zeros((*stack, size), task.targets.dtype)
    unusable = jnp.zeros(stack if task.spec.likelihood.separate else (), bool)
    if task.tactics.solver == "row-space":
        return Start(params, jnp.zeros_like(task.targets), unusable, unusable)
    if task.spec.likelihood.separate:
        return Start(params, jax.vmap(stepper_of(task, size).blank)(params), unusable, unusable)
    return Start(params, stepper_of(task, params.size).blank(params), unusable, unusable)


def shares_starts(task: Task) -> bool:
    """Whether a fit ends at the same point from any start, so that it may use a neighbour's."""
    spec, stops_early = task.spec, task.early_stopping is not None
    convex = is_convex(spec.method) and not spec.firth and spec.label_accuracy is None
    return convex and not stops_early and task.tactics.solver in WARM


def penalty_pairs(l1: AnyArray, l2: AnyArray) -> tuple[Array, Array]:
    """Every (l1, l2) of a grid, flat, with l2 changing fastest."""
    l1, l2 = jnp.meshgrid(jnp.ravel(l1), jnp.ravel(l2), indexing="ij")
    return l1.ravel(), l2.ravel()


def along_penalties(
    task: Task,
    training: TrainingSet,
    start: Start | None,
    keep: Callable[[Solution], Any],
    **flags: bool,
) -> tuple[Any, Start | None]:
    """Solves at each of `penalty_pairs`, each from the one before.

    Returns:
        `keep(solution)` for each pair, stacked; and a start for a neighbouring problem.
    """
    pairs = penalty_pairs(task.l1, task.l2)

    def stage(start: Start | None, pair: tuple[Array, Array]) -> tuple[Start | None, Any]:
        solution = solve(task, training, *pair, start, **flags)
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
    checkable = task.tactics.direct or task.tactics.solver == "newton-cg"
    if learns(task) or not (single and checkable and shares_starts(task)):
        return None
    # The subsets' optima lie further from this one than such a tolerance leaves it. On separated
    # data, these limits also end the fit before rounding can hide the separation.
    limits = Limits(jnp.maximum(task.limits.tol, 3e-3), jnp.minimum(task.limits.max_steps, 80))
    task = dataclasses.replace(task, limits=limits)
    start = start_from(_pilot_fit(task, task.l1.reshape(()), task.l2.reshape(()), rough=True))
    return dataclasses.replace(start, saw_held_out=True)


def pilot_rows(task: Task) -> np.ndarray | None:
    """An evenly spread sample that can stand in for tall dense data; None if none pays.

    It is taken at these places in each of the rows' `even_parts`, so that no row leaves its device.
    """
    rows, size = task.shape[0], parameter_count(task)
    count = max(4096, min(_PILOT_ROWS_PER_PARAMETER * size, rows // 16))
    plain = isinstance(task.features, DenseMatrix) and task.tactics.direct
    if not plain or rows < 8 * count or count < 30 * size:
        return None
    parts = even_parts(rows)
    return (spread_fractions(-(-count // parts)) * (rows // parts)).astype(np.int32)


def pilot(task: Task, l1: AnyArray, l2: AnyArray) -> Start:
    """A start and its curvature, for a fit to the task's rows and perhaps to more."""
    solution = _pilot_fit(task, l1, l2, rough=False)
    start = start_from(solution)
    # If some of the rows have a finite optimum and full rank, then so have all of them.
    return dataclasses.replace(start, bounded=start.usable & solution.full_rank)


def _pilot_fit(task: Task, l1: AnyArray, l2: AnyArray, rough: bool) -> Solution:
    """A fit to all rows, or to `pilot_rows`, that ends with exact curvature."""
    (task, l1, l2), rows = lax.stop_gradient((task, l1, l2)), pilot_rows(task)
    if rows is not None:
        parts, columns = even_parts(task.shape[0]), task.shape[1]

        def sample(array: AnyArray) -> AnyArray:
            stack = array.shape[:-1]
            return array.reshape(*stack, parts, -1)[..., rows].reshape(*stack, -1)

        targets, weights, offset = jax.tree.map(sample, (task.targets, task.weights, task.offset))
        values = task.features.values.reshape(parts, task.shape[0] // parts, columns)[:, rows]
        features = DenseMatrix(values.reshape(parts * len(rows), columns))
        task = dataclasses.replace(
            task, features=features, targets=targets, weights=weights, offset=offset
        )
    return solve(task, training_set(task), l1, l2, exact_memory=True, rough=rough)
