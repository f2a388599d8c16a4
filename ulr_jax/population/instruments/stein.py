"""The errors of first readings, in rows that those readings chose to be read again.

Rows that read high were partly lucky: their first errors are neither centred nor of the usual size.
For normal errors e of variance σ², whatever the population, and a chance π(w) of being chosen by
the reading w, Stein's identity gives

    E[π e] = σ² E[π′],    E[π (e² − σ²)] = σ⁴ E[π″].

Those mean derivatives are taken from a regression of the choice on smooth functions of the first
readings, the labels and the exact columns. It need not fit a sharp threshold well: it is enough
that those functions follow the slope of the readings' log density (Härdle and Stoker, 1989).
"""

from typing import NamedTuple

import numpy as np

from ulr_jax import linalg
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.instruments.selection import gram, standardised
from ulr_jax.population.row_algebra import dot
from ulr_jax.tracing import AnyArray, namespace

_STEPS = (-2.0, -1.0, 0.0, 1.0, 2.0)  # Where the smooth steps lie, in sds from the mean.
_FARTHEST = 4.0


class Derivatives(NamedTuple):
    """For T targets and k columns: (T, k) sums over the rows of π′ and of π″.

    They are zero where chance could explain them.
    """

    slope: AnyArray
    bend: AnyArray


def derivatives(
    targets: AnyArray, first: AnyArray, read: AnyArray, others: AnyArray, counts: AnyArray
) -> Derivatives:
    """Of (T, m) targets by (k, m) `first` readings, where `read`, with (n, m) `others` held."""
    xp, count, dtype = namespace(targets, first, read, others, counts), len(first), counts.dtype
    weights = xp.where(read, counts[None], 0)
    shares = ratio(weights, weights.sum(axis=1, keepdims=True))
    gaps = xp.where(read, first - (shares * first).sum(axis=1, keepdims=True), 0)
    scale = ((shares * gaps * gaps).sum(axis=1) + 1e-12) ** -0.5
    r = gaps * scale[:, None]
    steps = xp.tanh(r[None] - np.array(_STEPS, dtype)[:, None, None])
    wide = xp.tanh(r / _FARTHEST)
    # Each function, then its first and second derivatives. All are bounded, against wild readings.
    rise, wide_rise = 1 - steps * steps, 1 - wide * wide
    functions = (
        (steps, rise, -2 * steps * rise),
        (_FARTHEST * wide, wide_rise, -2 * wide * wide_rise / _FARTHEST),
        (
            (_FARTHEST * wide) ** 2,
            2 * _FARTHEST * wide * wide_rise,
            2 * wide_rise * (3 * wide_rise - 2),
        ),
    )
    values, slopes, bends = (
        xp.where(read[None], xp.concatenate([many, one[None], other[None]]), 0)
        for many, one, other in zip(*functions, strict=True)
    )
    size = len(values) * count
    held = xp.concatenate([others, read.astype(dtype)])
    design = xp.concatenate([values.reshape(size, -1), standardised(held, counts)[0]])
    total = counts.sum()
    design -= ratio(dot(design, counts), total)[:, None]
    ridge = (0.1 + 1e-4 * total) * np.eye(len(design), dtype=dtype)
    inverse = linalg.inverse(gram(design, counts) + ridge)[:size]
    targets = targets - ratio(dot(targets, counts), total)[:, None]
    # The rows' weights in each mean derivative, (2 k, m): Riesz's representers.
    sums = xp.stack([dot(slopes, counts), dot(bends, counts)])
    by_column = (sums[..., None] * inverse.reshape(1, len(values), count, -1)).sum(axis=1)
    representers = dot(by_column.reshape(2 * count, -1), design)
    found = dot(targets * counts[None], representers.T).reshape(-1, 2, count)
    chance = ratio(dot(targets**2, counts), total)[:, None] * dot(representers**2, counts)[None]
    scores = ratio(found * found, chance.reshape(found.shape)).sum(axis=1)
    # A chi-square on two degrees passes this in about one study of 100.
    evident = scores > 9 + 2 * float(np.log(len(targets) * count))
    return Derivatives(
        *(xp.where(evident, found[:, at] * scale[None] ** (at + 1), 0) for at in (0, 1))
    )
