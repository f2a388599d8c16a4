"""The Gaussian kernel density estimate of each cell's samples, with Silverman's bandwidth.

Public functions take samples along the last axis, padded with NaN.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, as_array, on_cpu, working_dtype

_NEIGHBOURS = 6  # On each side of a node, that share its exponentials.
_LARGEST_EXPONENT = 60.0  # Well within float32. Only samples too far off to count would pass it.
_Sums = tuple[Array, Array]


class Standardized(NamedTuple):
    """Samples as mean + sd · score. Scores run along the first axis, and are 0 where absent."""

    scores: Array
    present: Array
    number: Array
    mean: Array
    sd: Array

    @property
    def bandwidth(self) -> Array:
        """Silverman's rule, in units of `sd`."""
        return 1.06 * self.number**-0.2


def standardize(samples: Array, *, complete: bool = False) -> Standardized:
    """For samples along the first axis; `complete` promises that none is NaN."""
    present = jnp.ones(samples.shape, bool) if complete else ~jnp.isnan(samples)
    count = jnp.maximum(present.sum(axis=0), 1).astype(samples.dtype)
    # Measured from one of them, equal samples have a spread of exactly zero.
    anchor = lax.stop_gradient(jnp.where(present, samples, -jnp.inf).max(axis=0))
    anchor = jnp.where(anchor == -jnp.inf, 0, anchor)
    offsets = jnp.where(present, samples - anchor[None], 0)
    mean = offsets.sum(axis=0) / count
    deviations = jnp.where(present, offsets - mean[None], 0)
    # Squares of tiny or huge values would leave the range of float32.
    unit = lax.stop_gradient(jnp.where(mean < 0, -mean, 1))
    variance = jnp.square(deviations / unit[None]).sum(axis=0) / jnp.maximum(count - 1, 1)
    divisor = unit * jnp.sqrt(jnp.where(variance > 0, variance, 1))
    mean = jnp.where(present.any(axis=0), anchor + mean, jnp.nan)
    sd = jnp.where(variance > 0, divisor, 0)
    return Standardized(deviations / divisor[None], present, count, mean, sd)


def check_samples(samples: ArrayLike) -> AnyArray:
    array = as_array(samples, "samples")
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"samples must have a last axis of samples, got shape {array.shape}")
    return array


def _from_last_axis(samples: ArrayLike) -> Standardized:
    return standardize(jnp.moveaxis(jnp.asarray(check_samples(samples), working_dtype()), -1, 0))


def cells_per_block(samples: int) -> int:
    """Blocks of this many cells stay in a CPU's cache, or fill an accelerator."""
    return max(16, (2**14 if on_cpu() else 2**24) // samples)


def map_cells(function: Callable[[Standardized], Array], samples: Array) -> Array:
    """Applies `function`, whose result has the cells first, to (..., s) samples in blocks."""
    flat = samples.reshape(-1, samples.shape[-1])
    size = max(1, min(len(flat), cells_per_block(flat.shape[1])))
    blocks = jnp.pad(flat, ((0, -len(flat) % size), (0, 0))).reshape(-1, size, flat.shape[1])
    results = lax.map(lambda block: function(standardize(block.T)), blocks)
    each = results.shape[2:]
    return results.reshape(-1, *each)[: len(flat)].reshape(samples.shape[:-1] + each)


def kernel_weights(cells: Standardized, score: Array) -> Array:
    """Each sample's unnormalised kernel at one score for each cell."""
    gaps = (cells.scores - score[None]) / cells.bandwidth[None]
    return jnp.where(cells.present, jnp.exp(-0.5 * gaps * gaps), 0)


def smooth_at(cells: Standardized, score: Array) -> Array:
    """The kernel-weighted mean of the scores, around one score for each cell."""
    weights = kernel_weights(cells, score)
    return (weights * cells.scores).sum(axis=0) / jnp.maximum(weights.sum(axis=0), 1e-12)


def smooth_scores(cells: Standardized, span: float | None = None) -> Array:
    """Every score, smoothed. `span` bounds the range of a cell's scores, if that is known."""
    samples = len(cells.scores)
    # Two samples can be no further apart than this many standard deviations.
    span = min(span or math.inf, math.sqrt(2 * samples))
    digits = -math.log(np.finfo(cells.scores.dtype).eps)
    margin, spacing = math.sqrt(digits / 2), math.pi / math.sqrt(2 * digits)
    nodes = math.ceil((span * samples**0.2 / 1.06 + 2 * margin) / spacing) + 1
    if samples > (1 if on_cpu() else 4) * nodes:
        return _smooth_through_nodes(cells, nodes, margin)
    if on_cpu() and samples > 8:
        return lax.map(lambda score: smooth_at(cells, score), cells.scores)
    return jax.vmap(lambda score: smooth_at(cells, score))(cells.scores)


def _smooth_through_nodes(cells: Standardized, nodes: int, margin: float) -> Array:
    """Costs samples × nodes instead of samples², and is exact to rounding.

    exp(−(u − v)²/2) is proportional to ∫ exp(−(u − t)²) exp(−(v − t)²) dt, and the trapezoid rule
    converges exponentially on that. The integrand's mean is (u + v)/2, which gives the mean of v.
    """
    points, width = cells.scores / cells.bandwidth[None], 2 * _NEIGHBOURS + 1
    groups = -(-nodes // width)
    first = lax.stop_gradient(points.min(axis=0)) - margin
    spacing = (lax.stop_gradient(points.max(axis=0)) + margin - first) / (groups * width - 1)
    placed = jnp.where(cells.present, points, 1e4)

    def add_group(sums: _Sums, index: Array) -> tuple[_Sums, None]:
        more = _sums_around(placed, first + spacing * index, spacing)
        return jax.tree.map(jnp.add, sums, more), None

    middles = jnp.arange(groups, dtype=points.dtype) * width + _NEIGHBOURS
    (total, moment), _ = lax.scan(add_group, (jnp.zeros_like(points),) * 2, middles)
    return (2 * moment / jnp.where(cells.present, total, 1) - points) * cells.bandwidth[None]


def _sums_around(points: Array, middle: Array, spacing: Array) -> _Sums:
    """Σ kernel · mass and Σ kernel · mass · node, over the nodes around each cell's `middle` one.

    At j steps from there, exp(−(g − jδ)²) = exp(−g²) · exp(2δg)ʲ · exp(−(jδ)²). So two exponentials
    serve them all, as in Greengard and Lee's (2004) fast Gaussian gridding.
    """
    gap, most = points - middle[None], _LARGEST_EXPONENT / _NEIGHBOURS
    rise = jnp.exp(jnp.clip(2 * spacing[None] * gap, -most, most))
    # Without the barriers, every power would compute its own exponentials.
    kernel, rise, fall = lax.optimization_barrier((jnp.exp(-gap * gap), rise, 1 / rise))
    kernels = [kernel]
    for _ in range(_NEIGHBOURS):
        kernels = [kernels[0] * fall, *kernels, kernels[-1] * rise]
    offsets = jnp.outer(jnp.arange(-_NEIGHBOURS, _NEIGHBOURS + 1, dtype=gap.dtype), spacing)
    mass = jnp.stack([each.sum(axis=0) for each in kernels]) * jnp.exp(-2 * offsets * offsets)
    mass, moment = lax.optimization_barrier((mass, mass * (middle[None] + offsets)))

    def by_horner(coef: Array) -> Array:
        below, above = coef[0][None], coef[-1][None]
        for at in range(1, _NEIGHBOURS):
            below, above = below * fall + coef[at][None], above * rise + coef[-1 - at][None]
        return kernel * (below * fall + coef[_NEIGHBOURS][None] + above * rise)

    return by_horner(mass), by_horner(moment)


@stage
def kde_bandwidth(samples: ArrayLike) -> Array:
    """h = 1.06 · σ · s^(−1/5) for each cell of (..., s) samples, with σ at ddof 1."""
    cells = _from_last_axis(samples)
    return cells.sd * cells.bandwidth


@stage
def kde_density(samples: ArrayLike, points: ArrayLike) -> Array:
    """The density of (..., s) samples at a scalar, or at (..., q) points.

    Samples without spread have a density of infinity at their value, and of zero elsewhere.
    """
    cells = _from_last_axis(samples)
    points = jnp.asarray(points, cells.mean.dtype)
    sd = jnp.where(cells.sd > 0, cells.sd, 1)

    def density(point: Array) -> Array:
        gap = jnp.broadcast_to(point, cells.mean.shape) - cells.mean
        height = kernel_weights(cells, gap / sd).sum(axis=0) / cells.number
        spike = jnp.where(gap == 0, jnp.inf, 0)
        return jnp.where(cells.sd > 0, height / (math.tau**0.5 * sd * cells.bandwidth), spike)

    if points.ndim == 0:
        return density(points)
    return jnp.moveaxis(lax.map(density, jnp.moveaxis(points, -1, 0)), 0, -1)


@stage
def kde_smooth(samples: ArrayLike) -> Array:
    """Replaces each xᵢ of (..., s) samples by Σⱼ K((xᵢ − xⱼ)/h) xⱼ / Σⱼ K((xᵢ − xⱼ)/h)."""

    def smooth(cells: Standardized) -> Array:
        smoothed = cells.mean[None] + cells.sd[None] * smooth_scores(cells)
        return jnp.where(cells.present, smoothed, jnp.nan).T

    return map_cells(smooth, jnp.asarray(check_samples(samples), working_dtype()))
