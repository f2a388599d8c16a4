"""The centre and scale in which every fit works, so that float32 serves raw data."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax.matrices.host import aligned_empty, map_in_threads, thread_count
from ulr_jax.tracing import AnyArray, host_or_device, is_concrete, namespace, working_dtype

_SAMPLE_ROWS = 33
_WIDER_SAMPLE_ROWS = 512
_ENOUGH_DISTANCES = 7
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
    sample = values[_sample_rows(xp, len(values), weights, _SAMPLE_ROWS)]
    high, low = _in_two_parts(xp, sample)
    rough = median(xp, high, xp.isfinite(high))
    offsets, fine = high - rough[None, :] + low, xp.zeros_like(rough)
    if np.ndim(low):
        fine = median(xp, offsets, xp.isfinite(offsets))
    distances = abs(offsets - fine[None, :])
    distance = median(xp, distances, distances > 0)

    def look_further(cells: AnyArray, columns: Any, counts: AnyArray) -> tuple[AnyArray, AnyArray]:
        high, low = _in_two_parts(xp, cells)
        return _typical(xp, abs(high - rough[None, columns] + low - fine[None, columns]), counts)

    # A column that varies in few rows shows one distance, which may be wild, or none.
    rare = (distances > 0).sum(axis=0) < 2
    if xp is jnp:
        everywhere = functools.partial(look_further, values, slice(None), weights)
        typical = lax.cond(rare.any(), lambda: everywhere()[0], lambda: distance)
        return Scaling(rough, fine, scale_for(xp, jnp.where(rare, typical, distance)))
    if rare.any() and len(values) > 2 * _WIDER_SAMPLE_ROWS:
        rows = _sample_rows(xp, len(values), weights, _WIDER_SAMPLE_ROWS)
        distance[rare], seen = look_further(values[rows][:, rare], rare, None)
        rare[rare] = seen < _ENOUGH_DISTANCES
    if rare.any():
        distance[rare] = look_further(values[:, rare], rare, weights)[0]
    return Scaling(*split_centre(xp, rough), scale_for(xp, distance))


def _sample_rows(xp: Any, rows: int, weights: AnyArray | None, count: int) -> AnyArray:
    if weights is None:
        return (spread_fractions(count) * rows).astype(np.intp)
    cumulative = xp.cumsum(weights if xp is np else weights.astype(working_dtype()))
    places = spread_fractions(count).astype(float if xp is np else working_dtype()) * cumulative[-1]
    return xp.minimum(xp.searchsorted(cumulative, places, side="right"), rows - 1)


def _in_two_parts(xp: Any, values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Floats that add up to `values`. On a device, one cannot hold a time stamp's digits."""
    dtype = np.dtype(np.float64) if xp is np else working_dtype()
    spare_bits = 8 * values.dtype.itemsize - (np.finfo(dtype).nmant + 1)
    if xp is np or values.dtype.kind not in "iu" or spare_bits <= 0:
        return values.astype(dtype), 0.0
    low = values & (2**spare_bits - 1)
    return (values - low).astype(dtype), low.astype(dtype)


def median(xp: Any, sample: AnyArray, counted: AnyArray) -> AnyArray:
    """Each column's lower median over its `counted` cells; 0 if it has none."""
    ordered = xp.sort(xp.where(counted, sample, np.inf), axis=0)
    middle = ordered[(counted.sum(axis=0) - 1) // 2, np.arange(sample.shape[1])]
    return xp.where(xp.isfinite(middle), middle, 0)


def _typical(xp: Any, distances: AnyArray, weights: AnyArray | None) -> tuple[AnyArray, AnyArray]:
    """The geometric mean of each column's non-zero distances, or 0; and how many there are."""
    counted = (distances > 0) & (distances < np.inf)
    if weights is not None:
        counted &= weights[:, None] > 0
    largest = xp.where(counted, distances, 0).max(axis=0)
    # The floor keeps rounding errors, in cells meant to equal the centre, from counting for much.
    exponents = xp.frexp(xp.maximum(distances / largest[None, :], 2.0**-24))[1] - 1
    count = counted.sum(axis=0)
    mean = xp.where(counted, exponents, 0).sum(axis=0) // xp.maximum(count, 1)
    return xp.ldexp(largest, mean), count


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
    high, rest = _in_two_parts(xp, values)
    return (((high - centre) + (rest + low - centre_low)) * scale).astype(working_dtype())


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
