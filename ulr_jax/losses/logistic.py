"""The binary logistic loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ulr_jax.losses.datafit import Datafit
from ulr_jax.tracing import pytree


def logistic_loss(logits: ArrayLike, targets: ArrayLike) -> Array:
    """−y log σ(z) − (1 − y) log σ(−z), elementwise, for targets in [0, 1].

    The value and its first two derivatives keep their relative accuracy at any logit.
    """
    dtype = jnp.result_type(logits, float)
    return _loss(*jnp.broadcast_arrays(jnp.asarray(logits, dtype), jnp.asarray(targets, dtype)))


@jax.custom_jvp
def _loss(logits: Array, targets: Array) -> Array:
    wrong_side = jnp.where(logits > 0, 1 - targets, targets)
    return wrong_side * jnp.abs(logits) + jnp.log1p(jnp.exp(-jnp.abs(logits)))


@_loss.defjvp
def _loss_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    logits, targets = primals
    return _loss(*primals), residual(*primals) * tangents[0] - logits * tangents[1]


@jax.custom_jvp
def residual(logits: Array, targets: Array) -> Array:
    """σ(z) − y, without cancellation where the row is fitted well."""
    tail = jnp.exp(-jnp.abs(logits))
    return jnp.where(logits > 0, 1 - targets, -targets) + jnp.where(logits > 0, -tail, tail) / (
        1 + tail
    )


@residual.defjvp
def _residual_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    curvature = jax.nn.sigmoid(primals[0]) * jax.nn.sigmoid(-primals[0])
    return residual(*primals), curvature * tangents[0] - tangents[1]


@pytree
class Logistic(Datafit):
    """The logistic loss on exact features, with its derivatives in closed form."""

    def row_losses(self, params: Array) -> Array:
        return _loss(self.predictor(params), self.targets)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        logits = self.predictor(params)
        value = jnp.sum(self.weights * _loss(logits, self.targets))
        return value, self.pull_back(self.weights * residual(logits, self.targets))

    def hessian(self, params: Array) -> Array:
        return self.features.gram(self.row_curvature(params))

    def hessian_product(self, params: Array) -> Callable[[Array], Array]:
        curvature = self.row_curvature(params)
        return lambda vector: self.pull_back(curvature * self.linear(vector))
