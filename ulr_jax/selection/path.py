"""Regularisation paths: one fit for each penalty, each starting from the one before."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import (
    Estimates,
    FitOptions,
    Model,
    Task,
    TrainingSet,
    along_penalties,
    assemble,
    at_each_penalty,
    check_count,
    correct,
    estimates,
    for_each_target,
    pad_task,
    penalised_problem,
    prepare,
    report,
    runs_from_python,
    solve,
    solve_task,
    stack_on_host,
    training_set,
    with_knots,
    without_padding,
)
from ulr_jax.programs import stage
from ulr_jax.selection.fold_fits import unflatten_penalties
from ulr_jax.solvers.problem import Solution
from ulr_jax.tracing import AnyArray


@follows_its_data
def l1_grid(
    X: Any,
    y: Any,
    *,
    count: int = 50,
    min_ratio: float | None = None,
    key: Array | None = None,
    **options: Unpack[FitOptions],
) -> Array:
    """`count` values of `l1`, falling geometrically from the least that zeroes every coefficient.

    Args:
        X: As in `fit`.
        y: As in `fit`.
        count: How many values. Static.
        min_ratio: The last value over the first: by default 1e-3, or 1e-2 with more features
            than rows.
        key: As in `fit`.
        **options: `fit`'s, since weights, scaling, offsets and penalty factors move the grid.
    """
    options["l1"], options["l2"] = 1.0, 0.0
    prepared = prepare(X, y, key=key, **options)
    fractions = _fractions(prepared.task, count, min_ratio)
    grid, status = _grid(correct(pad_task(prepared.task))[0], fractions)
    report(prepared, status)
    return grid


def _fractions(task: Task, count: int, min_ratio: float | None) -> AnyArray:
    if min_ratio is None:
        min_ratio = 1e-2 if task.shape[0] < task.shape[1] else 1e-3
    if isinstance(min_ratio, int | float) and not 0 < min_ratio <= 1:
        raise ValueError(f"min_ratio must lie in (0, 1], got {min_ratio}")
    return min_ratio ** np.linspace(0, 1, check_count("count", count, 1))


@stage
def _grid(task: Task, fractions: Array) -> tuple[Array, Array]:
    training = training_set(task)
    null = solve(task, training, jnp.finfo(task.targets.dtype).max ** 0.6, 0.0)

    def largest(task: Task, training: TrainingSet, params: Array) -> Array:
        problem, _, _ = penalised_problem(task, training, 1.0, 0.0)
        assert problem.l1 is not None
        gradient = jnp.abs(problem.value_and_grad(params)[1])
        return jnp.where(
            problem.l1 > 0, gradient / jnp.where(problem.l1 > 0, problem.l1, 1), 0
        ).max()

    # The margin keeps rounding from letting a coefficient in at the first value.
    top = for_each_target(task, training, largest, null.params).max() * (1 + 1e-5)
    return top * fractions.astype(top.dtype), null.status


@follows_its_data
def path(
    X: Any,
    y: Any,
    *,
    count: int = 50,
    min_ratio: float | None = None,
    key: Array | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Fits a model at each penalty of a grid.

    The grid is a vector `l1`, a vector `l2` or both. With neither, it is `l1_grid`, to which
    `count` and `min_ratio` go. Other options are `fit`'s.

    Returns:
        A batch of models with one leading axis for each vector penalty: `coef` is (count, d) and
        `l1` is (count,). Take one out with `models[i]`.

    Example:
        >>> models = path([[0], [0], [1], [1]], [0, 1, 0, 1], weights=[36, 4, 28, 12], count=5)
        >>> round(float(models.l1[0]), 4), float(models[0].coef[0])
        (0.05, 0.0)
    """
    if "l1" not in options and np.ndim(options.get("l2", 0.0)) == 0:
        options["l1"] = l1_grid(X, y, count=count, min_ratio=min_ratio, key=key, **options)
    prepared = prepare(X, y, key=key, penalty_grid=True, **options)
    prepared = prepared._replace(task=with_knots(prepared.task))
    shape = prepared.task.l1.shape + prepared.task.l2.shape
    if not shape:
        raise ValueError("a path needs l1 or l2 as a vector; leave l1 out for the default grid")
    models = assemble(prepared, without_padding(_fit_path(prepared.task), prepared.task), shape)
    report(prepared, models.status)
    return models


def _fit_path(task: Task) -> Estimates:
    task = pad_task(task, batch=True)
    if not runs_from_python(task):
        return _path(task)
    own, population = correct(task)
    fits = [solve_task(one)._replace(population=population) for one in at_each_penalty(own)]
    return stack_on_host(fits, task.l1.shape + task.l2.shape)


@stage
def _path(task: Task) -> Estimates:
    task, population = correct(task)

    def keep(solution: Solution) -> Estimates:
        return estimates(task.scaling, solution)._replace(population=population)

    found, _ = along_penalties(task, training_set(task), None, keep)
    return jax.tree.map(lambda leaf: unflatten_penalties(task, leaf, 0), found)
