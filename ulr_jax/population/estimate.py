"""Fits a population: one normal first, and more only where tests on the data ask for it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import FAR, surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.basis import Weights, fit_basis, gather
from ulr_jax.population.conditioning import Evidence
from ulr_jax.population.mixture import Setting
from ulr_jax.population.normal import fit_normal, prior_variance
from ulr_jax.population.objective import MAX_PARAMETERS, MixtureLoss, ranks, varying_rows
from ulr_jax.population.population import Basis, Form, Mixture, Population
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import branch, choose, to_host
from ulr_jax.population.screening import screen
from ulr_jax.population.search import search
from ulr_jax.population.study import Layout, Rows, Units, log_bars, training_rows, units_of
from ulr_jax.programs import eager, stage
from ulr_jax.tracing import AnyArray, is_concrete, matmul, namespace, on_cpu

MAX_COMPONENTS = 8
MAX_LABELS = 8
MAX_MIXED_COLUMNS = 32
"""With more noisy columns than this, the population is one normal."""
MAX_COLUMNS = 256
"""Likewise with more columns in all."""
_MOST_INDEPENDENT = 2.0**22


class Task(NamedTuple):
    """What a mixture is fitted to, in the coordinates of a `Layout`."""

    rows: Rows
    weights: Weights
    units: Units
    label_mean: AnyArray
    live: AnyArray
    prior_variance: AnyArray


class Fitted(NamedTuple):
    mixture: Mixture
    form: Form
    converged: AnyArray


def fit_population(
    readings: Readings,
    counts: AnyArray,
    labels: AnyArray,
    exclusive: bool,
    origin: AnyArray,
    tol: AnyArray = 0.0,
) -> Population:
    """The population behind the rows that have counts. It is differentiable, and uses no key.

    On concrete arrays only the stages that these data need are compiled.

    Args:
        readings: m rows of d features.
        counts: (m,).
        labels: (T, m) in [0, 1].
        exclusive: Whether they are classes, of which a row has one.
        origin: (d,): what to add to the scaled features for zero to be the caller's zero.
        tol: That of `fit`; 0 goes to the limit of the precision.
    """
    inputs = (readings, counts, labels[: len(labels) * (len(labels) <= MAX_LABELS)], origin, tol)
    if eager(inputs) and on_cpu() and not readings.sharded:
        with np.errstate(all="ignore"):
            return _fit(*to_host(inputs), exclusive)
    return _fit_staged(*inputs, exclusive=exclusive)


@stage(static=("exclusive",), heavy=True)
def _fit_staged(
    readings: Readings,
    counts: AnyArray,
    labels: AnyArray,
    origin: AnyArray,
    tol: AnyArray,
    exclusive: bool,
) -> Population:
    return _fit(readings, counts, labels, origin, tol, exclusive)


def _fit(
    readings: Readings,
    counts: AnyArray,
    labels: AnyArray,
    origin: AnyArray,
    tol: AnyArray,
    exclusive: bool,
) -> Population:
    xp, columns, dtype = namespace(counts), readings.shape[1], counts.dtype
    weights, tol = Weights.of(counts), xp.asarray(tol, dtype)
    basis, has_signal, computed = fit_basis(readings, weights, origin)
    layout = Layout.of(readings, basis.modelled)
    task = task_of(readings, basis, layout, labels, weights)
    live, one = task.live, xp.ones((), np.int32)
    room = MAX_COMPONENTS if layout.noisy and columns <= MAX_COLUMNS else 1
    plain = Form(one, xp.zeros((), bool), xp.zeros_like(live))

    determined = xp.ones((), bool)
    if not layout.noisy:
        nothing = xp.zeros((0, len(task.rows.design)), dtype), xp.zeros((0, 0), dtype)
        fitted = Fitted(Mixture.of_normal(*nothing, room, len(labels)), plain, determined)
    else:
        normal = fit_normal(task.rows, weights, live, tol, readings.sharded)
        fitted = Fitted(Mixture.of_normal(*normal[:2], room, len(labels)), plain, normal.converged)
        determined = _is_determined(
            normal.reliability, live.sum().astype(dtype), weights.independent
        )
    if room > 1:
        findings = screen(task.rows, weights, normal, live, computed)
        form = Form(one, findings.joint, findings.informative)
        fitted = _extend(task, fitted, form, findings.shape, tol, exclusive, readings.sharded)

    to_noisy, to_design = layout.places(columns, dtype)
    kept = xp.where(live[:, None], to_noisy, 0).T
    return Population(
        basis,
        fitted.mixture.moved(kept, to_design.T),
        fitted.form._replace(informative=dot(kept, fitted.form.informative.astype(dtype)) > 0),
        task.label_mean,
        dot((~_is_identified(readings, counts > 0, has_signal, live)).astype(dtype), to_noisy) == 0,
        determined,
        fitted.converged,
        readings.noisy,
        readings.replicated,
    )


def task_of(
    readings: Readings, basis: Basis, layout: Layout, labels: AnyArray, weights: Weights
) -> Task:
    labels = namespace(labels, weights).where(weights.shares[None] > 0, labels, 0)
    rows = training_rows(readings, basis, layout, labels, weights.shares)
    live = basis.modelled[np.array(layout.noisy, int)]
    variance = prior_variance(rows, weights, live)
    return Task(rows, weights, units_of(basis, layout), dot(labels, weights.shares), live, variance)


def _is_determined(reliability: AnyArray, columns: AnyArray, rows: AnyArray) -> AnyArray:
    """Sampling spreads a covariance's eigenvalues by about √(k / m) (Marchenko and Pastur, 1967).

    Where that reaches down through the signal, whole directions look like pure error by chance.
    """
    return (columns < 10) | (reliability > namespace(columns).sqrt(columns / rows))


def _is_identified(
    readings: Readings, counted: AnyArray, has_signal: AnyArray, live: AnyArray
) -> AnyArray:
    xp, counted = namespace(readings, counted), counted[None]
    identified = has_signal
    if readings.ends is not None:
        # If one point lies in all the intervals, the column may as well be constant.
        evidence = gather(readings, readings.noisy)
        bounded, (low, high) = evidence.bounded & counted, readings.ends
        apart = xp.where(bounded, low, -FAR).max(axis=1) > xp.where(bounded, high, FAR).min(axis=1)
        measured = (counted & ~bounded & (readings.sd < FAR)).any(axis=1)
        identified = xp.where(bounded.any(axis=1), apart | measured, identified)
    if readings.scatter is not None:
        repeated = (counted & (readings.scatter[1] > 0)).any(axis=1)
        identified &= repeated | ~np.isin(readings.noisy, readings.replicated)
    return identified


def _extend(
    task: Task,
    normal: Fitted,
    form: Form,
    misshapen: AnyArray,
    tol: AnyArray,
    exclusive: bool,
    sharded: bool,
) -> Fitted:
    """The mixture that the findings ask for, if there is room for its parameters."""
    wanted = (misshapen | form.joint) & (task.live.sum() <= MAX_MIXED_COLUMNS)
    if surely_none(wanted):
        return normal
    room, statics = plan(task, normal.mixture, form)
    room = namespace(room, misshapen).where(misshapen | form.joint, room, 1)

    def compute() -> Fitted:
        found = _fit_mixture(
            task, normal.mixture, form, room, tol, exclusive=exclusive, sharded=sharded, **statics
        )
        return choose(
            found.form.flexible, to_host(found) if namespace(task) is np else found, normal
        )

    return branch(wanted & (room > 0), compute, normal)


def plan(task: Task, template: Mixture, form: Form) -> tuple[AnyArray, dict[str, int | bool]]:
    """How many components there are parameters for; and what is known of the program to compile."""
    rank = ranks(template, form, task.live, varying_rows(task.rows.design, task.weights.shares))
    needed = (rank[None] <= np.arange(1, len(template.gates) + 1, dtype=np.int32)[:, None]).sum(
        axis=1
    )
    room = (needed <= MAX_PARAMETERS).sum().astype(np.int32)
    capacity = (
        int(needed[max(room, 1) - 1])
        if is_concrete(needed)
        else int(
            (
                ranks(
                    template,
                    Form(1, np.True_, np.ones(len(task.live), bool)),
                    np.ones(len(task.live), bool),
                    np.ones(len(task.rows.design), bool),
                )
                <= len(template.gates)
            ).sum()
        )
    )
    evidence = task.rows.evidence
    barred = evidence.correlation is None and evidence.sd.shape[-1] > 1
    return room, {
        "capacity": min(capacity, MAX_PARAMETERS),
        "labelled": len(task.label_mean) > 0 and not surely_none(form.joint),
        "barred": barred and not surely_none(form.informative),
    }


def loss_of(
    task: Task,
    mixture: Mixture,
    form: Form,
    exclusive: bool,
    sharded: bool,
    capacity: int,
    labelled: bool,
    barred: bool,
) -> tuple[MixtureLoss, AnyArray | None]:
    """The loss around `mixture`, and the `placement` of its columns among the task's, if it differs."""
    rows, units, live, variance, picked = (
        task.rows,
        task.units,
        task.live,
        task.prior_variance,
        None,
    )
    if len(live) > MAX_MIXED_COLUMNS:
        # Under a trace, most of these columns may yet be exact.
        at = jnp.argsort(~live, stable=True)[:MAX_MIXED_COLUMNS]
        picked = jax.nn.one_hot(at, len(live), dtype=variance.dtype)
        values, sd, correlation, ends = rows.evidence
        correlation = None if correlation is None else correlation[at][:, at]
        rows = rows._replace(
            evidence=Evidence(
                values[at], sd[at], correlation, None if ends is None else ends[:, at]
            )
        )
        units, live, variance, informative = jax.tree.map(
            lambda leaf: leaf[at], (units, live, variance, form.informative)
        )
        form, mixture = (
            form._replace(informative=informative),
            mixture.moved(picked, jnp.eye(len(rows.design), dtype=sd.dtype)),
        )
    setting = Setting(units, task.label_mean, live, exclusive, labelled, barred)
    weights = task.weights.shares * jnp.minimum(task.weights.independent, _MOST_INDEPENDENT)
    roots = mixture._replace(covariances=linalg.cholesky(mixture.covariances))
    return MixtureLoss.of(
        rows,
        weights,
        form,
        setting,
        roots,
        variance,
        min(capacity, sum(leaf.size for leaf in jax.tree.leaves(roots))),
        sharded,
    ), picked


def from_roots(roots: Mixture, picked: AnyArray | None) -> Mixture:
    """The inverse of what `loss_of` does to a mixture."""
    lower = jnp.tril(roots.covariances)
    mixture = roots._replace(covariances=matmul(lower, lower.mT))
    if picked is None:
        return mixture
    return mixture.moved(picked.T, jnp.eye(roots.gates.shape[-1], dtype=lower.dtype))


@stage(static=("exclusive", "sharded", "capacity", "labelled", "barred"))
def _fit_mixture(
    task: Task, normal: Mixture, form: Form, room: AnyArray, tol: AnyArray, **statics: int | bool
) -> Fitted:
    loss, picked = loss_of(task, _with_starts(task, normal, statics["exclusive"]), form, **statics)
    found = search(loss, room, tol)
    return Fitted(
        from_roots(found.roots, picked), form._replace(components=found.components), found.converged
    )


def _with_starts(task: Task, normal: Mixture, exclusive: bool) -> Mixture:
    """The bars and the labels begin at their own means."""
    bars, barred = log_bars(task.rows.evidence)
    shares = jnp.where(barred, task.weights.shares[None], 0)
    shares /= jnp.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
    level = (shares * bars).sum(axis=1)
    variance = (shares * (bars - level[:, None]) ** 2).sum(axis=1) + 1e-3
    rate = jnp.clip(task.label_mean, 1e-4, 1 - 1e-4)
    odds = jnp.log(rate) - (0 if exclusive else jnp.log1p(-rate))
    level, variance, odds = jax.lax.stop_gradient((level, variance, odds))
    return normal._replace(
        bars=normal.bars._replace(
            log_variance=jnp.log(variance), by_design=normal.bars.by_design.at[:, -1].set(level)
        ),
        outcome=normal.outcome._replace(by_design=normal.outcome.by_design.at[:, -1].set(odds)),
    )
