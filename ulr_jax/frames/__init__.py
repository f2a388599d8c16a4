"""Data frames to features and labels, by column name."""

from ulr_jax.frames.choosing import describe
from ulr_jax.frames.columns import Columns, Feature
from ulr_jax.frames.labels import Label
from ulr_jax.frames.saving import load, save

__all__ = ["Columns", "Feature", "Label", "describe", "load", "save"]
