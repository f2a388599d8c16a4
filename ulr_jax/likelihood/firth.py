"""Firth's correction: the likelihood times Jeffreys's prior, whose optimum is always finite."""

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.likelihood.datafit import Moments, Objective
from ulr_jax.tracing import pytree


@pytree
class Firth(Objective):
    """The mean loss − log det(its Hessian) / (2 · count).

    Attributes:
        inner: The mean loss.
        count: The rows' total weight.
        basis: Flat; marks parameters that span the rest, over which the determinant is taken.
    """

    inner: Objective
    count: Array
    basis: Array

    def value(self, params: Array) -> Array:
        return self.inner.value(params) - self.log_prior(params) / self.count

    def log_prior(self, params: Array) -> Array:
        information = self.inner.hessian(params)
        scale = lax.stop_gradient(lax.rsqrt(jnp.where(self.basis, jnp.diagonal(information), 1)))
        kept = jnp.where(self.basis, scale, 0)
        scaled = kept[:, None] * information * kept[None, :] + jnp.diag(jnp.where(self.basis, 0, 1))
        return jnp.log(jnp.diagonal(linalg.cholesky(scaled)) / scale).sum()

    def magnitude(self, value: Array) -> Array:
        return jnp.clip(jnp.abs(value), 1e-3 / self.count, 1)

    def hessian(self, params: Array) -> Array:
        """Fisher's information. The prior's own curvature is left to the solver's updates."""
        return self.inner.hessian(params)

    def curvature_moments(self, params: Array) -> Moments:
        return self.inner.curvature_moments(params)
