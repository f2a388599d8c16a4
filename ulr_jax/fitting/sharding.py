"""One fit with its rows split over devices."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ulr_jax.devices import AXIS, distribute
from ulr_jax.fitting import correction
from ulr_jax.fitting.task import Task
from ulr_jax.matrices.chunks import ChunkedMatrix
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.sharded import shard_matrix
from ulr_jax.tracing import AnyArray, is_concrete, namespace


def mesh_of(X: object) -> Mesh | None:
    """The devices that concrete features are already split over, if they are."""
    for leaf in jax.tree.leaves(X if not isinstance(X, list | tuple) else ()):
        if isinstance(leaf, jax.Array) and is_concrete(leaf) and not leaf.is_fully_replicated:
            return getattr(leaf.sharding, "mesh", None)
    return None


def with_automatic_axes(arguments: dict[str, Any], mesh: Mesh) -> dict[str, Any]:
    """Moves arrays that span devices onto the flat `mesh`, split along their rows."""

    def move(leaf: object) -> object:
        if not (isinstance(leaf, jax.Array) and is_concrete(leaf) and len(leaf.devices()) > 1):
            return leaf
        split = not leaf.is_fully_replicated and len(leaf) % mesh.size == 0
        return distribute(leaf, mesh, PartitionSpec(*[AXIS] * split))

    return {
        name: jax.tree.map(move, value) if mesh_of(value) or isinstance(value, jax.Array) else value
        for name, value in arguments.items()
    }


def shard_rows(task: Task) -> Task:
    """The task with its rows split evenly over its mesh, after padding with rows of no weight."""
    mesh, (rows, _) = task.mesh, task.shape
    assert mesh is not None
    padded = -(-rows // mesh.size) * mesh.size

    def pad(array: AnyArray, axis: int, mode: str = "edge") -> AnyArray:
        widths = [(0, (padded - rows) * (at == axis % array.ndim)) for at in range(array.ndim)]
        return array if padded == rows else namespace(array).pad(array, widths, mode)

    def place(array: AnyArray, axis: int = -1, mode: str = "edge") -> AnyArray:
        spec = PartitionSpec(*[None] * (axis % array.ndim), AXIS)
        return distribute(pad(array, axis, mode), mesh, spec)

    features = task.features
    if isinstance(features, DenseMatrix):
        features = shard_matrix(DenseMatrix(pad(features.values, 0)), padded, mesh)
    elif isinstance(features, ChunkedMatrix):
        features = shard_matrix(features, padded, mesh)
    else:
        features = correction.shard(features, place)
    weights = np.ones(rows, task.targets.dtype) if task.weights is None else task.weights
    return dataclasses.replace(
        task,
        features=features,
        targets=place(task.targets),
        weights=place(weights, mode="constant"),
        offset=None if task.offset is None else place(task.offset),
    )
