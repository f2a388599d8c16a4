"""Fixed points and weights that stand for a standard normal.

They are a Korobov lattice (Sloan and Joe, 1994), taken through the quantiles of a wider normal and
weighted back. The integrand then vanishes at the lattice's edges, where such rules need it to. In
one dimension that is the trapezoidal rule, whose error falls faster than any power of the count.
"""

import functools
import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

MAX_POINTS = 4096


class Rule(NamedTuple):
    """(points, dimensions) `nodes`, and `weights` that give them exact mean and covariance."""

    nodes: np.ndarray
    weights: np.ndarray

    @property
    def spacing(self) -> float:
        """About how many sds of the normal one point stands for."""
        return max(5 / len(self.weights), 0.05)


def default_points(dimensions: int, jumps: bool, sharp: bool) -> int:
    """Terms that jump need more, and most if nothing smooths the jumps between the points."""
    rough = (1, 128, 256) if sharp else (1, 72, 192)
    return (*(rough if jumps else (1, 24, 96)), 256)[min(dimensions, 3)]


@functools.lru_cache(maxsize=32)
def normal_rule(count: int, dimensions: int) -> Rule:
    """At least `count` points, in mirrored pairs."""
    if not dimensions:
        return Rule(np.zeros((1, 0)), np.ones(1))
    count = max(count + count % 2, 4 * dimensions)
    odd = 2 * np.arange(count)[:, None] + 1
    places = odd * _generator(count, dimensions)[None] % (2 * count) / (2 * count)
    width = 1 + 0.6 / dimensions**0.6
    nodes = width * np.vectorize(NormalDist().inv_cdf)(places)
    weights = np.exp(-(nodes**2).sum(axis=1) * (1 - width**-2) / 2)
    weights /= weights.sum()
    values, vectors = np.linalg.eigh(nodes.T * weights @ nodes)
    return Rule(nodes @ (vectors / np.sqrt(values)) @ vectors.T, weights)


def _generator(count: int, dimensions: int) -> np.ndarray:
    """The powers of the number whose lattice has the least worst-case error."""

    def powers(base: int) -> np.ndarray:
        return np.array([pow(base, power, count) for power in range(dimensions)])

    def error(generator: np.ndarray) -> float:
        places = np.arange(count)[:, None] * generator[None] % count / count
        bernoulli = places**2 - places + 1 / 6
        return round(np.log(np.prod(1 + 20 / dimensions * bernoulli, axis=1).mean()), 12)

    bases = [base for base in range(1, count // 2 + 1) if math.gcd(base, count) == 1]
    return min(map(powers, bases), key=error)
