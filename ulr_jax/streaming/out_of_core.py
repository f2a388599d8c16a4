"""The exact fit to data larger than memory: the usual solvers, on sums over blocks of rows."""

import functools
from collections.abc import Iterator
from typing import Any, Unpack

import jax
import jax.numpy as jnp

from ulr_jax.fitting import (
    FitOptions,
    Model,
    Prepared,
    Task,
    TrainingSet,
    assemble,
    datafit_of,
    estimates,
    parameter_count,
    pilot,
    report,
    row_counts,
    shares_starts,
    solve,
    spread,
)
from ulr_jax.programs import stage
from ulr_jax.streaming.block_tasks import block_tasks, prepare_from_block
from ulr_jax.streaming.blocks import Source
from ulr_jax.streaming.streamed_loss import StreamedLoss
from ulr_jax.streaming.survey import Survey, survey_blocks
from ulr_jax.tracing import AnyArray, working_dtype

_MAX_DIRECT_PARAMETERS = 4096
_STREAMING_SOLVERS = ("auto", "newton", "newton-cg", "proximal-newton", "interior-point")


def fit_blocks(source: Source, **options: Unpack[FitOptions]) -> Model:
    """`fit`, to the same optimum, on dense rows that are read a block at a time.

    The first pass checks the data and keeps a sample, whose fit gives the start and the
    curvature. About five more passes finish it. It cannot be traced.

    Args:
        source: Blocks `(X, y)` or `(X, y, weights)` that can be read again: a list, or a function
            that yields them anew, such as `array_blocks` returns.
        **options: `fit`'s, for one binary or softmax model on exact features and labels.
    """
    if isinstance(source, Iterator):
        raise ValueError(
            "fit_blocks reads its source several times: pass a function that returns the"
            " iterator, or use fit_stream"
        )
    survey = survey_blocks(source)
    prepared = prepare_from_block(survey.sample, dict(options))
    task = _with_fewest_passes(prepared.task, options.get("solver", "auto"))
    prepared = prepared._replace(task=task)
    start = None
    if shares_starts(task):
        start = stage(pilot)(task, task.l1, task.l2)
    training = _streamed_training_set(source, prepared, survey)
    # Without jit the solver's loops run in Python, and so can read the source.
    with jax.disable_jit():
        solution = solve(task, training, task.l1, task.l2, start)
    model = assemble(prepared, estimates(task.scaling, solution))
    report(prepared, model.status)
    return model


def _with_fewest_passes(task: Task, solver: str) -> Task:
    """Passes are what costs here, so `auto` takes a direct solver wherever one fits."""
    if solver not in _STREAMING_SOLVERS or task.early_stopping is not None:
        raise ValueError(f"fit_blocks takes the solvers {_STREAMING_SOLVERS}, run to the optimum")
    if solver != "auto":
        return task
    direct = parameter_count(task) <= _MAX_DIRECT_PARAMETERS
    solver = "proximal-newton" if task.tactics.has_l1 else "newton" if direct else "newton-cg"
    return task.with_tactics(solver=solver, direct=direct)


def _streamed_training_set(source: Source, prepared: Prepared, survey: Survey) -> TrainingSet:
    """What `training_set` would give for all the rows."""
    task = prepared.task
    like = datafit_of(task, row_counts(task))

    def streamed(class_weight: AnyArray, shares: AnyArray, total: float) -> StreamedLoss:
        base = task.with_spec(balanced=False, class_weight=class_weight)
        tasks = functools.partial(block_tasks, source, prepared._replace(task=base), survey.rows)
        return StreamedLoss(like, shares, jnp.asarray(total, working_dtype()), tasks)

    counted = streamed(None, None, survey.total)
    shares, class_weight = counted.ask("shares"), task.spec.class_weight
    if task.spec.balanced:
        class_weight = 1 / jnp.where(shares > 0, shares, 1)
    scale = 1.0 if class_weight is None else float(shares @ class_weight)
    weighted = shares if class_weight is None else shares * class_weight / scale
    loss: Any = streamed(class_weight, weighted, survey.total * scale)
    spreads = spread(counted.ask("moments")) if task.spec.standardize else (None, None)
    return TrainingSet(loss, counted.total, *spreads)
