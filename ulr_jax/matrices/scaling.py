"""The centre and scale in which every fit works, so that float32 serves raw data."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax.matrices.host import aligned_empty, map_in_threads, thread_count
from ulr_jax.tracing import AnyArray, host_or_device, is_concrete, namespace, working_dtype

_SAMPLE_ROWS = 33
_CACHED_CELLS = 2**17


class Scaling(NamedTuple):
    """Maps features to (x − centre − centre_low) · scale; each field has shape (d,).

    The centre is a median and the scale a typical distance from it, so that no wild row moves
    them. They affect rounding only: penalties and results are in the caller's units.
    """

    centre: AnyArray
    centre_low: AnyArray
    scale: AnyArray


@functools.lru_cache(maxsize=16)
def spread_fractions(count: int) -> np.ndarray:
    """Sorted points that cover [0, 1) evenly, and fall in step with no period in the rows."""
    return np.sort((np.arange(1, count + 1) * 0.6180339887498949) % 1)


def split_centre(xp: Any, centre: AnyArray) -> tuple[AnyArray, AnyArray]:
    """A centre as the sum of two numbers in the working precision."""
    high = centre.astype(working_dtype())
    return high, (centre - high).astype(working_dtype()) if xp is np else xp.zeros_like(high)


def scale_for(xp: Any, distance: AnyArray) -> AnyArray:
    """The power of two that takes `distance` close to one; one if there is no distance."""
    dtype = working_dtype()
    limit = 30 * dtype.itemsize
    exponent = xp.frexp(distance)[1]  # It is 0 for 0, and for what is not finite.
    return xp.ldexp(dtype.type(1), xp.maximum(xp.minimum(-exponent, limit), -limit))


@host_or_device
def choose_scaling(xp: Any, values: AnyArray, weights: AnyArray | None) -> Scaling:
    """A scaling for (m, d) `values`, from a few of its rows. Non-finite cells are passed over."""
    if xp is jnp:
        values, weights = lax.stop_gradient((values, weights))
    if weights is None:
        rows = (spread_fractions(_SAMPLE_ROWS) * len(values)).astype(np.intp)
    else:
        cumulative = xp.cumsum(weights)
        rows = xp.searchsorted(
            cumulative, spread_fractions(_SAMPLE_ROWS) * cumulative[-1], side="right"
        )
        rows = xp.minimum(rows, len(values) - 1)
    sample = values[rows].astype(np.float64 if xp is np else working_dtype())
    centre = _median(xp, sample, xp.isfinite(sample))
    distances = abs(sample - centre[None, :])
    distance = _median(xp, distances, distances > 0)

    def farthest(columns: Any) -> AnyArray:
        reach = abs(values[:, columns] - centre[None, columns])
        counted = xp.isfinite(reach)
        if weights is not None:
            counted &= weights[:, None] > 0
        return xp.where(counted, reach, 0).max(axis=0).astype(distance.dtype)

    # A column that varies in few rows shows no distance in the sample.
    unseen = distance == 0
    if xp is jnp:
        reach = lax.cond(unseen.any(), lambda: farthest(slice(None)), lambda: distance)
        distance = jnp.where(unseen, reach, distance)
    elif unseen.any():
        distance[unseen] = farthest(unseen)
    return Scaling(*split_centre(xp, centre), scale_for(xp, distance))


def _median(xp: Any, sample: AnyArray, counted: AnyArray) -> AnyArray:
    ordered = xp.sort(xp.where(counted, sample, np.inf), axis=0)
    middle = ordered[(counted.sum(axis=0) - 1) // 2, np.arange(sample.shape[1])]
    return xp.where(xp.isfinite(middle), middle, 0)


def uncentred(scaling: Scaling) -> Scaling:
    """A scaling for the same columns that leaves zero at zero, for a model without an intercept."""
    xp = namespace(scaling)
    scale = scale_for(xp, xp.maximum(abs(scaling.centre), 0.5 / scaling.scale))
    return Scaling(xp.zeros_like(scale), xp.zeros_like(scale), scale)


def apply_scaling(values: AnyArray, scaling: Scaling) -> AnyArray:
    """Centres and scales an (m, ..., d) array, and only then narrows it."""
    if isinstance(values, np.ndarray) and is_concrete(scaling):
        return _apply_on_host(values, Scaling(*map(np.asarray, scaling)))
    if isinstance(values, np.ndarray) and values.dtype.itemsize > working_dtype().itemsize:
        # The scaling's value is not known here, so the values go to the device in two parts.
        high = values.astype(working_dtype())
        low = np.where(np.isfinite(values), values, 0) - np.where(np.isfinite(high), high, 0)
        return _apply_on_device(high, low.astype(high.dtype), scaling)
    return _apply_on_device(values, 0.0, scaling)


@host_or_device
def _apply_on_device(xp: Any, values: AnyArray, low: AnyArray, scaling: Scaling) -> AnyArray:
    centre, centre_low, scale = (xp.broadcast_to(part, values.shape) for part in scaling)
    return ((values.astype(working_dtype()) - centre) + (low - centre_low)) * scale


def _apply_on_host(values: np.ndarray, scaling: Scaling) -> np.ndarray:
    dtype = working_dtype()
    exact = values.dtype == dtype and not scaling.centre_low.any()
    centre = scaling.centre if exact else scaling.centre.astype(np.float64) + scaling.centre_low
    if values.size <= _CACHED_CELLS:
        with np.errstate(all="ignore"):
            centred = values - centre
            centred *= scaling.scale.astype(centred.dtype)
            return centred.astype(dtype, order="C", copy=False)
    result = aligned_empty(values.shape, dtype)
    step = max(1, _CACHED_CELLS * len(values) // values.size)
    threads = thread_count(values.size // 4)
    share = -(-len(values) // threads)

    def convert(first: int) -> None:
        with np.errstate(all="ignore"):
            for start in range(first, min(first + share, len(values)), step):
                rows = slice(start, min(start + step, first + share))
                np.subtract(values[rows], centre, out=result[rows], casting="same_kind")
                result[rows] *= scaling.scale

    map_in_threads(convert, range(0, len(values), share), threads)
    return result
