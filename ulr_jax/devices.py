"""Spreading work over a mesh of devices, with JAX's own sharding."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ulr_jax import programs
from ulr_jax.tracing import map_in_blocks, on_cpu, working_dtype

AXIS = "ulr_jax.devices"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()
_MOST_CELLS = 2**30  # Positions in a block are int32.
_UNKNOWN_MEMORY = 6e9  # For a device that does not say: the usual share of a card of 8 GB.

T = TypeVar("T")


def accelerator_bytes() -> float:
    """What JAX may use of the memory of the accelerator in use."""
    stats = programs.default_device().memory_stats() or {}
    return stats.get("bytes_limit", _UNKNOWN_MEMORY)


def block_cells(cpu: int, share: float) -> int:
    """How many numbers a block of work may hold: `cpu`, or this share of an accelerator's memory.

    On a CPU a block should stay in a cache. An accelerator wants it as large as is safe.
    """
    if on_cpu():
        return cpu
    return min(int(share * accelerator_bytes()) // working_dtype().itemsize, _MOST_CELLS)


def flat_mesh(mesh: Mesh | None) -> Mesh | None:
    """The same devices along one axis, with the compiler free to place intermediate results."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}")
    return Mesh(mesh.devices.ravel(), (AXIS,), axis_types=(AxisType.Auto,))


def on_each_device(
    function: Callable[..., T], mesh: Mesh, takes: Any, gives: Any
) -> Callable[..., T]:
    """`jax.shard_map`. Its type check would refuse loops whose state starts constant."""
    return jax.shard_map(function, mesh=mesh, in_specs=takes, out_specs=gives, check_vma=False)


def replicated(tree: T, mesh: Mesh) -> T:
    """Whole on every device, so that each host can read it."""
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, WHOLE))


def map_over_devices(function: Callable[[Any], T], count: int, block: int, mesh: Mesh | None) -> T:
    """`function(i)` for i in 0..count−1, stacked. Each device takes a share, block by block."""
    if mesh is None:
        return map_in_blocks(function, jnp.arange(count), block)
    padded = jnp.minimum(jnp.arange(-(-count // mesh.size) * mesh.size), count - 1)
    results = on_each_device(lambda own: map_in_blocks(function, own, block), mesh, SPLIT, SPLIT)(
        padded
    )
    return jax.tree.map(lambda leaf: leaf[:count], replicated(results, mesh))
