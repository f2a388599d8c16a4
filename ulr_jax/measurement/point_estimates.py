"""The ways in which Musa's paper reduces a cell's samples to one value."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from ulr_jax.measurement.kde import Standardized, check_samples, map_cells, smooth_at, smooth_scores
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, working_dtype

POINT_METHODS = (
    "average",
    "mle-gaussian",
    "mle-uniform",
    "pdf-gaussian",
    "pdf-uniform",
    "pdf-mass",
)


def reduce_cells(cells: Standardized, method: str, span: float | None = None) -> Array:
    """One value for each cell. All but `pdf-mass` commute with shifting and scaling."""
    # Absent samples have the score 0, which lies between the extremes.
    low, high = cells.scores.min(axis=0), cells.scores.max(axis=0)
    if method == "pdf-mass":
        mass = jnp.where(cells.sd > 0, ndtr(high) - ndtr(low), 1)
        return jnp.where(jnp.isnan(cells.mean), jnp.nan, mass)
    scores: dict[str, Callable[[], Array | float]] = {
        "average": lambda: 0.0,
        "mle-gaussian": lambda: (
            jnp.where(cells.present, smooth_scores(cells, span), 0).sum(axis=0) / cells.number
        ),
        # Smoothing keeps order, so the largest sample stays the largest.
        "mle-uniform": lambda: smooth_at(cells, high),
        "pdf-gaussian": lambda: _mean_on_grid(cells, low, high),
        "pdf-uniform": lambda: (low + high) / 2,
    }
    return cells.mean + cells.sd * scores[method]()


def _mean_on_grid(cells: Standardized, low: Array, high: Array) -> Array:
    index = lax.broadcasted_iota(low.dtype, cells.scores.shape, 0)
    grid = low[None] + index * ((high - low) / jnp.maximum(cells.number - 1, 1))[None]
    density = jnp.where(index < cells.number[None], jnp.exp(-0.5 * grid * grid), 0)
    return (density * grid).sum(axis=0) / density.sum(axis=0)


@stage(static=("method",))
def reduce_samples(samples: Array, method: str) -> Array:
    """One value for each cell of (..., s) samples."""
    return map_cells(lambda cells: reduce_cells(cells, method), samples)


def point_estimate(samples: Any, method: str = "average") -> AnyArray:
    """Reduces each cell's samples to one value.

    One sample, or equal samples, give that value (`pdf-mass` gives 1); none give NaN.

    Args:
        samples: `Replicates`, or any array with samples along its last axis, padded with NaN.
        method: "average", "mle-gaussian", "mle-uniform", "pdf-gaussian", "pdf-uniform" or
            "pdf-mass". Static.

    Returns:
        An array without the last axis: (m, d) for `Replicates`. Float64 NumPy input gives
        float64 NumPy output, and keeps its digits.

    Example:
        >>> round(float(point_estimate([1, 2, 2.5, 4, 7], "pdf-uniform")), 4)
        4.0
    """
    if method not in POINT_METHODS:
        raise ValueError(f"method must be one of {POINT_METHODS}, got {method!r}")
    readings = check_samples(getattr(samples, "readings", samples))
    dtype = working_dtype()
    if not isinstance(readings, np.ndarray) or readings.dtype.itemsize <= dtype.itemsize:
        return reduce_samples(jnp.asarray(readings, dtype), method)
    anchor = np.fmax.reduce(readings, axis=-1)
    values = reduce_samples((readings - anchor[..., None]).astype(dtype), method)
    anchor = 0.0 if method == "pdf-mass" else anchor
    return anchor + (values if isinstance(values, jax.core.Tracer) else np.asarray(values, float))
