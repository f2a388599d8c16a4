"""Losses, and the derivatives of them that solvers ask for."""

from ulr_jax.likelihood.logistic import logistic_loss
from ulr_jax.likelihood.logistic_normal import latent_logit, latent_loss
from ulr_jax.likelihood.softmax import softmax_loss

__all__ = ["latent_logit", "latent_loss", "logistic_loss", "softmax_loss"]
