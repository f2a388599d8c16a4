"""All the fits of one repeat: every fold, at every penalty."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.devices import AXIS, SPLIT, WHOLE, on_each_device, replicated
from ulr_jax.fitting import engine
from ulr_jax.fitting.member import build_member, row_counts
from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.model import estimates
from ulr_jax.fitting.sizes import members_per_block
from ulr_jax.fitting.starts import along_penalties
from ulr_jax.fitting.task import Task
from ulr_jax.likelihood.misclassified import observed_logits
from ulr_jax.selection.metrics import score_folds
from ulr_jax.solvers.problem import Solution, Start
from ulr_jax.tracing import map_in_blocks, on_cpu

_FOLD_AXIS = "ulr_jax.folds"


def fold_blocks(task: Task, folds: int) -> tuple[int, int]:
    """How many blocks the folds are fitted in, and how many each holds."""
    devices = 1 if task.mesh is None else task.mesh.size
    blocks = -(-folds // (devices * members_per_block(task))) * devices
    return blocks, -(-folds // blocks)


def repeats_per_block(task: Task, folds: int) -> int:
    return max(1, members_per_block(task) // folds)


def divide_mesh(task: Task, repeats: int) -> tuple[Task, Any]:
    """The task for `fit_folds` and the mesh for the repeats, of which only one has the devices."""
    if task.mesh is None or repeats < task.mesh.size:
        return task, None
    return dataclasses.replace(task, mesh=None), task.mesh


def require_room(task: Task, folds: int, repeats: int, results_per_repeat: int) -> None:
    """Refuses a job whose results, fold ids included, or out-of-fold logits cannot fit."""
    penalties = task.l1.size * task.l2.size
    require_memory(
        {
            "use fewer repeats in one call": repeats * (task.shape[0] + 5 * folds * penalties),
            "use fewer repeats, or details=False": repeats * results_per_repeat * penalties,
            "use fewer penalties in one call": penalties * task.targets.size,
        }
    )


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
    counts = row_counts(task)

    def fit_fold(fold: Array, start: Start | None) -> tuple[Any, Start | None]:
        held = ids == fold
        member = build_member(task, jnp.where(held, 0, counts))

        def keep(solution: Solution) -> tuple[dict[str, Any], Array]:
            logits = engine.logits(task, member, solution.params)
            # Each row is held out once, so the folds' predictions fit in one array.
            pooled = lax.psum(
                jnp.where(jnp.broadcast_to(held, logits.shape), logits, 0), _FOLD_AXIS
            )
            kept = {"status": solution.status.max(), "steps": solution.steps.max()}
            if keep_coef:
                fields = estimates(task.scaling, solution)
                kept |= {name: fields[name] for name in ("coef", "intercept")}
            return kept, pooled

        return along_penalties(task, member, start, keep, in_batch=True)

    def fit_block(logits: Array, inputs: tuple[Array, Start | None]) -> tuple[Array, Any]:
        fit_all = jax.vmap(fit_fold, out_axes=((0, None), 0), axis_name=_FOLD_AXIS)
        (kept, pooled), starts = fit_all(*inputs)
        return logits + pooled, (kept, starts)

    blocks, size = fold_blocks(task, folds)
    logits = jnp.zeros((task.l1.size * task.l2.size, *task.targets.shape), task.targets.dtype)
    numbers = jnp.arange(blocks * size).reshape(blocks, size)

    def fit_blocks(numbers: Array, starts: Start | None) -> tuple[Array, Any]:
        pooled, outputs = lax.scan(fit_block, logits, (numbers, starts))
        return (pooled if task.mesh is None else lax.psum(pooled, AXIS)), outputs

    if task.mesh is None:
        logits, (kept, starts) = fit_blocks(numbers, starts)
    else:
        spread = on_each_device(fit_blocks, task.mesh, SPLIT, (WHOLE, SPLIT))
        logits, (kept, starts) = replicated(spread(numbers, starts), task.mesh)
    results = {
        name: jnp.moveaxis(leaf.reshape(blocks * size, *leaf.shape[2:])[:folds], 0, 1)
        for name, leaf in kept.items()
    }
    # Scores compare with the labels as observed.
    noisy = task.label_accuracy is not None
    scored = observed_logits(logits, task.label_accuracy) if noisy else logits
    scores = map_in_blocks(
        lambda z: score_folds(z, task.targets, counts, ids, folds, task.structure.outcome),
        scored,
        max(1, (2**16 if on_cpu() else 2**24) // task.targets.size),
    )
    return results | scores._asdict() | {"logits": jnp.moveaxis(logits, -1, 1)}, starts


def unflatten_penalties(task: Task, leaf: Array, axis: int) -> Array:
    """Moves the axis of penalty pairs to the front, as one axis for each vector penalty."""
    leaf = jnp.moveaxis(leaf, axis, 0)
    return leaf.reshape(task.l1.shape + task.l2.shape + leaf.shape[1:])
