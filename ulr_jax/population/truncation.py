"""A normal between two ends, as a quadrature rule that holds for any width and any tail."""

import functools
from typing import NamedTuple

import numpy as np

from ulr_jax.population.row_algebra import stretch, total
from ulr_jax.tracing import AnyArray, namespace

_REACH = 5.0
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_hermite = functools.cache(np.polynomial.hermite_e.hermegauss)


class Rule(NamedTuple):
    """Nodes along the first axis, at `anchor + width * offsets`, and weights that sum to one."""

    anchor: AnyArray
    width: AnyArray
    offsets: AnyArray
    weights: AnyArray

    @property
    def nodes(self) -> AnyArray:
        count = len(self.offsets)
        return stretch(self.anchor, count) + stretch(self.width, count) * self.offsets

    def moments(self, values: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The mean and variance of values at the nodes."""
        mean = total(self.weights * values)
        return mean, total(self.weights * (values - stretch(mean, len(values))) ** 2)


def whole_normal(mean: AnyArray, sd: AnyArray, nodes: int = 3) -> Rule:
    """Gauss-Hermite's rule."""
    offsets, weights = _hermite(nodes)
    return Rule(mean, sd, *_along_first((offsets, weights / weights.sum()), mean))


def truncate(mean: AnyArray, sd: AnyArray, low: AnyArray, high: AnyArray) -> tuple[Rule, AnyArray]:
    """The normal between `low` and `high`, and the log of its mass there times √(2π)."""
    xp = namespace(mean, sd, low, high)
    peak = xp.clip(mean, low, high)
    distance = (peak - mean) / sd
    # The nodes cover only the stretch where the density is not negligible.
    room = sd * _REACH**2 / (xp.sqrt(distance**2 + _REACH**2) + abs(distance))
    below, above = xp.maximum(low - peak, -room), xp.minimum(high - peak, room)
    middle, half = (above + below) / 2, (above - below) / 2
    offsets, weights = _along_first((_NODES, _NODE_WEIGHTS), peak)
    steps = Rule(middle / sd, half / sd, offsets, weights).nodes
    weights = weights * xp.exp(-steps * (steps / 2 + stretch(distance, len(steps))))
    height = total(weights)
    log_mass = xp.log(height * xp.maximum(half / sd, 1e-12)) - distance**2 / 2
    return Rule(peak + middle, half, offsets, weights / stretch(height, len(steps))), log_mass


def _along_first(vectors: tuple[AnyArray, ...], like: AnyArray) -> list[np.ndarray]:
    return [np.asarray(vector, like.dtype).reshape(-1, *[1] * like.ndim) for vector in vectors]
