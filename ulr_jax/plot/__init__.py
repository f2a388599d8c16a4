"""Plots of results. Each draws on the matplotlib axes given, or on new ones, and returns them."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("ulr_jax.plot needs the plot extra: pip install matplotlib") from error

from ulr_jax.plot.effects import effect
from ulr_jax.plot.errors import population, varied_errors
from ulr_jax.plot.fits import calibration, odds_ratios
from ulr_jax.plot.paper import cell, sweep, sweeps
from ulr_jax.plot.penalties import cv_curve, path

__all__ = [
    "calibration",
    "cell",
    "cv_curve",
    "effect",
    "odds_ratios",
    "path",
    "population",
    "sweep",
    "sweeps",
    "varied_errors",
]
