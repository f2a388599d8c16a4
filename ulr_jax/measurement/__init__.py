"""The kinds of uncertain feature, sampling, the KDE and point estimates."""

from ulr_jax.measurement.kinds import Draws, Gaussian, Interval, Replicates, join

__all__ = ["Draws", "Gaussian", "Interval", "Replicates", "join"]
