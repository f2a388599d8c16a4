"""Labels that come from an imperfect test, of known sensitivity and specificity."""

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import Datafit, Moments, Objective, Probe
from ulr_jax.likelihood.logistic import logistic_loss
from ulr_jax.tracing import AnyArray, pytree


def observed_logits(logits: Array, accuracy: AnyArray) -> Array:
    """The log odds of a positive label, from those of the truth and (sensitivity, specificity)."""
    sensitivity, specificity = accuracy
    # Beyond this a probability underflows, and a perfect test would give log 0.
    logits = jnp.clip(logits, -80, 80)
    yes, no = jax.nn.sigmoid(logits), jax.nn.sigmoid(-logits)
    positive = sensitivity * yes + (1 - specificity) * no
    return jnp.log(positive) - jnp.log((1 - sensitivity) * yes + specificity * no)


@pytree
class Misclassified(Objective):
    """The loss of the observed labels, when `inner` models the true ones."""

    inner: Datafit
    accuracy: AnyArray

    def row_losses(self, params: Array) -> Array:
        logits = observed_logits(self.inner.logits(params), self.accuracy)
        return logistic_loss(logits, self.inner.targets)

    def value(self, params: Array) -> Array:
        return jnp.sum(self.inner.weights * self.row_losses(params))

    def curvature_moments(self, params: Array) -> Moments:
        return self.inner.curvature_moments(params)

    def probe(self, params: Array, direction: Array) -> Probe:
        # A wrong label costs a bounded amount, so a fit can run off while it harms some rows.
        probe = self.inner.probe(params, direction)
        return probe._replace(harm=jnp.zeros_like(probe.harm), gain=jnp.abs(probe.gain))
