"""The multinomial loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ulr_jax.likelihood.datafit import LinearDatafit
from ulr_jax.programs import stage
from ulr_jax.tracing import map_in_blocks, pytree, repeat_along


def softmax_loss(logits: ArrayLike, labels: ArrayLike) -> Array:
    """−log softmax(logits)[label], for logits (..., K) and integer labels (...)."""
    return _labelled_loss(jnp.asarray(logits), jnp.asarray(labels))


@stage
def _labelled_loss(logits: Array, labels: Array) -> Array:
    logits = jnp.moveaxis(logits, -1, 0)
    return _loss(logits, jax.nn.one_hot(labels, len(logits), dtype=logits.dtype, axis=0))


def _loss(logits: Array, one_hot: Array) -> Array:
    # Measured from the row's own logit, a loss near zero keeps its relative accuracy.
    own = (one_hot * logits).sum(axis=0)
    top = jax.lax.stop_gradient(logits.max(axis=0) - own)
    others = ((1 - one_hot) * jnp.exp(logits - repeat_along(own + top, len(logits)))).sum(axis=0)
    return top + jnp.log1p(others + jnp.expm1(-top))


@pytree
class Softmax(LinearDatafit):
    """The multinomial loss on exact features. Targets are one-hot, of shape (K, m)."""

    def losses_at(self, logits: Array) -> Array:
        return _loss(logits, self.targets)

    def residuals_at(self, logits: Array) -> Array:
        others = (1 - self.targets) * jax.nn.softmax(logits, axis=0)
        return self.weights[None, :] * (
            others - self.targets * repeat_along(others.sum(axis=0), len(logits))
        )

    def curvature_at(self, logits: Array) -> Callable[[Array], Array]:
        probabilities = jax.nn.softmax(logits, axis=0)
        weighted = self.weights[None, :] * probabilities
        return lambda change: (
            weighted * (change - repeat_along((probabilities * change).sum(axis=0), len(logits)))
        )

    def row_curvature(self, logits: Array) -> Array:
        probabilities = jax.nn.softmax(logits, axis=0)
        return self.weights[None, :] * probabilities * (1 - probabilities)

    def hessian(self, params: Array) -> Array:
        classes, size = params.shape
        probabilities = jax.nn.softmax(self.predictor(params), axis=0)
        first, second = np.triu_indices(classes, 1)

        def coupling(pair: tuple[Array, Array]) -> Array:
            return self.features.gram(
                self.weights * probabilities[pair[0]] * probabilities[pair[1]]
            )

        pairs = map_in_blocks(coupling, (first, second), 32)
        position = np.full((classes, classes), len(first))
        position[first, second] = position[second, first] = np.arange(len(first))
        couplings = jnp.pad(pairs, ((0, 1), (0, 0), (0, 0)))[position]
        # Each diagonal block is the sum of its row's couplings, which avoids p − p².
        own = jnp.eye(classes, dtype=params.dtype)[:, :, None, None]
        blocks = own * couplings.sum(axis=1, keepdims=True) - couplings
        return blocks.transpose(0, 2, 1, 3).reshape(classes * size, classes * size)

    def margins(self, params: Array) -> tuple[Array, Array]:
        linear = self.linear(params)
        lead = (self.targets * linear).sum(axis=0)[None] - linear
        return jnp.where(self.targets > 0, jnp.inf, lead).min(axis=0), lead.max(axis=0)

    def null_params(self, shares: Array) -> Array:
        # A class without rows starts where it is negligible, but not yet lost in rounding.
        floor = 1e-3 * jnp.where(shares > 0, shares, 1).min()
        intercepts = jnp.log(jnp.maximum(shares, floor))[:, None]
        return jnp.pad(intercepts, ((0, 0), (self.features.shape[1], 0)))
