"""Minibatch training with any optax optimiser, for rows that come only once."""

from typing import TYPE_CHECKING, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.fitting import (
    FitOptions,
    Model,
    Task,
    assemble,
    estimates,
    penalised_problem,
    report,
    training_set,
)
from ulr_jax.programs import stage
from ulr_jax.solvers.problem import Problem, Solution
from ulr_jax.status import Status
from ulr_jax.streaming.block_tasks import block_task, prepare_from_block
from ulr_jax.streaming.blocks import Source, check_block, read_blocks
from ulr_jax.tracing import AnyArray, round_up

if TYPE_CHECKING:
    import optax


class _State(NamedTuple):
    params: AnyArray
    average: AnyArray
    memory: "optax.OptState"
    steps: AnyArray
    mean_value: AnyArray


def fit_stream(
    batches: Source, optimiser: "optax.GradientTransformation", **options: Unpack[FitOptions]
) -> Model:
    """Takes one optimiser step for each batch, and returns an average of the later iterates.

    The first batch settles the labels and the centring and scaling under which the optimiser
    works, so one learning rate serves raw features. Each batch should be a random sample of the
    rows. The result is near the optimum, not at it: its status is `STOPPED_EARLY`.

    Args:
        batches: Any iterable of `(X, y)` or `(X, y, weights)`, which is read once.
        optimiser: An optax `GradientTransformation`.
        **options: `l1`, `l2`, `penalty_factor`, `classes`, `num_classes` and `intercept`, as in
            `fit`. L1 shrinks coefficients here, but gives no exact zeros.
    """
    allowed = {"l1", "l2", "penalty_factor", "classes", "num_classes", "intercept"}
    if unknown := sorted(set(options) - allowed):
        raise ValueError(f"fit_stream takes the options {sorted(allowed)}, got {unknown}")
    state: _State | None = None
    prepared, rows, size = None, 0, 1
    for block in read_blocks(batches):
        check_block(block, rows)
        rows += len(block.y)
        prepared = prepared or prepare_from_block(block, dict(options))
        size = max(size, round_up(len(block.y)))
        task = block_task(prepared, block, size)
        if state is None:
            stack = task.targets.shape[:-1]
            params = np.zeros((*stack, task.shape[1] + 1), task.targets.dtype)
            state = _State(params, params, optimiser.init(params), np.int32(0), params.sum())
        state = _step(optimiser, task, state)
    if prepared is None or state is None:
        raise ValueError("the source has no rows")
    _, average, _, steps, value = state
    if not np.isfinite(average).all():
        raise ValueError("the optimiser diverged: lower its learning rate")
    solution = Solution(
        average, value, jnp.int32(int(Status.STOPPED_EARLY)), steps, None, jnp.bool(False)
    )
    model = assemble(prepared, estimates(prepared.task.scaling, solution))
    report(prepared, model.status)
    return model


@stage(static=("optimiser",))
def _step(optimiser: "optax.GradientTransformation", task: Task, state: _State) -> _State:
    params, average, memory, steps, mean_value = state
    problem: Problem = penalised_problem(task, training_set(task), task.l1, task.l2)[0]
    value, gradient = problem.value_and_grad(params)
    with jax.numpy_dtype_promotion("standard"):  # optax mixes its step counts with floats.
        update, memory = optimiser.update(problem.violation(params, gradient), memory, params)
    params += jnp.where(problem.free, update, 0)
    # Polynomial-decay averaging forgets the start without knowing the stream's length.
    share: Array = 4 / (steps.astype(params.dtype) + 4)
    average += share * (params - average)
    return _State(params, average, memory, steps + 1, mean_value + share * (value - mean_value))
