"""A problem in coordinates in which its terms are uncorrelated.

Powers and products of a column far from zero are nearly collinear. Their Hessian then has more
range than float32 holds, and a solver crawls. It is formed here from rows that are mixed first.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import Moments, Objective, Probe
from ulr_jax.likelihood.latent_terms import LatentTerms
from ulr_jax.solvers.linear import factor
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import matmul, pytree

# A mixed column that is smaller than this is rounding error: the terms are truly collinear.
_LEAST_MEAN_SQUARE = 1e-4


@pytree
class Mixed(Objective):
    """The loss `inner` at `mixing` times the parameters."""

    inner: LatentTerms
    mixing: Array

    def _rows(self, params: Array) -> tuple[Array, Array]:
        logits, gradients = self.inner.logit_gradients(matmul(self.mixing, params))
        return logits, matmul(self.mixing.T, gradients)

    def value(self, params: Array) -> Array:
        return self.inner.value(matmul(self.mixing, params))

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        return self.inner.loss_from(*self._rows(params))

    def hessian(self, params: Array) -> Array:
        return self.inner.information_from(*self._rows(params))

    def curvature_moments(self, params: Array) -> Moments:
        return self.inner.curvature_moments(matmul(self.mixing, params))

    def probe(self, params: Array, direction: Array) -> Probe:
        return self.inner.probe(*(matmul(self.mixing, each) for each in (params, direction)))


def whitened(problem: Problem, loss: LatentTerms) -> tuple[Problem, Array]:
    """The problem of a binary `loss`, and the matrix that takes its solution back.

    The intercept comes first in the factorisation, so a start with only an intercept stays as it
    is. A penalty acts on the terms as they are, and then the matrix is the identity.
    """
    free, weights = problem.free[::-1], loss.weights / loss.weights.sum()
    factored = factor(loss.features.gram(weights)[::-1, ::-1], free)
    mixing = (factored.inverse_root * factored.scale[None])[::-1, ::-1].T
    columns = matmul(loss.features.values, mixing[:-1]) + mixing[-1:]
    distinct = (matmul(weights, columns * columns) > _LEAST_MEAN_SQUARE) | ~problem.free
    usable = distinct.all() & (problem.l2 == 0).all()
    mixing = jnp.where(usable, mixing, jnp.eye(len(mixing), dtype=mixing.dtype))
    return dataclasses.replace(problem, loss=Mixed(loss, mixing)), mixing
