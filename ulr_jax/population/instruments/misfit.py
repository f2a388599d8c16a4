"""Score tests of a validated instrument, on the rows that have both its reading and the truth."""

from typing import NamedTuple

import numpy as np

from ulr_jax import linalg
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.instruments.selection import gram, standardised
from ulr_jax.population.row_algebra import dot
from ulr_jax.tracing import AnyArray, namespace

# Squared scores. A false alarm of the first costs only precision, and comes once in about 100
# studies. One of the second costs the fit, and comes once in 10,000.
_ODD, _DIFFERENTIAL = 11.0, 15.0
_SUSPECT, _NOT_NORMAL = 4.0, 15.0


class Misfit(NamedTuple):
    """Whether the line is rejected; and whether it is rejected or too doubtful to rely on."""

    clear: AnyArray
    doubtful: AnyArray


def _polynomials(x: AnyArray, weights: AnyArray) -> AnyArray:
    """(4, m): orthonormal polynomials in x, of degrees 0 to 3."""
    xp = namespace(x, weights)
    x = xp.clip(standardised(x[None], weights)[0][0], -3, 3)
    powers = xp.stack([xp.ones_like(x), x, x * x, x * x * x])
    moments = gram(powers, ratio(weights, weights.sum())) + 1e-3 * np.eye(4, dtype=x.dtype)
    return dot(linalg.inverse_root(moments), powers)


def _shape(standard: AnyArray) -> AnyArray:
    """(2, m): the orthonormal Hermite polynomials whose means are the skew and the kurtosis."""
    xp, square = namespace(standard), standard * standard
    return xp.stack([(square - 3) * standard / 6**0.5, ((square - 6) * square + 3) / 24**0.5])


def is_normal(values: AnyArray, counts: AnyArray) -> AnyArray:
    standard = namespace(values, counts).clip(standardised(values[None], counts)[0][0], -5, 5)
    return (dot(_shape(standard), counts) ** 2).max() <= _NOT_NORMAL * counts.sum()


def misfit(
    noise: AnyArray, normal: AnyArray, x: AnyArray, z: AnyArray, counts: AnyArray, weights: AnyArray
) -> Misfit:
    """Whether the line bends or varies with z, or its (m,) `noise` is uneven or not normal.

    Each score is a Hermite polynomial of the residual times a function of x and z. The `weights`
    are the `counts` times the inverse chances of validation. Readings that are not `normal` owe
    their shape to the truth or to the instrument, so less evidence then puts the line in doubt.
    """
    xp = namespace(noise, x, z, counts, weights)
    e = xp.clip(standardised(noise[None], weights)[0][0], -5, 5)
    by_x, z = _polynomials(x, weights), xp.clip(standardised(z, weights)[0], -3, 3)
    bends = xp.concatenate([by_x[2:], standardised(z * by_x[1:2], weights)[0]])
    spread = weights * (e * e - 1) / 2**0.5
    scores = xp.concatenate(
        [dot(bends, weights * e), dot(by_x[1:3], spread), dot(z, spread), dot(_shape(e), weights)]
    )
    tests = 6 + 2 * (z != 0).any(axis=1).sum().astype(e.dtype)
    chance = ratio(weights * weights, counts).sum()
    score = ratio((scores * scores).max(), chance) - 2 * xp.log(tests / 6)
    return Misfit(score > _ODD, (score > _ODD) | ((score > _SUSPECT) & ~normal))


def is_differential(
    w: AnyArray, x: AnyArray, z: AnyArray, y: AnyArray, counts: AnyArray, weights: AnyArray
) -> AnyArray:
    """Whether the readings w follow the (T, m) labels, given x and z, as under recall bias."""
    xp = namespace(w, x, z, y, counts, weights)
    if not len(y):
        return xp.zeros((), bool)
    design, both = xp.concatenate([_polynomials(x, weights), z]), xp.concatenate([w[None], y])
    inverse = linalg.inverse(gram(design, weights) + 0.01 * np.eye(len(design), dtype=w.dtype))
    left = both - dot(dot(dot(both * weights[None], design.T), inverse), design)
    products = left[1:] * left[:1]
    # The floor keeps a reading without error from being judged by its rounding.
    chance = dot(products * products + 1e-6, ratio(weights * weights, counts))
    limit = _DIFFERENTIAL + 2 * float(np.log(len(y)))
    return (dot(products, weights) ** 2 > limit * chance).any()
