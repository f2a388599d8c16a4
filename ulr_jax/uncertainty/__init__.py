"""The kinds of uncertain feature, sampling, the KDE, point estimates and the population model."""

from ulr_jax.uncertainty.kinds import Draws, Gaussian, Interval, Replicates, join

__all__ = ["Draws", "Gaussian", "Interval", "Replicates", "join"]
