"""Weights that let chosen rows, such as those that were validated, stand for all of them."""

import numpy as np

from ulr_jax import linalg
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.row_algebra import dot, stretch
from ulr_jax.population.rows import constant, repeat
from ulr_jax.tracing import AnyArray, namespace

_NEWTON_STEPS = 12
_MOST_WEIGHT = 100.0  # Beside the usual one.


def sigmoid(logits: AnyArray) -> AnyArray:
    return (1 + namespace(logits).tanh(logits / 2)) / 2


def gram(features: AnyArray, weights: AnyArray) -> AnyArray:
    """The weighted sum of the outer products of (p, m) features."""
    return dot(features * stretch(weights, len(features)), features.T)


def standardised(features: AnyArray, counts: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """(p, m) features at mean 0 and sd 1; their means; and 1 / sd, or 0 for a constant."""
    xp, shares = namespace(features, counts), ratio(counts, counts.sum())
    mean = dot(features, shares)
    gaps = features - mean[:, None]
    variance = dot(gaps * gaps, shares)
    varies = variance > 1e-10 * (1 + mean * mean)
    scale = xp.where(varies, xp.where(varies, variance, 1) ** -0.5, 0)
    return gaps * scale[:, None], mean, scale


def reweighted(counts: AnyArray, factors: AnyArray) -> AnyArray:
    """The counts times these factors, with their sum kept."""
    return counts * factors * ratio(counts.sum(), dot(counts, factors))


def chances(features: AnyArray, ridge: AnyArray, chosen: AnyArray, counts: AnyArray) -> AnyArray:
    """Each row's chance of being `chosen`, over the mean chance; never so small as to weigh much.

    It is a logistic regression on (p, m) standardised features, with these (p,) ridges.
    """
    xp, dtype = namespace(features, ridge, chosen, counts), counts.dtype
    design = xp.concatenate([features, xp.ones((1, len(counts)), dtype)])
    ridge, chosen = xp.concatenate([ridge, np.full(1, 0.01, dtype)]), chosen.astype(dtype)
    rate = (dot(chosen, counts) + 0.5) / (counts.sum() + 1)

    def newton(coef: AnyArray, design: AnyArray, counts: AnyArray, ridge: AnyArray) -> AnyArray:
        chance = sigmoid(dot(coef, design))
        information = gram(design, counts * chance * (1 - chance)) + xp.diag(ridge)
        gradient = dot(design, counts * (chosen - chance)) - ridge * coef
        step = dot(linalg.inverse(constant(information)), gradient)
        return coef + step / xp.maximum(constant(abs(step).max()) / 1.5, 1)

    start = xp.where(np.arange(len(design)) == len(features), xp.log(rate / (1 - rate)), 0)
    start, *fixed = constant((start, design, counts, ridge))
    coef = repeat(_NEWTON_STEPS, lambda coef: newton(coef, *fixed), start, xp)
    # One more step from the optimum has the optimum's derivative.
    return sigmoid(dot(newton(coef, design, counts, ridge), design)) / rate + 1 / _MOST_WEIGHT
