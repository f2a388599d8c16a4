"""What the containers say in the caller's units: their plain values, and their bad cells."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from ulr_jax import linalg
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.kinds import Draws, Exact, Gaussian, Interval, Replicates, parts_of
from ulr_jax.measurement.point_estimates import point_estimate
from ulr_jax.tracing import AnyArray, as_array, is_concrete, namespace, working_dtype

# The point methods that mean something without samples: each gives the centre.
_CENTRES = {
    Gaussian: ("average", "mle-gaussian", "pdf-gaussian"),
    Interval: ("average", "pdf-uniform"),
}


class Fault(NamedTuple):
    """A rule for one argument, and the cells of `values`, rows first, that break it."""

    name: str
    values: AnyArray
    bad: AnyArray
    rule: str


def floats(value: Any) -> AnyArray:
    """`value` as floating-point numbers. NumPy input keeps its digits."""
    array = as_array(value, "X")
    if isinstance(array, np.ndarray):
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
    return array.astype(working_dtype())


def placed_parts(X: Uncertain) -> Iterator[tuple[Uncertain, np.ndarray]]:
    """Each part of `X`, and the positions of its columns in `X`."""
    parts, order = parts_of(X)
    positions, first = np.argsort(order), 0
    for part in parts:
        yield part, positions[first : first + part.shape[1]]
        first += part.shape[1]


def side_by_side(X: Uncertain, table: Callable[[Uncertain, np.ndarray], AnyArray]) -> AnyArray:
    """The (m, d) array whose columns are `table(part, positions)` for each part of `X`."""
    tables, order = [table(*placed) for placed in placed_parts(X)], list(parts_of(X)[1])
    joined = tables[0] if len(tables) == 1 else namespace(tables).concatenate(tables, axis=1)
    return joined if order == sorted(order) else joined[:, np.array(order)]


def centres(part: Uncertain) -> AnyArray:
    """One part's readings, means, midpoints or limits; NaN where a cell is missing."""
    if isinstance(part, Gaussian | Exact):
        return floats(part.value)
    if isinstance(part, Draws):
        return floats(part.draws).mean(axis=-1)
    if isinstance(part, Replicates):
        return _mean_of_present(floats(part.readings), axis=-1)
    assert isinstance(part, Interval)
    low, high = floats(part.low), floats(part.high)
    xp = namespace(low, high)
    ends = xp.stack([low, high])
    return _mean_of_present(xp.where(xp.isfinite(ends), ends, np.nan), axis=0)


def _mean_of_present(values: AnyArray, axis: int) -> AnyArray:
    xp = namespace(values)
    present = ~xp.isnan(values)
    count = present.sum(axis=axis).astype(values.dtype)
    total = xp.where(present, values, 0).sum(axis=axis)
    return xp.where(count > 0, total / xp.maximum(count, 1), np.nan)


def plain_values(X: Uncertain) -> AnyArray:
    """The (m, d) array of `centres`, with its column's mean in each missing cell."""
    values = side_by_side(X, lambda part, _: centres(part))
    xp = namespace(values)
    return xp.where(xp.isnan(values), xp.nan_to_num(_mean_of_present(values, 0))[None, :], values)


def point_values(X: Uncertain, method: str) -> AnyArray:
    """The (m, d) array to which one of the paper's methods reduces `X`."""

    def reduce(part: Uncertain, _: np.ndarray) -> AnyArray:
        if isinstance(part, Replicates | Draws):
            samples = part.readings if isinstance(part, Replicates) else part.draws
            return as_array(point_estimate(samples, method), "X")
        allowed = _CENTRES.get(type(part), (method,))
        if method not in allowed:
            raise ValueError(
                f"method={method!r} needs samples, as in Replicates; of the paper's methods,"
                f" {type(part).__name__} takes {allowed}"
            )
        return centres(part)

    return side_by_side(X, reduce)


def faults(part: Uncertain) -> Iterator[Fault]:
    """The rules that one part's values must keep."""
    if isinstance(part, Exact | Draws):
        name, values = ("X", part.value) if isinstance(part, Exact) else ("draws", part.draws)
        hint = "; to treat NaN as missing, pass Gaussian(X, 0)" if name == "X" else ""
        yield Fault(name, values, ~(abs(floats(values)) < np.inf), "finite" + hint)
    elif isinstance(part, Replicates):
        bad = abs(floats(part.readings)) == np.inf
        yield Fault("readings", part.readings, bad, "finite, or NaN for no reading")
    elif isinstance(part, Interval):
        low, high = floats(part.low), floats(part.high)
        rule = "a number or infinite, unless both ends are NaN for a missing cell"
        yield Fault("low", low, (low != low) & (high == high), rule)
        yield Fault("high", high, (high != high) & (low == low), rule)
        yield Fault("low", low, (low > high) | (low == np.inf), "at most high, and not +inf")
        yield Fault("high", high, high == -np.inf, "above -inf")
    else:
        assert isinstance(part, Gaussian)
        yield from _gaussian_faults(part)


def _gaussian_faults(part: Gaussian) -> Iterator[Fault]:
    value = floats(part.value)
    present = value == value
    yield Fault("value", value, abs(value) == np.inf, "finite, or NaN for a missing cell")
    for name in ("sd", "sd_low", "sd_high"):
        if getattr(part, name) is not None:
            sd = floats(getattr(part, name))
            bad = ~(sd >= 0) if name == "sd" and part.error == "classical" else ~_in_range(sd)
            sd, bad = (namespace(sd).broadcast_to(array, value.shape) for array in (sd, bad))
            yield Fault(name, sd, bad & present, "a number, and not negative")
    if part.cov is not None:
        cov = known_covariance(part)
        xp = namespace(cov)
        cov = cov if xp is np else lax.stop_gradient(cov)
        variance = xp.diagonal(cov, axis1=1, axis2=2)
        yield Fault("the diagonal of cov", variance, ~_in_range(variance), "finite, not negative")
        sd = xp.sqrt(xp.where(variance > 0, variance, 1))
        scaled = cov / sd[:, :, None] / sd[:, None, :]
        lopsided = ~(abs(scaled - scaled.swapaxes(1, 2)) <= 1e-4)
        yield Fault("cov", cov, lopsided, "finite and symmetric")
        least = linalg.eigh(xp.where(lopsided, 0, scaled))[0][:, :1]
        rule = "at least 0, so that cov is positive semi-definite"
        yield Fault("the least eigenvalue of cov's correlations", least, least < -1e-5, rule)


def _in_range(values: AnyArray) -> AnyArray:
    return (values >= 0) & (values < np.inf)


def known_covariance(part: Gaussian) -> AnyArray:
    """`part.cov` as (1 or m, d, d), with zeros in the rows and columns of missing cells."""
    cov, value = floats(part.cov), floats(part.value)
    cov, missing = cov.reshape(-1, *cov.shape[-2:]), value != value
    if surely_none(missing):
        return cov
    return namespace(cov, missing).where(missing[:, :, None] | missing[:, None, :], 0, cov)


def surely_none(flags: AnyArray) -> bool:
    """Whether the flags are known, and all false."""
    found = flags.any()
    return is_concrete(found) and not found
