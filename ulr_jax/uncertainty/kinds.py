"""Containers for features that are not known exactly."""

from ulr_jax.tracing import AnyArray, pytree


@pytree
class Replicates:
    """Repeated readings of each cell, of shape (m, d, repeats), padded with NaN."""

    readings: AnyArray
