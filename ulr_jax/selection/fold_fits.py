"""All the fits of one repeat: every fold, at every penalty."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.model import engine
from ulr_jax.model.model import estimates
from ulr_jax.model.task import Task
from ulr_jax.selection.metrics import score_folds
from ulr_jax.solvers.problem import Solution, Start
from ulr_jax.tracing import map_in_blocks, on_cpu

_FOLD_AXIS = "ulr_jax.folds"


def fold_blocks(task: Task, folds: int) -> tuple[int, int]:
    """How many blocks the folds are fitted in, and how many each holds."""
    blocks = -(-folds // engine.members_per_block(task))
    return blocks, -(-folds // blocks)


def repeats_per_block(task: Task, folds: int) -> int:
    return max(1, engine.members_per_block(task) // folds)


def for_each_fold(task: Task, folds: int, start: Start | None) -> Start | None:
    """One start as the `starts` of `fit_folds`."""
    shape = fold_blocks(task, folds)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape + jnp.shape(leaf)), start)


def fit_folds(
    task: Task, ids: Array, folds: int, starts: Start | None, keep_coef: bool
) -> tuple[dict[str, Any], Start | None]:
    """Fits and scores each fold at each of the task's penalties.

    Returns:
        Results with axes (penalties, folds, ...), besides the out-of-fold "logits", which have
        axes (penalties, m) or (penalties, m, K); and each fold's start for a similar task.
    """
    counts = engine.row_counts(task)

    def fit_fold(fold: Array, start: Start | None) -> tuple[Any, Start | None]:
        held = ids == fold
        member = engine.build_member(task, jnp.where(held, 0, counts))

        def keep(solution: Solution) -> tuple[dict[str, Any], Array]:
            logits = engine.logits(task, member, solution.params)
            # Each row is held out once, so the folds' predictions fit in one array.
            pooled = lax.psum(
                jnp.where(jnp.broadcast_to(held, logits.shape), logits, 0), _FOLD_AXIS
            )
            kept = {"status": solution.status.max(), "steps": solution.steps.max()}
            if keep_coef:
                fields = estimates(task.frame, solution)
                kept |= {name: fields[name] for name in ("coef", "intercept")}
            return kept, pooled

        return engine.along_penalties(task, member, start, keep, in_batch=True)

    def fit_block(logits: Array, inputs: tuple[Array, Start | None]) -> tuple[Array, Any]:
        fit_all = jax.vmap(fit_fold, out_axes=((0, None), 0), axis_name=_FOLD_AXIS)
        (kept, pooled), starts = fit_all(*inputs)
        return logits + pooled, (kept, starts)

    blocks, size = fold_blocks(task, folds)
    logits = jnp.zeros((task.l1.size * task.l2.size, *task.targets.shape), task.targets.dtype)
    numbers = jnp.arange(blocks * size).reshape(blocks, size)
    logits, (kept, starts) = lax.scan(fit_block, logits, (numbers, starts))
    results = {
        name: jnp.moveaxis(leaf.reshape(blocks * size, *leaf.shape[2:])[:folds], 0, 1)
        for name, leaf in kept.items()
    }
    scores = map_in_blocks(
        lambda z: score_folds(z, task.targets, counts, ids, folds, task.structure.outcome),
        logits,
        max(1, (2**16 if on_cpu() else 2**24) // task.targets.size),
    )
    return results | scores._asdict() | {"logits": jnp.moveaxis(logits, -1, 1)}, starts


def unflatten_penalties(task: Task, leaf: Array, axis: int) -> Array:
    """Moves the axis of penalty pairs to the front, as one axis for each vector penalty."""
    leaf = jnp.moveaxis(leaf, axis, 0)
    return leaf.reshape(task.l1.shape + task.l2.shape + leaf.shape[1:])
