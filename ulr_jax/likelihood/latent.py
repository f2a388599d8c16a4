"""The likelihood of the labels, averaged over each row's posterior for its true features."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid, logsumexp

from ulr_jax.likelihood.datafit import Datafit, Moments, Probe
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.logistic_normal import latent_logit, latent_loss
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.tracing import contract, map_in_blocks, matmul, pytree
from ulr_jax.uncertainty.cells import Block
from ulr_jax.uncertainty.conditioning import diagonal

# At this variance of the logit, the logistic function is a step beside the features' errors.
_RUNAWAY_VARIANCE = 3000.0


def _total(array: Array, weights: Array) -> Array:
    """The weighted sum over the last axis, which may be one entry for all rows."""
    return matmul(array, weights.sum(keepdims=True) if array.shape[-1] == 1 else weights)


@pytree
class Latent(Datafit):
    """The binary loss. `features` are the posterior means; the rest is as in `Posterior`."""

    features: DenseMatrix
    spreads: tuple[Block, ...]
    deviations: Block | None

    def calibration(self) -> Logistic | Softmax:
        """The loss that takes the posterior means as exact."""
        return Logistic(self.features, self.targets, self.weights, self.offset)

    def variance(self, params: Array) -> Array:
        """Of each row's logit, from the normal part of its posterior."""
        total = jnp.zeros(self.features.shape[0], params.dtype)
        for block in self.spreads:
            coef = params[block.index]
            products = coef * coef if block.array.ndim == 2 else jnp.outer(coef, coef).ravel()
            total += matmul(products, block.array.reshape(len(products), -1))
        return jnp.where(total < 0, 0, total)

    def drawn(self, params: Array) -> Array:
        """What each posterior draw adds to each row's logit, (S, m)."""
        assert self.deviations is not None
        coef = params[self.deviations.index]
        return matmul(coef, self.deviations.array)

    def logits(self, params: Array) -> Array:
        mean, variance = self.predictor(params), self.variance(params)
        if self.deviations is None:
            return latent_logit(mean, variance)
        each = mean[None] + self.drawn(params)
        each = latent_logit(each, variance[None]) if self.spreads else each
        return logsumexp(log_sigmoid(each), axis=0) - logsumexp(log_sigmoid(-each), axis=0)

    def row_losses(self, params: Array) -> Array:
        return self.calibration().losses_at(self.logits(params))

    def hessian_by_columns(self, params: Array, draws: int) -> Array:
        """By automatic differentiation, a bounded number of columns at a time."""

        def column(unit: Array) -> Array:
            direction = unit.reshape(params.shape)
            return jax.jvp(jax.grad(self.value), (params,), (direction,))[1].ravel()

        block = 2**21 // (draws * self.targets.size)
        return map_in_blocks(column, jnp.eye(params.size, dtype=params.dtype), block)

    def hessian(self, params: Array) -> Array:
        if self.deviations is not None:
            return self.hessian_by_columns(params, len(self.deviations.array))

        def loss(moments: Array) -> Array:
            return jnp.sum(self.weights * latent_loss(moments[0], moments[1], self.targets))

        # Rows are independent, so two directions give every row's 2 × 2 second derivative.
        moments = jnp.stack([self.predictor(params), self.variance(params)])
        directions = jnp.broadcast_to(
            jnp.eye(2, dtype=params.dtype)[..., None], (2, *moments.shape)
        )
        first, second = jax.vmap(
            lambda direction: jax.jvp(jax.grad(loss), (moments,), (direction,)), out_axes=(None, 0)
        )(directions)

        by_mean = jnp.pad(self.features.values.T, ((0, 1), (0, 0)), constant_values=1)
        by_variance, bend = jnp.zeros_like(by_mean), jnp.zeros((len(params),) * 2, params.dtype)
        for block in self.spreads:
            at, coef, total = block.index, params[block.index], _total(block.array, first[1])
            if block.array.ndim == 2:
                slope, total = coef[:, None] * block.array, jnp.diag(total)
            else:
                slope = contract(coef, block.array)
            by_variance, bend = (
                by_variance.at[at].add(2 * slope),
                bend.at[np.ix_(at, at)].add(2 * total),
            )
        return bend + sum(
            matmul(by_mean * row[:1] + by_variance * row[1:], side.T)
            for row, side in zip(second, (by_mean, by_variance), strict=True)
        )

    def moments(self, weights: Array) -> Moments:
        """Those of the true features, which vary more than their posterior means."""
        if weights.ndim == 2:
            return jax.vmap(self.moments)(weights)
        total, first, second = Datafit.moments(self, weights)
        for block in self.spreads:
            variance = block.array if block.array.ndim == 2 else diagonal(block.array)
            second = second.at[block.index].add(_total(variance, weights))
        if self.deviations is not None:
            variance = jnp.square(self.deviations.array).mean(axis=0)
            second = second.at[self.deviations.index].add(_total(variance, weights))
        return Moments(total, first, second)

    def probe(self, params: Array, direction: Array) -> Probe:
        # If the errors explain every misplaced label, the loss levels off as coefficients grow.
        def wide_share(params: Array) -> Array:
            variance = self.variance(params)
            if self.deviations is not None:
                variance += jnp.square(self.drawn(params)).mean(axis=0)
            return jnp.sum(self.weights * (variance > _RUNAWAY_VARIANCE))

        runaway = jax.vmap(wide_share)(jnp.atleast_2d(params)).max() > 0.5
        probe = self.calibration().probe(params, direction)
        return probe._replace(misfit=jnp.where(runaway, -1, probe.misfit))
