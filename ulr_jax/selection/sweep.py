"""The paper's experiment: methods × uncertainty levels × repeats × folds × penalties."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.data.rows import check_fit_rows
from ulr_jax.devices import block_cells, follows_its_data, map_over_devices
from ulr_jax.fitting import (
    CORRECTIONS,
    FitOptions,
    Prepared,
    Task,
    check_choice,
    check_count,
    cold_start,
    correction,
    prepare,
    report,
    shaped,
)
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.measurement import Gaussian
from ulr_jax.measurement.point_estimates import POINT_METHODS
from ulr_jax.programs import stage
from ulr_jax.selection import fold_fits
from ulr_jax.selection.fold_fits import Results
from ulr_jax.selection.folds import FoldPlan, make_splitter, plan_folds
from ulr_jax.selection.simulated_noise import (
    cell_multipliers,
    method_factor,
    perturb,
    standard_estimates,
    with_error_bars,
)
from ulr_jax.selection.sweep_result import SweepResult
from ulr_jax.solvers.problem import Start
from ulr_jax.tracing import AnyArray, check_key, is_concrete, working_dtype

PAPER_METHODS = ("original", "mle-gaussian", "mle-uniform", "pdf-gaussian", "pdf-uniform")
PAPER_LEVELS = (0.01, 0.05, 0.10, 0.20)
SWEEP_METHODS = ("original", *POINT_METHODS, *CORRECTIONS)
MAX_SAMPLES = 100_000


class _Design(NamedTuple):
    """The static part of a sweep."""

    methods: tuple[str, ...]
    samples: int
    details: bool

    @property
    def noisy(self) -> tuple[str, ...]:
        return tuple(method for method in self.methods if method != "original")

    @property
    def corrections(self) -> tuple[str, ...]:
        return tuple(method for method in self.methods if method in CORRECTIONS)


class _Schedule(NamedTuple):
    """The fits to plain values, from light noise to heavy; each starts from the one before.

    Attributes:
        source, factor, level: Each one's place in `_Design.noisy`, `method_factor` and place in w.
        place: (methods, w) positions among these, and after them the corrections at each w.
    """

    source: np.ndarray
    factor: np.ndarray
    level: np.ndarray
    place: np.ndarray


@follows_its_data
def sweep(
    key: Array,
    X: Any,
    y: Any,
    *,
    w: Any = PAPER_LEVELS,
    methods: Sequence[str] = PAPER_METHODS,
    samples: int = 100,
    uneven: Any = None,
    folds: int | None = None,
    repeats: int | None = None,
    fold_ids: Any = None,
    groups: Any = None,
    first_repeat: Any = 0,
    details: bool = False,
    **options: Unpack[FitOptions],
) -> SweepResult:
    """Adds simulated uncertainty to plain data, and cross-validates each way of handling it.

    Each repeat draws `samples` values around every cell, with an sd of 0.25 · range · w
    (Gaussian methods) or range · w / 12 (uniform ones), and shuffles new folds. Within a repeat
    all methods and levels share the random numbers and the folds, so their scores are paired.
    The whole is one XLA program, which holds a bounded block of samples and fits at a time.

    Args:
        key: A JAX random key.
        X: (m, d) dense, exact features.
        y: As in `fit`.
        w: The uncertainty levels, a vector.
        methods: "original" (no noise), any that `point_estimate` takes, or "latent",
            "calibration" and "simex", which get the "average" with its true error bar. Static.
        samples: How many to draw for each cell. Static.
        uneven: At least 1. Multiplies each cell's sd by its own factor, log-uniform from
            1 / uneven to uneven.
        folds: As in `cross_validate`.
        repeats: As in `cross_validate`, but 10 by default.
        fold_ids: As in `cross_validate`.
        groups: As in `cross_validate`.
        first_repeat: The number of the first repeat, to run a long sweep in parts.
        details: True also keeps each fold's coefficients.
        **options: `fit`'s, with the defaults `l1=1e-3` and `standardize=True`. `l1` and `l2`
            may be vectors.
    """
    design = _design(methods, samples, details)
    check_fit_rows(X, y, options, groups=groups, fold_ids=fold_ids)
    prepared = _prepare_plain(key, X, y, {"l1": 1e-3, "standardize": True, **options})
    task = prepared.task
    plan = plan_folds(task.shape[0], folds, repeats, 10, fold_ids, groups)
    w, uneven = _levels(w), _unevenness(uneven)
    if task.spec.firth and not all(map(correction.is_convex, design.methods)):
        raise ValueError("firth=True does not go with the methods 'latent' and 'simex'")
    kept = len(design.methods) * len(w) * plan.folds * (5 + details * task.shape[1])
    fold_fits.require_room(task, plan.folds, plan.repeats, kept)
    fields: dict[str, Any] = dict.fromkeys(("coef", "intercept"))
    fields |= _sweep(task, plan, w, first_repeat, design, uneven)
    report(prepared, fields["status"])
    return SweepResult(**fields, w=w, l1=task.l1, l2=task.l2, methods=design.methods)


@follows_its_data
def sweep_features(
    key: Array,
    X: Any,
    method: str,
    w: Any,
    *,
    samples: int = 100,
    uneven: Any = None,
    repeat: Any = 0,
) -> Any:
    """The (m, d) features that `sweep` fits for one method, level and repeat, given its key.

    They are an array, or `Gaussian` for the methods that use error bars.
    """
    design = _design((method,), samples, False)
    task = _prepare_plain(key, X, np.zeros(len(X)), {}).task
    w = jnp.asarray(w if method != "original" else 0.0)
    values, sd = _features(task, w, repeat, _unevenness(uneven), design)
    return values if sd is None else Gaussian(values, sd)


@stage(static=("design",))
def _features(
    task: Task, w: Array, repeat: Array, uneven: Array | None, design: _Design
) -> tuple[Array, Array | None]:
    (method,) = design.methods
    if method != "original":
        key = _noise_key(task.key, repeat)
        estimate = standard_estimates(key, task.shape, design.samples, design.methods)[0]
        multipliers = cell_multipliers(key, task.shape, uneven)
        if design.corrections:
            task = with_error_bars(task, method, estimate, w, multipliers, design.samples)
        else:
            task = perturb(task, estimate, jnp.asarray(method_factor(method)), w, multipliers)
    centre, centre_low, scale = (part[None, :] for part in task.scaling)
    values = task.features.values / scale + centre_low + centre
    if not design.corrections:
        return values, None
    return values, jnp.broadcast_to(task.features.sd.T / scale, values.shape)


def _design(methods: Sequence[str], samples: int, details: bool) -> _Design:
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    for method in methods:
        check_choice("each method", method, SWEEP_METHODS)
    if not methods or len(set(methods)) < len(methods):
        raise ValueError(f"methods must name at least one method, and each once, got {methods}")
    if check_count("samples", samples, 1) > MAX_SAMPLES:
        raise ValueError(f"samples must be at most {MAX_SAMPLES:,}, got {samples:,}")
    return _Design(methods, int(samples), details)


def _prepare_plain(key: Array, X: Any, y: Any, options: dict[str, Any]) -> Prepared:
    if options.get("terms") is not None:
        raise ValueError("the sweep takes no terms: use cross_validate, or compute them beforehand")
    prepared = prepare(X, y, key=check_key(key), penalty_grid=True, **options)
    if prepared.task.spec.method or not isinstance(prepared.task.features, DenseMatrix):
        raise ValueError("sweep adds its own noise to every cell: X must be a plain, dense array")
    return prepared


def _levels(w: object) -> AnyArray:
    w = shaped("w", w, [(), (None,)]).reshape(-1).astype(working_dtype())
    if is_concrete(w) and not np.all((w >= 0) & (w < np.inf)):
        raise ValueError(f"w must be finite and not negative, got {w}")
    return w


def _unevenness(uneven: AnyArray) -> AnyArray | None:
    if uneven is None:
        return None
    uneven = shaped("uneven", uneven, [()]).astype(working_dtype())
    if is_concrete(uneven) and not 1 <= uneven < np.inf:
        raise ValueError(f"uneven must be finite and at least 1, got {uneven}")
    return jnp.asarray(uneven)


def _noise_key(key: AnyArray, repeat: AnyArray) -> Array:
    return jax.random.fold_in(jax.random.fold_in(key, repeat), 1)


def _plan_schedule(design: _Design, levels: int) -> _Schedule:
    noisy, corrections = design.noisy, design.corrections
    # `original` is one entry without noise, which stands for every w.
    plain = [("original", 0)] * ("original" in design.methods)
    plain += [(name, at) for at in range(levels) for name in noisy if name not in corrections]
    every = plain + [(name, at) for name in corrections for at in range(levels)]
    place = [
        [every.index((name, at if name in noisy else 0)) for at in range(levels)]
        for name in design.methods
    ]
    return _Schedule(
        np.array([noisy.index(name) if name in noisy else 0 for name, _ in plain], int),
        np.array(
            [method_factor(name) if name in noisy else 0 for name, _ in plain], working_dtype()
        ),
        np.array([at for _, at in plain], int),
        np.array(place),
    )


@stage(static=("design",))
def _sweep(
    task: Task, plan: FoldPlan, w: Array, first: Array, design: _Design, uneven: Array | None = None
) -> Results:
    task, mesh = fold_fits.divide_mesh(task, plan.repeats)
    splitter = make_splitter(task, plan)
    task = dataclasses.replace(task, valid=task.valid & splitter.ids_are_valid() & (w >= 0).all())
    noisy, schedule = design.noisy, _plan_schedule(design, len(w))

    def one_repeat(index: Array) -> tuple[Results, Array]:
        repeat = first + index
        ids = splitter.fold_ids(task.key, repeat, index)
        estimates, key = jnp.zeros((1, *task.shape), w.dtype), _noise_key(task.key, repeat)
        multipliers = cell_multipliers(key, task.shape, uneven)
        if noisy:
            estimates = standard_estimates(key, task.shape, design.samples, noisy)

        def fit_features(perturbed: Task, starts: Start | None) -> tuple[Start | None, Results]:
            results, starts = fold_fits.fit_folds(
                perturbed, ids, plan.folds, starts, design.details
            )
            del results["logits"]
            return starts, results

        def one_entry(
            starts: Start | None, entry: tuple[AnyArray, AnyArray, AnyArray]
        ) -> tuple[Start | None, Results]:
            return fit_features(perturb(task, estimates[entry[0]], *entry[1:], multipliers), starts)

        def corrected(name: str, w: Array) -> Results:
            average = estimates[noisy.index(name)]
            with_errors = with_error_bars(task, name, average, w, multipliers, design.samples)
            return fit_features(with_errors, None)[1]

        # Each method that uses error bars is a program of its own.
        parts = [lax.map(functools.partial(corrected, name), w) for name in design.corrections]
        if len(schedule.source):
            cold = fold_fits.for_each_fold(task, plan.folds, cold_start(task))
            inputs = (schedule.source, schedule.factor, w[schedule.level])
            parts.insert(0, lax.scan(one_entry, cold, inputs)[1])
        results = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
        return {name: leaf[schedule.place] for name, leaf in results.items()}, ids

    cells = task.shape[0] * task.shape[1] * design.samples
    # Repeats have their own features, so only an accelerator gains from holding several.
    block = min(fold_fits.repeats_per_block(task, plan.folds), block_cells(0, 1 / 6) // cells)
    results, ids = map_over_devices(one_repeat, plan.repeats, block, mesh)
    # From (repeats, methods, w, penalties, folds) to (penalties, methods, w, repeats, folds).
    results = {name: jnp.moveaxis(leaf, 0, 3) for name, leaf in results.items()}
    results = {name: fold_fits.unflatten_penalties(task, leaf, 2) for name, leaf in results.items()}
    return results | {"fold_ids": ids}
