"""What a solver may ask of a loss. Every derivative defaults to automatic differentiation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax.matrices.matrix import Matrix
from ulr_jax.tracing import matmul, pytree, repeat_along


class Moments(NamedTuple):
    """Sums over rows of a weight, of weight · x and of weight · x²."""

    total: Array
    first: Array
    second: Array


class Probe(NamedTuple):
    """What a step would do to the rows that have weight; each field is a maximum over them."""

    misfit: Array
    """Minus the margin of the parameters: negative if they classify every row rightly."""
    harm: Array
    """The margin that the step takes away, relative to the row's length."""
    gain: Array
    """The margin that the step adds, relative to the row's length."""
    motion: Array
    """The change of margin, discounted where the margin is already huge."""


class Objective:
    """A smooth function of an array of parameters."""

    def value(self, params: Array) -> Array:
        raise NotImplementedError

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(params)

    def hessian(self, params: Array) -> Array:
        """The second derivative by the flattened parameters."""
        return jax.hessian(self.value)(params).reshape(params.size, params.size)

    def hessian_product(self, params: Array) -> Callable[[Array], Array]:
        return jax.linearize(jax.grad(self.value), params)[1]

    def magnitude(self, value: Array) -> Array:
        """The size against which a change of the objective counts as small."""
        return value

    def curvature_moments(self, params: Array) -> Moments:
        """The features' moments under the rows' curvature, for a preconditioner."""
        raise NotImplementedError

    def probe(self, params: Array, direction: Array) -> Probe | None:
        """Evidence on whether the data are separated; None if the question does not arise."""
        return None


@pytree
class Datafit(Objective):
    """A weighted sum of losses over rows. Subclasses define `row_losses`, and speed up the rest.

    Parameters have shape (d + 1,) or (K, d + 1), with the intercept last. `weights` sum to one.
    """

    features: Matrix
    targets: Array
    weights: Array
    offset: Array | None

    def row_losses(self, params: Array) -> Array:
        """Each row's negative log likelihood, of shape (m,)."""
        raise NotImplementedError

    def value(self, params: Array) -> Array:
        return jnp.sum(self.weights * self.row_losses(params))

    def linear(self, params: Array) -> Array:
        """X β + α without the offset, of shape (m,) or (K, m)."""
        if params.ndim == 2:
            return jax.vmap(self.linear)(params)
        return self.features.dot(params[:-1]) + params[-1]

    def pull_back(self, rows: Array) -> Array:
        """The transpose of `linear`."""
        if rows.ndim == 2:
            return jax.vmap(self.pull_back)(rows)
        return jnp.append(self.features.transpose_dot(rows), rows.sum())

    def predictor(self, params: Array) -> Array:
        """X β + α with the offset."""
        linear = self.linear(params)
        if self.offset is None:
            return linear
        return linear + (
            repeat_along(self.offset, len(linear))
            if linear.ndim > self.offset.ndim
            else self.offset
        )

    def logits(self, params: Array) -> Array:
        """The log odds that the model predicts for every row, weighted or not."""
        return self.predictor(params)

    def moments(self, weights: Array) -> Moments:
        if weights.ndim == 2:
            return jax.vmap(self.moments)(weights)
        first = self.features.transpose_dot(weights)
        return Moments(
            weights.sum(keepdims=True), first, self.features.squared().transpose_dot(weights)
        )

    def row_curvature(self, logits: Array) -> Array:
        """Each weighted row's second derivative by its predictor, or an estimate of it."""
        tail = jnp.exp(-jnp.abs(logits))
        return jnp.broadcast_to(self.weights, logits.shape) * tail / jnp.square(1 + tail)

    def curvature_moments(self, params: Array) -> Moments:
        return self.moments(self.row_curvature(self.predictor(params)))

    def margins(self, params: Array) -> tuple[Array, Array]:
        """Each row's smallest and largest lead of its own label over another."""
        linear = self.linear(params)
        lead = jnp.where(self.targets > 0, linear, -linear)
        mixed = (self.targets > 0) & (self.targets < 1)
        return jnp.where(mixed, -jnp.abs(linear), lead), jnp.where(mixed, jnp.abs(linear), lead)

    def probe(self, params: Array, direction: Array) -> Probe:
        (margin, least), (_, most) = jax.vmap(self.margins)(jnp.stack([params, direction]))
        ones = jnp.ones(self.features.shape[1], params.dtype)
        length = jnp.sqrt(1 + self.features.squared().dot(ones))
        motion = jnp.maximum(-least, most) / jnp.maximum(1, jnp.abs(margin) / 10)
        rows = jnp.stack([-margin, -least / length, most / length, motion])
        return Probe(*jnp.where(self.weights[None, :] > 0, rows, -jnp.inf).max(axis=1))

    def class_shares(self) -> Array:
        """The weight of the (negative, positive) class, or of each of K."""
        both = (
            self.targets if self.targets.ndim == 2 else jnp.stack([1 - self.targets, self.targets])
        )
        return matmul(self.weights, both.T)

    def null_params(self, shares: Array) -> Array:
        """The best parameters that ignore the features, given `class_shares`."""
        log_shares = jnp.log(jnp.maximum(shares, 1e-12))
        zeros = jnp.zeros(self.features.shape[1], shares.dtype)
        return jnp.append(zeros, log_shares[1] - log_shares[0])


class LinearDatafit(Datafit):
    """A datafit that depends on the parameters through the logits alone."""

    def losses_at(self, logits: Array) -> Array:
        raise NotImplementedError

    def residuals_at(self, logits: Array) -> Array:
        """The derivative of the weighted loss by the logits."""
        raise NotImplementedError

    def curvature_at(self, logits: Array) -> Callable[[Array], Array]:
        """The product with its second derivative."""
        raise NotImplementedError

    def row_losses(self, params: Array) -> Array:
        return self.losses_at(self.predictor(params))

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        logits = self.predictor(params)
        value = jnp.sum(self.weights * self.losses_at(logits))
        return value, self.pull_back(self.residuals_at(logits))

    def hessian_product(self, params: Array) -> Callable[[Array], Array]:
        curvature = self.curvature_at(self.predictor(params))
        return lambda vector: self.pull_back(curvature(self.linear(vector)))


@pytree
class AutodiffCurvature(Objective):
    """Another objective, with its second derivatives taken by `jax.hessian` and its kin."""

    inner: Objective

    def value(self, params: Array) -> Array:
        return self.inner.value(params)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        return self.inner.value_and_grad(params)

    def curvature_moments(self, params: Array) -> Moments:
        return self.inner.curvature_moments(params)

    def probe(self, params: Array, direction: Array) -> Probe | None:
        return self.inner.probe(params, direction)
