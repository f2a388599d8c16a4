"""Repeated, stratified cross-validation."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.data.rows import check_fit_rows
from ulr_jax.devices import follows_its_data, map_over_devices
from ulr_jax.fitting import (
    FitOptions,
    Model,
    Task,
    assemble,
    check_choice,
    cut,
    fit_task,
    pad_task,
    penalty_pairs,
    prepare,
    report,
    runs_from_python,
    shared_start,
    without_knots,
)
from ulr_jax.likelihood.outcomes import LIKELIHOODS
from ulr_jax.programs import eager, stage
from ulr_jax.selection import fold_fits
from ulr_jax.selection.fold_fits import Results
from ulr_jax.selection.folds import FoldPlan, make_splitter, plan_folds
from ulr_jax.selection.metrics import METRICS
from ulr_jax.selection.tables import html_table, long_frame, penalty_axes
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, check_key, pytree, static

if TYPE_CHECKING:
    import pandas as pd


class Choice(NamedTuple):
    """A chosen penalty, and its place on the result's penalty axes."""

    l1: Array
    l2: Array
    position: tuple[Array, ...]


@pytree
class CrossValidation:
    """What `cross_validate` returns. Each vector penalty adds a leading axis, l1's first.

    Attributes:
        log_loss, accuracy, auc: (repeats, folds), on each fold's held-out rows.
        status, steps: (repeats, folds).
        coef, intercept: Each fold's model: (repeats, folds, d) and (repeats, folds).
        logits: Out-of-fold predictions: (repeats, m), or (repeats, m, K).
        fold_ids: (repeats, m), never with penalty axes.
        l1, l2: As given.
        model: The fit to all rows that `refit` asked for, or None.
    """

    log_loss: Array
    accuracy: Array
    auc: Array
    status: Array
    steps: Array
    coef: Array | None
    intercept: Array | None
    logits: Array | None
    fold_ids: Array
    l1: AnyArray
    l2: AnyArray
    model: Model | None
    outcome: str = static()

    @property
    def probabilities(self) -> Array:
        """Out-of-fold probabilities, in the shape of `logits`."""
        if self.logits is None:
            raise ValueError("out-of-fold predictions need details=True")
        classes_first = jnp.moveaxis(self.logits, -1, 0)
        return jnp.moveaxis(LIKELIHOODS[self.outcome].probabilities(classes_first), 0, -1)

    def best(self, metric: str = "log_loss") -> Choice:
        """The penalty with the best mean score."""
        return self._choice(self._losses(metric)[0].argmin())

    def one_se(self, metric: str = "log_loss") -> Choice:
        """The strongest penalty (by l1, then l2) within one standard error of the best score."""
        mean, error = self._losses(metric)
        close = mean <= (mean + error)[mean.argmin()]
        l1, l2 = penalty_pairs(self.l1, self.l2)
        close &= l1 == jnp.where(close, l1, -1).max()
        return self._choice(jnp.where(close, l2, -1).argmax())

    def _losses(self, metric: str) -> tuple[Array, Array]:
        """Each penalty's mean score, lower being better, and the standard error of one repeat's."""
        check_choice("metric", metric, METRICS)
        scores = getattr(self, metric)
        scores = (1 if metric == "log_loss" else -1) * scores.reshape(-1, *scores.shape[-2:])
        mean = jnp.nanmean(scores, axis=(1, 2))
        variance = jnp.nanmean(jnp.nanvar(scores, axis=2, ddof=1), axis=1)
        return jnp.where(jnp.isnan(mean), jnp.inf, mean), jnp.sqrt(variance / scores.shape[-1])

    def _choice(self, flat: Array) -> Choice:
        l1, l2 = penalty_pairs(self.l1, self.l2)
        shape = np.shape(self.l1) + np.shape(self.l2)
        return Choice(l1[flat], l2[flat], jnp.unravel_index(flat, shape) if shape else ())

    def summary(self) -> "pd.DataFrame":
        """A pandas table of mean scores, with one row for each penalty."""
        axes = penalty_axes(np.ravel(self.l1), np.ravel(self.l2))
        means = {name: jnp.nanmean(getattr(self, name), axis=(-2, -1)) for name in METRICS}
        failed = (np.asarray(self.status) != Status.CONVERGED).sum(axis=(-2, -1))
        return long_frame(axes, means | {"not_converged": failed})

    def _repr_html_(self) -> str:
        repeats, folds = self.status.shape[-2:]
        return html_table(self.summary(), f"Means over {repeats} × {folds} folds")

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each fit."""
        repeats, folds = self.status.shape[-2:]
        axes = penalty_axes(self.l1, self.l2) | {"repeat": range(repeats), "fold": range(folds)}
        return long_frame(axes, {name: getattr(self, name) for name in (*METRICS, "status")})


@follows_its_data
def cross_validate(
    key: Array,
    X: Any,
    y: Any,
    *,
    folds: int | None = None,
    repeats: int | None = None,
    fold_ids: AnyArray = None,
    groups: AnyArray = None,
    refit: str | None = None,
    details: bool = True,
    **options: Unpack[FitOptions],
) -> CrossValidation:
    """Fits each fold on the other rows, and scores it on its own.

    Scaling and everything else that is learned from data come from a fold's training rows. The
    log loss is differentiable by the penalties, the weights and the features.

    Args:
        key: A JAX random key, which shuffles the folds.
        X: As in `fit`.
        y: As in `fit`.
        folds: How many; by default 10, or as many as concrete `fold_ids` hold. Static.
        repeats: How many shuffles; by default 1, or as many as `fold_ids` hold. Static.
        fold_ids: (m,) or (repeats, m) integers from 0, in place of stratified random folds.
        groups: (m,) labels. Rows with one label stay in one fold.
        refit: "best" or "one_se" also fits all rows, at the penalty so chosen by log loss.
        details: False leaves out the folds' coefficients and the out-of-fold predictions.
        **options: `fit`'s. `l1` and `l2` may be vectors, and run fastest from strong to weak.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (200, 3))
        >>> cv = cross_validate(jax.random.key(1), X, X[:, 0] > 0, l2=[1.0, 0.1], folds=5)
        >>> cv.log_loss.shape, round(float(cv.best().l2), 1)
        ((2, 1, 5), 0.1)
    """
    check_choice("refit", refit, (None, "best", "one_se"))
    check_fit_rows(X, y, options, groups=groups, fold_ids=fold_ids)
    prepared = prepare(X, y, key=check_key(key), penalty_grid=True, **options)
    task = prepared.task
    plan = plan_folds(task.shape[0], folds, repeats, 1, fold_ids, groups)
    kept = task.targets.size // task.shape[0] * (task.shape[0] + plan.folds * task.shape[1])
    fold_fits.require_room(task, plan.folds, plan.repeats, details * kept)
    fields: dict[str, Any] = dict.fromkeys(("coef", "intercept", "logits"))
    fields |= _padded(without_knots(prepared), plan, details)
    report(prepared, fields["status"], fields["fold_ids"])
    result = CrossValidation(
        **fields, l1=task.l1, l2=task.l2, model=None, outcome=task.spec.outcome
    )
    if refit is None:
        return result
    choice = result.best() if refit == "best" else result.one_se()
    chosen = prepared._replace(task=task.with_spec(l1=choice.l1, l2=choice.l2))
    model = assemble(chosen, fit_task(chosen.task))
    report(chosen, model.status)
    return dataclasses.replace(result, model=model)


def _padded(task: Task, plan: FoldPlan, details: bool) -> Results:
    """The result's arrays, computed on padded data and cut back to the task's shape."""
    rows, columns = task.shape
    padded = pad_task(task, batch=True) if eager(plan) else task
    run = _from_python if runs_from_python(task, plan) else _cross_validate
    fields = run(padded, plan.padded(padded.shape[0]), details)
    fields["fold_ids"] = cut(fields["fold_ids"], rows)
    if details:
        fields["logits"] = cut(fields["logits"], rows, -task.targets.ndim)
        fields["coef"] = cut(fields["coef"], columns)
    return fields


def _from_python(task: Task, plan: FoldPlan, details: bool) -> Results:
    ids = _fold_ids(dataclasses.replace(task, features=None), plan)
    repeats = []
    for own in np.asarray(ids):
        results = fold_fits.fit_folds_from_python(task, own, plan.folds, details)
        repeats.append(
            {name: leaf for name, leaf in results.items() if details or name != "logits"}
        )
    shaped = jax.tree.map(
        lambda *leaves: fold_fits.unflatten_penalties(task, np.stack(leaves), 1), *repeats
    )
    return jax.device_put(shaped) | {"fold_ids": ids}


@stage
def _fold_ids(task: Task, plan: FoldPlan) -> Array:
    splitter = make_splitter(task, plan)
    return jax.lax.map(lambda at: splitter.fold_ids(task.key, at, at), jnp.arange(plan.repeats))


@stage(static=("details",))
def _cross_validate(task: Task, plan: FoldPlan, details: bool) -> Results:
    task, mesh = fold_fits.divide_mesh(task, plan.repeats)
    splitter = make_splitter(task, plan)
    task = dataclasses.replace(task, valid=task.valid & splitter.ids_are_valid())
    starts = fold_fits.for_each_fold(task, plan.folds, shared_start(task))

    def one_repeat(repeat: Array) -> tuple[Results, Array]:
        ids = splitter.fold_ids(task.key, repeat, repeat)
        results, _ = fold_fits.fit_folds(task, ids, plan.folds, starts, details)
        return {name: leaf for name, leaf in results.items() if details or name != "logits"}, ids

    block = fold_fits.repeats_per_block(task, plan.folds)
    results, ids = map_over_devices(one_repeat, plan.repeats, block, mesh)
    shaped = {name: fold_fits.unflatten_penalties(task, leaf, 1) for name, leaf in results.items()}
    return shaped | {"fold_ids": ids}
