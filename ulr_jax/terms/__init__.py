"""From the true features to the terms in which the logit is linear."""

from ulr_jax.terms.protocol import Identity, Terms

__all__ = ["Identity", "Terms"]
