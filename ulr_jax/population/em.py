"""One step of the EM algorithm for a mixture, from its gradient and a few more sums over the rows.

Far from the top, a component may have to shrink or grow a hundredfold. EM's step does that safely,
at the cost of one pass, where Newton's needs the Gram matrix and is mostly refused.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax import linalg
from ulr_jax.population.mixture import Visit
from ulr_jax.population.population import Mixture, Outcome
from ulr_jax.tracing import matmul


class Moments(NamedTuple):
    """Weighted sums over the rows.

    Attributes:
        design: (C, p, p): of design designᵀ, by each component's responsibility.
        gated: The same, by the mean of that and its prior share.
        precision: (C, k, k): of A, as in `conditioning`, by the responsibility.
        outcome: (T, k + p, k + p): the working model's curvature. Its scores' outer products
            over 2 |y − p| have the right mean, and do not overlook a far row that is well fitted.
    """

    design: Array
    gated: Array
    precision: Array
    outcome: Array

    @classmethod
    def zeros(cls, roots: Mixture) -> "Moments":
        (room, count, width), labels = roots.slopes.shape, len(roots.outcome.by_truth)
        sizes = ((room, width), (room, width), (room, count), (labels, count + width))
        return cls(*(jnp.zeros((n, size, size), roots.slopes.dtype) for n, size in sizes))

    @classmethod
    def of(cls, visit: Visit, weights: Array) -> "Moments":
        design, shares = visit.design[None], visit.responsibility

        def gram(features: Array, weights: Array) -> Array:
            return matmul(features * weights[:, None], features.mT)

        by_truth, by_offset = visit.by_outcome()
        scores = jnp.concatenate([by_truth, by_offset[:, None] * design], axis=1)
        scatter, gradient = visit.scatter(weights)
        return cls(
            gram(design, shares * weights[None]),
            gram(design, (shares - visit.surprise / 2) * weights[None]),
            scatter - 2 * gradient,
            gram(scores, weights[None] / (2 * abs(by_offset) + 1e-6)),
        )


def em_step(roots: Mixture, gradient: Mixture, moments: Moments, prior: Mixture) -> Mixture:
    """The change of the `roots`, for the log posterior's `gradient` by them.

    `prior` holds the prior's precisions; but in the covariances' place, its imaginary row's.
    """
    lower, count = jnp.tril(roots.covariances), roots.slopes.shape[1]
    eye, covariances = jnp.eye(count, dtype=lower.dtype)[None], matmul(lower, lower.mT)

    def divided(sums: Array, curvature: Array, precision: Array) -> Array:
        ridge = precision + 1e-5 * jnp.diagonal(curvature, axis1=1, axis2=2)
        return matmul(sums, linalg.inverse(curvature + jax.vmap(jnp.diag)(ridge)))

    widest = jnp.trace(covariances, axis1=1, axis2=2)[:, None]
    slopes = divided(
        matmul(covariances, gradient.slopes), moments.design, prior.slopes.max(axis=1) * widest
    )
    gates = divided(gradient.gates[:, None], moments.gated, prior.gates)[:, 0]
    outcome = divided(
        jnp.concatenate(gradient.outcome, axis=1)[:, None],
        moments.outcome,
        jnp.concatenate(prior.outcome, axis=1) + 1,
    )[:, 0]

    # In units of each root, and boosted as in `normal`, with an imaginary row that is too small
    # to matter but keeps every matrix positive definite.
    information = matmul(matmul(lower.mT, moments.precision), lower)
    levels, axes = linalg.eigh(information)
    boost = matmul(axes * jax.lax.rsqrt(jnp.maximum(levels, 0) + 1)[:, None], axes.mT)
    relative = matmul(lower.mT, gradient.covariances)
    pivots = jnp.diagonal(lower, axis1=1, axis2=2)
    relative += eye * (prior.covariances / (pivots * pivots)[:, None] - 1)
    levels, axes = linalg.eigh(matmul(matmul(boost, relative), boost))
    growth = matmul(axes * jnp.maximum(1 + levels, 0.05)[:, None], axes.mT)
    step = matmul(lower, linalg.cholesky(growth)) - lower
    return Mixture(slopes, step, gates, Outcome(outcome[:, :count], outcome[:, count:]), None)
