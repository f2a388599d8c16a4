"""The terms in which every kind of reading describes itself."""

from typing import NamedTuple

import numpy as np

from ulr_jax import linalg
from ulr_jax.tracing import AnyArray, as_array, is_concrete, namespace, working_dtype

FAR = 1e9
"""In scaled units, the sd of a missing cell and the end of an open interval."""


class Description(NamedTuple):
    """The errors of n columns. Rows lie along the last axis, where 1 stands for all of them.

    Attributes:
        sd: (n, ·) of classical errors. With `scatter`, in units of one reading's sd.
        correlation: (n, n, ·) of those errors.
        scatter: (2, n, m): the sum of the repeats' squared deviations, and its degrees of freedom.
        ends: (2, n, m) between which a reading lies; ∓`FAR` for a cell that is not an interval.
        spread: Of the truth around the values: variances (n, ·) or covariances (n, n, ·).
        deviations: (S, n, m) draws of the truth, less the values.
    """

    sd: AnyArray | None = None
    correlation: AnyArray | None = None
    scatter: AnyArray | None = None
    ends: AnyArray | None = None
    spread: AnyArray | None = None
    deviations: AnyArray | None = None


class Fault(NamedTuple):
    """A rule for one argument, and the cells of `values`, rows first, that break it."""

    name: str
    values: AnyArray
    bad: AnyArray
    rule: str


def floats(value: AnyArray) -> AnyArray:
    """`value` as floating-point numbers. NumPy input keeps its digits."""
    array = as_array(value, "X")
    if isinstance(array, np.ndarray):
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
    return array.astype(working_dtype())


def narrow(array: AnyArray) -> AnyArray:
    """In the working precision."""
    return array.astype(working_dtype(), copy=False)


def shared(array: AnyArray) -> AnyArray:
    """(..., m) as (..., 1), if all rows are known to be alike."""
    first = array[..., :1]
    alike = surely_none(array[..., :64] != first) and surely_none(array != first)
    return first if alike else array


def surely_none(flags: AnyArray) -> bool:
    """Whether the flags are known, and all false."""
    found = flags.any()
    return is_concrete(found) and not found


def safe_sqrt(values: AnyArray) -> AnyArray:
    """The square root, with a derivative of 0 at 0."""
    xp = namespace(values)
    return xp.where(values > 0, xp.sqrt(xp.where(values > 0, values, 1)), 0)


def invertible(correlations: AnyArray) -> AnyArray:
    """(k, k, ·) correlations with a unit diagonal, and just short of any perfect correlation."""
    short = 1 - float(np.finfo(correlations.dtype).eps) ** 0.6
    eye = np.eye(len(correlations), dtype=bool)[:, :, None]
    return namespace(correlations).where(eye, 1, short * correlations)


def correlation_root(correlations: AnyArray) -> AnyArray:
    """The lower Cholesky factors of (k, k, ·) correlations, which may be singular."""
    return namespace(correlations).moveaxis(linalg.cholesky(invertible(correlations).T), 0, -1)


def mean_of_present(values: AnyArray, axis: int) -> AnyArray:
    """The mean of what is not NaN; NaN, without a warning, if all is."""
    xp = namespace(values)
    present = ~xp.isnan(values)
    count = present.sum(axis=axis).astype(values.dtype)
    total = xp.where(present, values, 0).sum(axis=axis)
    return xp.where(count > 0, total / xp.maximum(count, 1), np.nan)
