"""Data frames to features and labels, by column name."""

from ulr_jax.frames.choosing import describe
from ulr_jax.frames.columns import Columns
from ulr_jax.frames.features import Feature
from ulr_jax.frames.labels import Label
from ulr_jax.frames.saving import load, save
from ulr_jax.frames.training import TrainingData, training_data

__all__ = [
    "Columns",
    "Feature",
    "Label",
    "TrainingData",
    "describe",
    "load",
    "save",
    "training_data",
]
