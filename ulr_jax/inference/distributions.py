"""Tail areas and other small sums. Concrete numbers stay on the host, which compiles nothing.

The standard library serves there, since importing `scipy.special` would add to every first call.
"""

import math
import statistics
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from ulr_jax.tracing import AnyArray, is_concrete, matmul

_erfc = np.vectorize(math.erfc, otypes=[float])


def module_for(*trees: object) -> ModuleType:
    """NumPy for concrete arrays, even those on a device; `jax.numpy` for traced ones."""
    return np if is_concrete(*trees) else jnp


def product(left: AnyArray, right: AnyArray) -> AnyArray:
    """The matrix product, by `module_for` its factors."""
    if is_concrete(left, right):
        return np.asarray(left) @ np.asarray(right)
    return matmul(left, right)


def exp(logs: AnyArray) -> AnyArray:
    """Likewise. An overflow is infinite, without a warning."""
    with np.errstate(over="ignore"):
        return module_for(logs).exp(logs)


def critical_value(level: AnyArray) -> AnyArray:
    """The z that holds the share `level` of a standard normal between −z and z."""
    if not is_concrete(level):
        return -special.ndtri((1 - level) / 2)
    return np.asarray(-statistics.NormalDist().inv_cdf((1 - float(level)) / 2), level.dtype)


def normal_p_value(z: AnyArray) -> AnyArray:
    """The chance that a standard normal is further from 0 than `z`."""
    if not is_concrete(z):
        return 2 * special.ndtr(-abs(z))
    return _erfc(abs(np.asarray(z, float)) / math.sqrt(2)).astype(z.dtype)


def chi_square_p_value(statistic: AnyArray, df: AnyArray) -> AnyArray:
    """The chance that a chi-square on a whole number `df` exceeds `statistic`; NaN if `df` is 0."""
    if not is_concrete(statistic, df):
        tail = special.gammaincc(jnp.maximum(df, 1).astype(statistic.dtype) / 2, statistic / 2)
        return jnp.where(df > 0, tail, jnp.nan)
    return np.vectorize(_chi_square_tail, otypes=[statistic.dtype])(statistic, df)


def _chi_square_tail(statistic: float, df: int) -> float:
    """By Q(a + 1, x) = Q(a, x) + xᵃ e⁻ˣ / Γ(a + 1), for the upper incomplete gamma function."""
    x = float(statistic) / 2
    if not (df > 0 and x >= 0):
        return math.nan
    if x in (0, math.inf):
        return float(x == 0)
    shapes = np.arange(df % 2 / 2, df / 2)
    terms = sum(math.exp(a * math.log(x) - x - math.lgamma(a + 1)) for a in shapes)
    return min(1.0, terms + (math.erfc(math.sqrt(x)) if df % 2 else 0))
