"""The likelihood of the labels, averaged over each row's posterior for its true features."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_sigmoid, logsumexp

from ulr_jax.likelihood.datafit import Datafit, Moments, Probe
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.logistic_normal import latent_logit, mixed_logit
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.measurement.posterior import Posterior, each_component
from ulr_jax.tracing import matmul, pytree, repeat_along

# At this variance of the logit, the logistic function is a step beside the features' errors.
_RUNAWAY_VARIANCE = 3000.0


@pytree
class Latent(Datafit):
    """The binary loss. `features` are the means of `posterior`."""

    features: DenseMatrix
    posterior: Posterior

    def calibration(self) -> Logistic | Softmax:
        """The loss that takes the posterior means as exact."""
        return Logistic(self.features, self.targets, self.weights, self.offset)

    def over_components[T](self, log_mean: Callable[[T], Array], inputs: T) -> Array:
        """The log of a mixture's mean, from `log_mean` of each component's part of `inputs`."""
        log_shares = self.posterior.log_shares
        each = each_component(log_mean, inputs, log_shares)
        return each[0] if log_shares is None else logsumexp(each + log_shares[:, None], axis=0)

    def _mixed_logits(self, means: Array, variances: Array, drawn: Array | None) -> Array:
        """From each component's (C, m) mean and variance of the logit, and (S, m) draws."""
        if drawn is None:
            log_shares = self.posterior.log_shares
            if log_shares is None:
                return latent_logit(means[0], variances[0])
            each = each_component(lambda own: latent_logit(*own), (means, variances), log_shares)
            return mixed_logit(each, log_shares)
        normal = len(self.posterior.placement) or self.posterior.spreads

        def log_probabilities(moments: tuple[Array, Array]) -> Array:
            mean = repeat_along(moments[0], len(drawn)) + drawn
            logits = latent_logit(mean, moments[1][None]) if normal else mean
            return logsumexp(log_sigmoid(jnp.stack([logits, -logits])), axis=1)

        positive, negative = self.over_components(log_probabilities, (means, variances))
        return positive - negative

    def _moments(self, params: Array) -> tuple[Array, Array, Array | None]:
        shifts, variances = self.posterior.project(params[:-1])
        means = repeat_along(self.predictor(params), len(shifts)) + shifts
        drawn = None if self.posterior.deviations is None else self.posterior.drawn(params[:-1])
        return means, jnp.broadcast_to(variances, means.shape), drawn

    def logits(self, params: Array) -> Array:
        return self._mixed_logits(*self._moments(params))

    def row_losses(self, params: Array) -> Array:
        return self.calibration().losses_at(self.logits(params))

    def logit_gradients(self, params: Array) -> tuple[Array, Array]:
        """Each row's logit, (m,), and its derivative by the parameters, (d + 1, m)."""
        logits, pull = jax.vjp(self._mixed_logits, *self._moments(params))
        # Without the barrier, these are computed again for each entry of a row's covariance.
        by_mean, by_variance, by_draw = lax.optimization_barrier(pull(jnp.ones_like(logits)))
        level = by_mean.sum(axis=0)[None]
        slopes = self.features.values.T * level
        slopes += self.posterior.pull_back(params[:-1], by_mean, by_variance, by_draw)
        return logits, jnp.concatenate([slopes, level])

    def hessian(self, params: Array) -> Array:
        """Fisher's information, which is never negative though the loss is not convex."""
        return self.information_from(*self.logit_gradients(params))

    def information_from(self, logits: Array, gradients: Array) -> Array:
        """For what `logit_gradients` gives."""
        return matmul(
            gradients * repeat_along(self.row_curvature(logits), len(gradients)), gradients.T
        )

    def moments(self, weights: Array) -> Moments:
        """Those of the true features, which vary more than their posterior means."""
        if weights.ndim == 2:
            return jax.vmap(self.moments)(weights)
        total, first, second = Datafit.moments(self, weights)
        variances = self.posterior.variances()
        extra = matmul(
            variances, weights.sum(keepdims=True) if variances.shape[1] == 1 else weights
        )
        return Moments(total, first, second + extra)

    def logit_variances(self, params: Array) -> Array:
        """Each row's, within the components of its posterior."""
        variances, log_shares = self.posterior.project(params[:-1])[1], self.posterior.log_shares
        variance = (
            variances[0] if log_shares is None else (variances * jnp.exp(log_shares)).sum(axis=0)
        )
        if self.posterior.deviations is not None:
            variance += jnp.square(self.posterior.drawn(params[:-1])).mean(axis=0)
        return variance

    def probe(self, params: Array, direction: Array) -> Probe:
        # If the errors explain every misplaced label, the loss levels off as coefficients grow.
        def wide_share(params: Array) -> Array:
            return jnp.sum(
                jnp.where(self.logit_variances(params) > _RUNAWAY_VARIANCE, self.weights, 0)
            )

        runaway = jax.vmap(wide_share)(jnp.atleast_2d(params)).max() > 0.5
        probe = self.calibration().probe(params, direction)
        return probe._replace(misfit=jnp.where(runaway, -1, probe.misfit))
