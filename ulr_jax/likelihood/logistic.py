"""The binary logistic loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ulr_jax.likelihood.datafit import LinearDatafit
from ulr_jax.programs import stage
from ulr_jax.tracing import pytree


def logistic_loss(logits: ArrayLike, targets: ArrayLike) -> Array:
    """−y log σ(z) − (1 − y) log σ(−z), elementwise, for targets in [0, 1].

    The value and its first two derivatives keep their relative accuracy at any logit.
    """
    dtype = jnp.result_type(logits, float)
    return _broadcast_loss(jnp.asarray(logits, dtype), jnp.asarray(targets, dtype))


@stage
def _broadcast_loss(logits: Array, targets: Array) -> Array:
    return _loss(*jnp.broadcast_arrays(logits, targets))


@jax.custom_jvp
def _loss(logits: Array, targets: Array) -> Array:
    wrong_side = jnp.where(logits > 0, 1 - targets, targets)
    return wrong_side * jnp.abs(logits) + jnp.log1p(jnp.exp(-jnp.abs(logits)))


@_loss.defjvp
def _loss_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _loss(*primals), residual(*primals) * tangents[0] - primals[0] * tangents[1]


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
class Logistic(LinearDatafit):
    """The logistic loss on exact features, with its derivatives in closed form."""

    def losses_at(self, logits: Array) -> Array:
        return _loss(logits, self.targets)

    def residuals_at(self, logits: Array) -> Array:
        return self.weights * residual(logits, self.targets)

    def curvature_at(self, logits: Array) -> Callable[[Array], Array]:
        curvature = self.row_curvature(logits)
        return lambda change: curvature * change

    def hessian(self, params: Array) -> Array:
        return self.features.gram(self.row_curvature(self.predictor(params)))
