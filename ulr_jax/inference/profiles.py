"""Profile-likelihood intervals and likelihood-ratio tests, for all coefficients in one batch.

The likelihood alone does not know of clusters, sampling weights or an estimated population. So its
ratio is scaled by the factor that would turn it into the table's Wald statistic, were it quadratic.
For independent rows and exact features that factor is 1.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.fitting import Task, TrainingSet, for_each_target, penalised_problem, training_set
from ulr_jax.inference.checks import REACH
from ulr_jax.inference.distributions import (
    chi_square_p_value,
    critical_value,
    module_for,
    normal_p_value,
    product,
)
from ulr_jax.inference.estimates import Estimate, Measured
from ulr_jax.inference.hypotheses import Tests, whitener
from ulr_jax.inference.profile_search import FURTHEST, Search, follow
from ulr_jax.likelihood.datafit import Objective
from ulr_jax.likelihood.firth import Firth
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, inner, is_concrete, map_in_blocks, matmul, round_up

_TOLERATED_BEND = 0.2


def _steps(measured: Measured, rows: Estimate) -> tuple[AnyArray, AnyArray]:
    """For each flat row, its unit direction in `root`'s terms and the length of one error."""
    xp, slopes = module_for(measured, rows), measured.surface.slopes
    se = rows.se.reshape(slopes.shape[:-1])
    length = xp.sqrt(xp.where(se > 0, (slopes * slopes).sum(axis=-1), 1))
    return slopes / length[..., None], xp.where(se > 0, se, 1) / length


def shape_of_likelihood(measured: Measured, rows: Estimate) -> tuple[AnyArray, AnyArray]:
    """Which rows have a likelihood far from quadratic, and for which rounding lets a profile help.

    Far means that, `REACH` standard errors away, the root of the likelihood-ratio statistic is a
    fifth more or less than `REACH`. A 95% Wald interval then misses about 6% on one side.
    """
    xp, surface = module_for(measured, rows), measured.surface
    expected = (REACH * _steps(measured, rows)[1]) ** 2 / 2
    bend = abs(xp.sqrt(xp.maximum(surface.rises, 0) / expected[..., None]) - 1).max(axis=-1)
    noise = np.finfo(expected.dtype).eps * surface.loss[..., None] / expected / 2
    testable = ~xp.isnan(rows.p_value)
    bent = ~(bend <= _TOLERATED_BEND + noise).reshape(testable.shape) & testable
    return bent, ((noise < 0.01) | (bend > noise)).reshape(testable.shape) & testable


class _Batch(NamedTuple):
    """Searches along the last axis of `goal`, and for each the length of a unit of u."""

    search: Search
    scale: AnyArray


def profile(
    corrected: Task,
    measured: Measured,
    rows: Estimate,
    tests: Tests,
    members: list[np.ndarray],
    wanted: AnyArray,
    level: AnyArray,
) -> tuple[Estimate, Tests]:
    """Replaces the Wald results for the `wanted` rows, and for the terms that hold any of them.

    Args:
        corrected: The task, with its true features' posterior in place of any readings.
        measured: The fit's.
        rows: Its Wald results, in the scaling's scale. Where a search fails, they stay.
        tests: Likewise.
        members: For each term, its places among the flat rows.
        wanted: In the shape of the rows.
        level: The intervals' coverage.
    """
    xp, shape = module_for(measured, rows, wanted, level), rows.coef.shape
    flat = Estimate(*(part.reshape(measured.surface.slopes.shape[:-1]) for part in rows))
    wanted = wanted.reshape(flat.coef.shape)
    needed = np.ones(wanted.shape[-1], bool)
    if xp is np:
        needed = wanted.reshape(-1, len(needed)).any(axis=0)
    chosen = np.flatnonzero(needed)
    terms = [at for at, own in enumerate(members) if len(own) > 1 and needed[own].any()]
    width = max([len(members[at]) for at in terms], default=1)

    z, critical = flat.coef / flat.se, critical_value(level)
    direction, scale = _steps(measured, rows)
    direction, scale, asked = direction[..., chosen, :], scale[..., chosen], wanted[..., chosen]
    held = xp.zeros((*asked.shape, width, len(needed)), scale.dtype)

    def single(sign: AnyArray, goal: AnyArray, is_end: bool) -> _Batch:
        sign, goal = (xp.where(asked, part, 1).astype(scale.dtype) for part in (sign, goal))
        kind = xp.full(asked.shape, is_end)
        return _Batch(Search(sign[..., None] * direction, held, goal, kind, asked), scale)

    towards_zero = xp.where(z[..., chosen] > 0, -1, 1)
    batches = [
        single(-1, critical, True),
        single(1, critical, True),
        single(towards_zero, abs(z[..., chosen]), False),
        *(
            _joint(measured, flat, members[at], tests.statistic[..., at], wanted, width)
            for at in terms
        ),
    ]
    batch = jax.tree.map(lambda *parts: xp.concatenate(parts, axis=asked.ndim - 1), *batches)
    results = _run(corrected, measured, batch)

    def part(which: int) -> AnyArray:
        return results[..., which * len(chosen) : (which + 1) * len(chosen)]

    below, above, statistic = (_scatter(part(which), chosen, len(needed)) for which in range(3))
    done = ~(xp.isnan(below) | xp.isnan(above) | xp.isnan(statistic))
    below, above, statistic = (xp.where(done, each, 1) for each in (below, above, statistic))
    # An end is not the estimate plus so many errors, so those pass on none of their derivatives.
    centre, se = (flat.coef, flat.se) if xp is np else lax.stop_gradient((flat.coef, flat.se))
    se = xp.where(done, se, 1)
    flat = flat._replace(
        low=xp.where(done, centre - below * se, flat.low),
        high=xp.where(done, centre + above * se, flat.high),
        p_value=xp.where(done, normal_p_value(xp.sqrt(statistic)), flat.p_value),
        profiled=done,
    )

    ratios = _scatter(results[..., 3 * len(chosen) :], np.array(terms, int), len(members))
    firsts, alone = np.array([(own[0], len(own) == 1) for own in members]).T
    alone = xp.broadcast_to(alone > 0, ratios.shape)
    ratios = xp.where(alone, xp.where(done, statistic, np.nan)[..., firsts], ratios)
    statistics = xp.where(xp.isnan(ratios), tests.statistic, ratios)
    p_values = chi_square_p_value(statistics, tests.df)
    tests = Tests(statistics, tests.df, p_values, ~xp.isnan(ratios), tests.names)
    return Estimate(*(part.reshape(shape) for part in flat)), tests


def _scatter(values: AnyArray, places: np.ndarray, size: int) -> AnyArray:
    """`values` at these places along a last axis of NaN."""
    xp, source = module_for(values), np.full(size, len(places))
    source[places] = np.arange(len(places))
    gap = xp.full((*values.shape[:-1], 1), np.nan, values.dtype)
    return xp.concatenate([values, gap], axis=-1)[..., source]


def _joint(
    measured: Measured,
    flat: Estimate,
    own: np.ndarray,
    wald: AnyArray,
    wanted: AnyArray,
    width: int,
) -> _Batch:
    """The one search that holds all of a term's values at zero."""
    xp = module_for(measured, flat, wanted)
    slopes, known = measured.surface.slopes[..., own, :], flat.se[..., own] > 0
    mix = whitener(product(slopes, slopes.mT), known)[0]
    basis = product(mix, slopes)
    values = product(mix, xp.where(known, flat.coef[..., own], 0)[..., None])
    nearest = -product(values.mT, basis)
    asked = (wanted[..., own].any(axis=-1) & (wald > 1e-6))[..., None]
    length = xp.sqrt(xp.where(asked, (nearest * nearest).sum(axis=-1), 1))
    direction, goal = nearest / length[..., None], xp.sqrt(xp.where(asked, wald[..., None], 1))
    held = basis - product(product(basis, direction.mT), direction)
    held = xp.pad(held, [(0, 0)] * (held.ndim - 2) + [(0, width - len(own)), (0, 0)])
    search = Search(direction, held[..., None, :, :], goal, xp.zeros_like(asked), asked)
    return _Batch(search, length / goal)


def _run(task: Task, measured: Measured, batch: _Batch) -> AnyArray:
    """For each end its distance in standard errors, and for each test its statistic; or NaN."""
    count, start = batch.scale.shape[-1], (measured.params, measured.surface.root)
    if not is_concrete(task, measured, batch):
        return lax.cond(
            jnp.any(batch.search.wanted),
            lambda: _search(task, *start, batch),
            lambda: jnp.full(batch.scale.shape, jnp.nan, batch.scale.dtype),
        )
    # A few sizes serve all requests.
    repeats = np.minimum(np.arange(round_up(max(count, 8))), count - 1)
    batch = jax.tree.map(lambda part: part.take(repeats, axis=batch.scale.ndim - 1), batch)
    return np.asarray(_search(task, *start, batch))[..., :count]


@stage
def _search(task: Task, params: Array, root: Array, batch: _Batch) -> Array:
    def for_target(task: Task, training: TrainingSet, own: tuple[Array, Array, _Batch]) -> Array:
        params, root = lax.stop_gradient(own[:2])
        loss = penalised_problem(task, training, task.l1, task.l2)[0].loss
        weights = training.datafit.weights

        def one(each: _Batch) -> Array:
            search, scale = lax.stop_gradient(each)

            def rise(place: Array, loss: Objective, weights: Array, unit: Array) -> Array:
                moved = params + (scale * matmul(root, place)).reshape(params.shape)
                return _rise(loss, weights, params, moved) / (unit * unit)

            constants = lax.stop_gradient((loss, weights))
            point = follow(lambda place: rise(place, *constants, scale), search)
            # At an optimum, the derivative by the data needs none of the search that led there.
            value = rise(point.place, loss, weights, each.scale)
            t = inner(search.direction, point.place)
            is_open = (t > FURTHEST) & (2 * value < search.goal**2)
            slope = jnp.where(point.slope > 0, point.slope, jnp.inf)
            end = t + (each.search.goal**2 / 2 - value) / slope
            statistic = 2 * (value + (search.goal - t) * point.slope)
            tiny = jnp.finfo(value.dtype).tiny
            result = jnp.where(search.is_end, end, jnp.maximum(statistic, tiny))
            result = jnp.where(search.is_end & is_open, jnp.inf, result)
            return jnp.where(point.found, result, jnp.nan)

        cells = training.datafit.targets.size * (params.size if task.spec.firth else 8)
        return map_in_blocks(one, own[2], 2**23 // (cells + 4 * params.size**2))

    return for_each_target(task, training_set(task), for_target, (params, root, batch))


def _rise(loss: Any, weights: Array, start: Array, end: Array) -> Array:
    """loss(end) − loss(start), row by row: the difference of two means has too few digits."""
    if isinstance(loss, Firth):
        prior = loss.log_prior(end) - loss.log_prior(start)
        return _rise(loss.inner, weights, start, end) - prior / loss.count
    return inner(weights, jnp.where(weights > 0, loss.row_losses(end) - loss.row_losses(start), 0))
