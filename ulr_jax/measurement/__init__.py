"""The kinds of uncertain feature, one in each file; sampling, the KDE and point estimates."""

from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.draws import Draws
from ulr_jax.measurement.gaussian import Gaussian
from ulr_jax.measurement.interval import Interval
from ulr_jax.measurement.joined import join
from ulr_jax.measurement.misclassified import Misclassified
from ulr_jax.measurement.replicates import Replicates
from ulr_jax.measurement.validated import Validated

__all__ = [
    "Draws",
    "Gaussian",
    "Interval",
    "Misclassified",
    "Replicates",
    "Uncertain",
    "Validated",
    "join",
]
