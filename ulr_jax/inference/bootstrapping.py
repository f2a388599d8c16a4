"""The bootstrap, as one batch of fits over the same matrix."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.data.rows import check_fit_rows
from ulr_jax.devices import follows_its_data, map_over_devices
from ulr_jax.fitting import (
    Estimates,
    FitOptions,
    Model,
    Task,
    assemble,
    check_count,
    correct,
    estimates,
    has_errors,
    lengthen,
    pad_task,
    prepare,
    report,
    require_memory,
    runs_from_python,
    samples_per_block,
    shared_start,
    solve,
    solve_task,
    stack_on_host,
    training_set,
    with_knots,
    without_padding,
)
from ulr_jax.inference.redrawing import redrawn
from ulr_jax.inference.resampling import resampler, survey_resampler
from ulr_jax.inference.terms import check_level, table_axes, with_intercept
from ulr_jax.inference.units import Design, read_design
from ulr_jax.programs import eager, stage
from ulr_jax.selection.tables import html_table, long_frame
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, check_key, is_concrete, pytree, static, working_dtype

MAX_DRAWS = 100_000_000
_RESAMPLING_STREAM = 0xB007


@pytree
class Bootstrap:
    """What `bootstrap` returns.

    Attributes:
        models: The draws' models, as one batch; `models[i]` is draw i's.
    """

    models: Model

    @property
    def coef(self) -> Array:
        """(draws, d), or (draws, K, d)."""
        return self.models.coef

    @property
    def intercept(self) -> Array:
        """(draws,), or (draws, K)."""
        return self.models.intercept

    @property
    def status(self) -> Array:
        """In the shape of `intercept` for separate models, otherwise (draws,)."""
        return self.models.status

    @property
    def se(self) -> AnyArray:
        """The standard deviation of `coef` over the draws that reached an optimum."""
        return self._spread(self.coef)

    @property
    def low(self) -> AnyArray:
        return self.interval()[0]

    @property
    def high(self) -> AnyArray:
        return self.interval()[1]

    def interval(self, level: Any = 0.95) -> tuple[AnyArray, AnyArray]:
        """The percentile interval of `coef`: (low, high)."""
        return percentiles(self.coef, self.status, check_level(level))

    def _spread(self, values: AnyArray) -> AnyArray:
        settled = (self.status == Status.CONVERGED) | (self.status == Status.STOPPED_EARLY)
        xp, kept = _only(values, settled)
        # In extreme units the squares would leave float32's range.
        size = xp.maximum(xp.nan_to_num(abs(kept)).max(axis=0), np.finfo(kept.dtype).tiny)
        return size * xp.nanstd(kept / size[None], axis=0, ddof=1)

    def to_frame(self, level: Any = 0.95) -> Any:
        """A pandas table of each coefficient's median, standard error and percentile interval."""
        values = with_intercept(self.coef, self.intercept)
        low, high = percentiles(values, self.status, check_level(level))
        median = percentiles(values, self.status, np.zeros((), values.dtype))[0]
        columns = {"median": median, "se": self._spread(values), "low": low, "high": high}
        return long_frame(table_axes(self.models), columns)

    def __repr__(self) -> str:
        if not is_concrete(self.status):
            return f"Bootstrap(coef={self.coef!r})"
        kinds, counts = np.unique(self.status, return_counts=True)
        fits = ", ".join(f"{n} {Status(kind).name}" for kind, n in zip(kinds, counts, strict=True))
        return f"Bootstrap(coef of shape {self.coef.shape}; fits: {fits})"

    def _repr_html_(self) -> str:
        return html_table(self.to_frame(), f"{self!r}, with 95% percentile intervals")


def _only(values: AnyArray, kept: AnyArray) -> tuple[Any, AnyArray]:
    """NumPy where it can serve, since it sorts far faster on CPU; and NaN for draws not kept."""
    xp = np if is_concrete(values, kept) else jnp
    kept = xp.asarray(kept).reshape(kept.shape + (1,) * (values.ndim - kept.ndim))
    return xp, xp.where(kept, xp.asarray(values), np.nan)


def percentiles(values: AnyArray, status: AnyArray, level: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The central interval along the first axis, over the draws that have a fit.

    Separated draws stay in: they belong in the tails, and the interval would be too short without.
    """
    xp, kept = _only(values, status != Status.INVALID_INPUT)
    xp = xp if is_concrete(level) else jnp
    ordered = xp.sort(kept, axis=0)  # NaN goes last.
    last = xp.maximum((~xp.isnan(ordered)).sum(axis=0, keepdims=True) - 1, 0)

    def quantile(share: AnyArray) -> AnyArray:
        place = share * last.astype(ordered.dtype)
        below, above = (
            xp.take_along_axis(ordered, rounded(place).astype(np.int32), axis=0)
            for rounded in (xp.floor, xp.ceil)
        )
        return (below + (place - xp.floor(place)) * (above - below))[0]

    return quantile((1 - level) / 2), quantile((1 + level) / 2)


@follows_its_data
def bootstrap(
    key: Array,
    X: Any,
    y: Any,
    *,
    draws: int = 1000,
    groups: Any = None,
    strata: Any = None,
    sampling_weights: bool | None = None,
    **options: Unpack[FitOptions],
) -> Bootstrap:
    """Refits to samples drawn with replacement from the rows, or from the groups.

    Each draw learns everything anew: scaling, balanced class weights, the population model and
    the error variance. Only knots stay those of all the rows, since they define the coefficients.
    A row with a count of 30 is 30 units to draw from, and a row with a
    sampling weight is one. Draw i depends on the key and on i alone.

    Args:
        key: A JAX random key.
        X: As in `fit`.
        y: As in `fit`.
        draws: How many. Static.
        groups: (m,) labels. Rows with one label are drawn together, with their weights.
        strata: (m,) labels of a survey's strata. Each is drawn from by itself.
        sampling_weights: As in `summary`.
        **options: `fit`'s.

    Warns:
        ConvergenceWarning: With the number of draws that did not converge, by cause.

    Example:
        >>> X, y, weights = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> boot = bootstrap(jax.random.key(0), X, y, weights=weights, draws=500)
        >>> boot.coef.shape, bool(boot.low[0] < 2.197 < boot.high[0])
        ((500, 1), True)
    """
    draws = check_count("draws", draws, 1)
    if draws > MAX_DRAWS:
        raise ValueError(f"draws must be at most {MAX_DRAWS:,}, got {draws:,}")
    check_fit_rows(X, y, options, groups=groups, strata=strata)
    prepared = prepare(X, y, key=check_key(key), **options)
    task = with_knots(prepared.task)
    prepared = prepared._replace(task=task)
    rows, columns = task.shape
    require_memory({"take fewer draws": draws * (task.targets.size // rows) * (columns + 4)})
    design = read_design(rows, prepared.arguments["weights"], groups, strata, sampling_weights)
    sampled = bool(design.sampled) if is_concrete(design.sampled) else None
    if sampled is False and groups is None and task.weights is not None and is_concrete(task):
        total = np.sum(task.weights)
        if 0 < total < 1.5 and np.min(task.weights) >= 0:
            raise ValueError(
                f"these counts add up to {total:.3g}: too few units to draw from. To draw whole"
                " rows, pass sampling_weights=True"
            )
    found = without_padding(_fit_draws(task, design, sampled, draws), task)
    report(prepared, found.status)
    return Bootstrap(assemble(prepared, found, (draws,)))


@stage(static=("draws",))
def draw_seeds(key: AnyArray, draws: int) -> Array:
    """Two words for each draw, apart from whatever the method draws from the same key."""
    return jax.random.bits(jax.random.fold_in(key, _RESAMPLING_STREAM), (draws, 2), "uint32")


@pytree
class _Sampling:
    """What the draws are made from. `sampled` is None if `design.sampled` must tell."""

    weights: AnyArray | None
    design: Design
    real_rows: AnyArray | None
    sampled: bool | None = static()
    rows: int = static()
    group_count: int = static()

    def resampler(self) -> Callable[[Array], Array]:
        """From a seed to the rows' weights."""
        rows, weights, design, bound = self.rows, self.weights, self.design, self.group_count
        draw = counted = resampler(rows, weights, design.groups, bound, self.real_rows)
        if design.strata is not None:
            weights = jnp.ones(rows, working_dtype()) if weights is None else weights
            draw = survey_resampler(weights, *design.as_survey(rows), bound)
        elif self.sampled is not False:
            draw = whole = resampler(rows, weights, design.as_survey(rows)[0], bound)
            if self.sampled is None:
                draw = functools.partial(lax.cond, design.sampled, whole, counted)
        return lambda seed: draw(seed).astype(working_dtype())


def _fit_draws(task: Task, design: Design, sampled: bool | None, draws: int) -> Estimates:
    padded = pad_task(task, batch=True) if eager(design) else task
    rows, equal = padded.shape[0], task.weights is None and design.groups is None and not sampled
    design = Design(lengthen(design.groups, rows), lengthen(design.strata, rows), design.sampled)
    weights, bound = None if equal else padded.weights, design.group_bound(rows)
    sampling = _Sampling(weights, design, padded.real_rows, sampled, rows, bound)
    if not runs_from_python(task, design):
        return _fit_together(padded, sampling, draws)

    def one_draw(seed: np.ndarray) -> Estimates:
        counts = np.asarray(_counts(sampling, seed))
        own, population = correct(redrawn(padded, seed, design.sampled), counts, resampled=True)
        return solve_task(own)._replace(objective=None, population=population)

    return stack_on_host(map(one_draw, np.asarray(draw_seeds(task.key, draws))), (draws,))


@stage
def _counts(sampling: _Sampling, seed: AnyArray) -> Array:
    return sampling.resampler()(seed)


@stage(static=("draws",))
def _fit_together(task: Task, sampling: _Sampling, draws: int) -> Estimates:
    draw_counts, seeds = sampling.resampler(), draw_seeds(task.key, draws)
    start = shared_start(task)

    def one_draw(draw: Array) -> Estimates:
        counts = draw_counts(seeds[draw])
        own = redrawn(task, seeds[draw], sampling.design.sampled)
        own, population = correct(own, counts, resampled=True)
        training = training_set(own, counts)
        solution = solve(own, training, task.l1, task.l2, start, in_batch=not has_errors(task))
        # A fit in a batch only estimates its objective.
        return estimates(task.scaling, solution)._replace(objective=None, population=population)

    return map_over_devices(one_draw, draws, samples_per_block(task), task.mesh)
