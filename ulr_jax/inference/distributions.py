"""Tail areas and quantiles. Concrete numbers stay on the host, where nothing is compiled.

The standard library serves there, since importing `scipy.special` would add to every first call.
"""

import math
import statistics
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from ulr_jax.tracing import AnyArray, is_concrete

_erfc = np.vectorize(math.erfc, otypes=[float])


def module_for(*trees: object) -> ModuleType:
    """NumPy for concrete arrays, even those on a device; `jax.numpy` for traced ones."""
    return np if is_concrete(*trees) else jnp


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
