"""All the fits of one repeat: every fold, at every penalty."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.devices import AXIS, SPLIT, WHOLE, on_each_device, replicated
from ulr_jax.fitting import (
    Estimates,
    Task,
    along_penalties,
    at_each_penalty,
    correct,
    estimates,
    fitted_logits,
    learns,
    parameter_count,
    require_memory,
    row_counts,
    row_logits,
    samples_per_block,
    solve_task,
    stack_on_host,
    training_set,
)
from ulr_jax.likelihood import parameters
from ulr_jax.likelihood.misclassified import observed_logits
from ulr_jax.programs import stage
from ulr_jax.selection.metrics import score_folds
from ulr_jax.solvers.problem import Solution, Start
from ulr_jax.solvers.stragglers import least_batch
from ulr_jax.tracing import AnyArray, map_in_blocks, namespace, on_cpu

_FOLD_AXIS = "ulr_jax.folds"

Results = dict[str, Array]
"""Arrays of `CrossValidation`, by the names of its fields."""


def fold_blocks(task: Task, folds: int) -> tuple[int, int]:
    """How many blocks the folds are fitted in, and how many each holds."""
    devices = 1 if task.mesh is None else task.mesh.size
    blocks = -(-folds // (devices * samples_per_block(task))) * devices
    return blocks, -(-folds // blocks)


def repeats_per_block(task: Task, folds: int) -> int:
    # A CPU gains from a batch of repeats if the fits are tiny, or large enough to gather the slow
    # ones. Between those sizes, a batch only takes a third longer to compile.
    rows = task.shape[0]
    if on_cpu() and rows * folds >= 2**14 and not least_batch(rows * parameter_count(task)):
        return 1
    return max(1, samples_per_block(task) // folds)


def divide_mesh(task: Task, repeats: int) -> tuple[Task, jax.sharding.Mesh | None]:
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
) -> tuple[Results, Start | None]:
    """Fits and scores each fold at each of the task's penalties.

    Returns:
        Results with axes (penalties, folds, ...), besides the out-of-fold "logits", which have
        axes (penalties, m) or (penalties, m, K); and each fold's start for a similar task.
    """
    counts, together = row_counts(task), not learns(task)
    # An intercept can round away the differences between small logits, so it is added last.
    intercept_last = together and not task.spec.likelihood.exclusive

    def fit_fold(fold: Array, start: Start | None) -> tuple[tuple[Results, Array], Start | None]:
        held = ids == fold
        own_counts = jnp.where(held, 0, counts)
        own = correct(task, own_counts)[0]
        training = training_set(own, own_counts)

        def keep(solution: Solution) -> tuple[Results, Array]:
            params = solution.params
            if intercept_last:
                params = parameters.join(parameters.slopes(params), 0)
            logits = fitted_logits(own, training, params)
            # Each row is held out once, so the folds' predictions fit in one array.
            logits = jnp.where(jnp.broadcast_to(held, logits.shape), logits, 0)
            kept = _record(estimates(task.scaling, solution), keep_coef)
            kept["centred_intercept"] = solution.params[..., -1]
            return kept, lax.psum(logits, _FOLD_AXIS) if together else logits

        return along_penalties(own, training, start, keep, in_batch=together)

    def fit_block(
        logits: Array, inputs: tuple[Array, Start | None]
    ) -> tuple[Array, tuple[Results, Start | None]]:
        if together:
            fit_all = jax.vmap(fit_fold, out_axes=((0, None), 0), axis_name=_FOLD_AXIS)
            (kept, pooled), starts = fit_all(*inputs)
        else:
            (kept, pooled), starts = fit_fold(*jax.tree.map(lambda leaf: leaf[0], inputs))
            kept, starts = jax.tree.map(lambda leaf: leaf[None], (kept, starts))
        return logits + pooled, (kept, starts)

    blocks, size = fold_blocks(task, folds)
    logits = jnp.zeros((task.l1.size * task.l2.size, *task.targets.shape), task.targets.dtype)
    numbers = jnp.arange(blocks * size, dtype=jnp.int32).reshape(blocks, size)

    def fit_blocks(
        numbers: Array, starts: Start | None
    ) -> tuple[Array, tuple[Results, Start | None]]:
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
    intercepts, order = results.pop("centred_intercept"), None
    if intercept_last:
        order, logits = logits, logits + jnp.moveaxis(intercepts[:, ids], 1, -1)
    return results | _score(task, logits, order, ids, folds), starts


def fit_folds_from_python(task: Task, ids: np.ndarray, folds: int, keep_coef: bool) -> Results:
    """The results of `fit_folds` for a concrete task with errors, from a single fit's stages."""
    penalties, counts = task.l1.size * task.l2.size, np.asarray(row_counts(task))
    logits = np.zeros((penalties, *task.targets.shape), task.targets.dtype)
    kept: list[list[Results]] = [[] for _ in range(penalties)]
    for fold in range(folds):
        held = ids == fold
        own = correct(task, np.where(held, 0, counts))[0]
        for at, one in enumerate(at_each_penalty(own)):
            found = solve_task(one)
            fitted = (found.coef, found.centred_intercept, one.scaling)
            every_row = row_logits(
                one.spec, one.features.posterior, one.scaling, one.offset, *fitted
            )
            np.copyto(logits[at], np.asarray(every_row), where=held)
            kept[at].append(_record(jax.device_get(found), keep_coef))
    results = stack_on_host(itertools.chain(*kept), (penalties, folds))
    return results | _score(dataclasses.replace(task, features=None), logits, None, ids, folds)


def _record(found: Estimates, keep_coef: bool) -> Results:
    kept = {"status": found.status.max(), "steps": found.steps.max()}
    return kept | {"coef": found.coef, "intercept": found.intercept} if keep_coef else kept


@stage(static=("folds",))
def _score(task: Task, logits: AnyArray, order: Array | None, ids: AnyArray, folds: int) -> Results:
    """The folds' scores for out-of-fold `logits`, and those with their rows on axis 1."""
    # Scores compare with the labels as observed.
    accuracy, counts = task.spec.label_accuracy, row_counts(task)
    scores = map_in_blocks(
        lambda z: score_folds(z[0], task.targets, counts, ids, folds, task.spec.outcome, z[1]),
        (logits if accuracy is None else observed_logits(logits, accuracy), order),
        max(1, (2**16 if on_cpu() else 2**24) // task.targets.size),
    )
    return scores._asdict() | {"logits": jnp.moveaxis(logits, -1, 1)}


def unflatten_penalties(task: Task, leaf: AnyArray, axis: int) -> AnyArray:
    """Moves the axis of penalty pairs to the front, as one axis for each vector penalty."""
    leaf = namespace(leaf).moveaxis(leaf, axis, 0)
    return leaf.reshape(task.l1.shape + task.l2.shape + leaf.shape[1:])
