"""How often each row appears in one bootstrap draw."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

MOST_SINGLE_UNITS = 1024
_SUBDIVISIONS = 4096  # Of a unit of weight, for rows that hold less than a whole one.
_LARGEST_INVERTED_MEAN = 30.0


def random_words(seed: Array, count: int) -> Array:
    """`count` uniform 32-bit words from a seed of two. Word i does not depend on `count`.

    It hashes a counter with two keyed rounds of MurmurHash3's finaliser. On CPU, a word from
    `jax.random` for every row would cost about as much as the draw's whole fit.
    """
    words = jnp.arange(count, dtype=jnp.uint32) * np.uint32(0x9E3779B9)
    for part in seed:
        words += part
        words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
        words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
        words ^= words >> 16
    return words


def resampler(
    rows: int,
    weights: Array | None,
    groups: Array | None,
    group_count: int,
    real_rows: Array | None = None,
) -> Callable[[Array], Array]:
    """The function from a seed of `random_words` to the rows' counts.

    Args:
        rows: How many there are.
        weights: How many units each row stands for; None for one.
        groups: Each row's group, from 0 and under `group_count`; None to draw units singly.
        group_count: Static.
        real_rows: Without weights or groups, how many of the rows are not padding; None for all.
    """
    if groups is None:
        if weights is None:
            size = np.uint32(rows) if real_rows is None else real_rows.astype(jnp.uint32)
            real = jnp.arange(rows, dtype=jnp.uint32) < size
            return lambda seed: _tally(random_words(seed, rows) % size, real, rows)
        return _by_weight(weights)
    counts = jnp.ones(rows, jnp.int32) if weights is None else weights
    # A group without weight is not in the data.
    present = jax.ops.segment_sum(counts, groups, group_count) > 0
    place = jnp.maximum(jnp.cumsum(present) - 1, 0)[groups]
    size = jnp.maximum(present.sum(), 1).astype(jnp.uint32)

    def by_group(seed: Array) -> Array:
        drawn = jnp.arange(group_count, dtype=jnp.uint32) < size
        times = _tally(random_words(seed, group_count) % size, drawn, group_count)
        return times[place].astype(counts.dtype) * counts

    return by_group


def survey_resampler(
    weights: Array, groups: Array, strata: Array, group_count: int
) -> Callable[[Array], Array]:
    """As `resampler`, for groups within strata: Rao and Wu's rescaled bootstrap.

    Of a stratum's n groups it draws n − 1, and multiplies their weights by n / (n − 1). Drawing n
    would halve the variance in the usual survey, which has two groups in each stratum.
    """
    present = jax.ops.segment_sum(weights, groups, group_count) > 0
    # The groups in order of stratum, and those without weight last.
    own = jnp.where(present, jax.ops.segment_max(strata, groups, group_count), len(strata))
    order = jnp.argsort(own)
    first, end = (jnp.searchsorted(own[order], own[order], side) for side in ("left", "right"))
    size = (end - first).astype(weights.dtype)
    drawn = present[order] & (jnp.arange(group_count) > first)
    factor = jnp.where(present[order], size / (size - 1), 0)
    place = jnp.argsort(order)[groups]

    def by_stratum(seed: Array) -> Array:
        picks = random_words(seed, group_count) % (end - first).astype(jnp.uint32)
        times = _tally(first + picks.astype(first.dtype), drawn, group_count)
        return (times.astype(weights.dtype) * factor)[place] * weights

    return by_stratum


def _tally(picks: Array, counted: Array | int, size: int) -> Array:
    once = jnp.asarray(counted, jnp.int32)
    return jnp.zeros(size, jnp.int32).at[picks].add(once, mode="promise_in_bounds")


def _by_weight(weights: Array) -> Callable[[Array], Array]:
    """Draws as many units as the weights add up to, each row in proportion to its weight.

    Past `MOST_SINGLE_UNITS`, the counts are Poisson, so that the time does not grow with the
    total. That is the same distribution, but for a sample size that varies by its square root.
    """
    weights = lax.stop_gradient(weights)
    ends = jnp.cumsum(weights)
    units = jnp.clip(jnp.round(ends[-1]), 1, MOST_SINGLE_UNITS)

    def singly(seed: Array) -> Array:
        rest, unit = jnp.divmod(random_words(seed, MOST_SINGLE_UNITS), units.astype(jnp.uint32))
        within = ((rest % _SUBDIVISIONS).astype(ends.dtype) + 0.5) / _SUBDIVISIONS
        position = (unit.astype(ends.dtype) + within) * (ends[-1] / units)
        picks = jnp.minimum(jnp.searchsorted(ends, position, side="right"), len(ends) - 1)
        drawn = jnp.arange(MOST_SINGLE_UNITS, dtype=ends.dtype) < units
        return jnp.where(weights > 0, _tally(picks, drawn, len(ends)), 0).astype(ends.dtype)

    def together(seed: Array) -> Array:
        uniform = ((random_words(seed, len(ends)) >> 9).astype(ends.dtype) + 0.5) / 2**23
        return _poisson_quantile(uniform, weights)

    return lambda seed: lax.cond(ends[-1] <= MOST_SINGLE_UNITS, singly, together, seed)


def _poisson_quantile(uniform: Array, mean: Array) -> Array:
    """By summing the series for small means, and by Cornish and Fisher's expansion for others."""
    small = mean <= _LARGEST_INVERTED_MEAN
    rate = jnp.where(small, mean, 0)

    def add_term(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        term, left, count = state
        # Rounding can leave the series short of one, so negligible terms of its tail end it.
        beyond = (left > 0) & ((term > 1e-7) | (count < rate))
        term = term * rate / index.astype(rate.dtype)
        return term, left - term, count + beyond.astype(rate.dtype)

    first = jnp.exp(-rate)
    terms = (rate.max() + 6 * jnp.sqrt(rate.max()) + 4).astype(jnp.int32)
    state = (first, uniform - first, jnp.zeros_like(uniform))
    inverted = lax.fori_loop(jnp.int32(1), terms, add_term, state)[2]
    normal = ndtri(uniform)
    expanded = jnp.round(mean + jnp.sqrt(mean) * normal + (normal * normal - 1) / 6)
    return jnp.where(small, inverted, jnp.maximum(expanded, 0))
