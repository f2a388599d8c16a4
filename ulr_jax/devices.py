"""Which device a call runs on, how much it may hold there, and work spread over a mesh."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ulr_jax import programs
from ulr_jax.foreign import import_array, is_foreign
from ulr_jax.tracing import is_concrete, map_in_blocks, on_cpu, working_dtype

AXIS = "ulr_jax.devices"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()
_AMPLE_BYTES = 64e9  # Larger blocks would gain nothing.
_MOST_CELLS = 2**30  # Positions in a block are int32.


def follows_its_data[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Runs a public function on the device that its largest committed array is on.

    Its layouts and block sizes are then that device's, and its results stay there, also those that
    pass through NumPy. Arrays of other libraries come in through DLPack.
    """

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        args = tuple([_imported(value, "an array") for value in args])
        keywords = {name: _imported(value, name) for name, value in keywords.items()}
        # With one CPU device there is no choice, and a tiny fit would notice the search.
        choice = keywords.get("mesh") is None and not (on_cpu() and _has_one_device())
        device = _device_of((*args, *keywords.values())) if choice else None
        if device is None:
            return function(*args, **keywords)
        with jax.default_device(device):
            keywords = {name: _moved(value, device) for name, value in keywords.items()}
            return _moved(function(*(_moved(value, device) for value in args), **keywords), device)

    return call


def _imported(value: Any, name: str) -> Any:
    return import_array(value, name) if is_foreign(value) else value


@functools.cache
def _has_one_device() -> bool:
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def _is_plain_container(value: object) -> bool:
    """Such input holds Python's numbers, perhaps millions, or keys that JAX cannot sort."""
    return type(value) in (list, tuple) or isinstance(value, dict)


def _device_of(values: tuple[Any, ...]) -> Any:
    """None if no array is committed to a device, or if any is traced or spans several."""
    leaves = jax.tree.leaves(values, lambda node: node is not values and _is_plain_container(node))
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    if not programs.eager(arrays) or any(len(array.devices()) > 1 for array in arrays):
        return None
    committed = [array for array in arrays if array.committed]
    return next(iter(max(committed, key=lambda array: array.size).devices())) if committed else None


def _moved[T](tree: T, device: Any) -> T:
    def stray(leaf: object) -> bool:
        return isinstance(leaf, jax.Array) and not (leaf.committed and leaf.devices() == {device})

    if not any(map(stray, jax.tree.leaves(tree, _is_plain_container))):
        return tree
    return jax.tree.map(
        lambda leaf: jax.device_put(leaf, device) if stray(leaf) else leaf,
        tree,
        is_leaf=_is_plain_container,
    )


def accelerator_bytes() -> float:
    """What JAX may use of the memory of the accelerator in use; infinite if it does not say."""
    stats = programs.default_device().memory_stats() or {}
    return stats.get("bytes_limit", math.inf)


def block_cells(cpu: int, share: float) -> int:
    """How many numbers a block of work may hold: `cpu`, or this share of an accelerator's memory.

    On a CPU a block should stay in a cache. An accelerator wants it as large as is safe.
    """
    if on_cpu():
        return cpu
    memory = min(accelerator_bytes(), _AMPLE_BYTES)
    return min(int(share * memory) // working_dtype().itemsize, _MOST_CELLS)


def flat_mesh(mesh: Mesh | None) -> Mesh | None:
    """The same devices along one axis, with the compiler free to place intermediate results."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, got {type(mesh).__name__}")
    return Mesh(mesh.devices.ravel(), (AXIS,), axis_types=(AxisType.Auto,))


def on_each_device[T](
    function: Callable[..., T], mesh: Mesh, takes: Any, gives: Any
) -> Callable[..., T]:
    """`jax.shard_map`. Its type check would refuse loops whose state starts constant."""
    return jax.shard_map(function, mesh=mesh, in_specs=takes, out_specs=gives, check_vma=False)


def distribute[T](tree: T, mesh: Mesh, spec: PartitionSpec) -> T:
    """Arrays split over the mesh. Every host holds the same ones, and sends none to another."""
    sharding = NamedSharding(mesh, spec)

    def place(array: Any) -> jax.Array:
        local = is_concrete(array) and getattr(array, "is_fully_addressable", True)
        if sharding.is_fully_addressable or not local:
            return jax.device_put(array, sharding)
        # `device_put` would gather every host's whole copy, to compare them.
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, tree)


def replicated[T](tree: T, mesh: Mesh) -> T:
    """Whole on every device, so that each host can read it."""
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, WHOLE))


def map_over_devices[T](
    function: Callable[[Any], T], count: int, block: int, mesh: Mesh | None
) -> T:
    """`function(i)` for i in 0..count−1, stacked. Each device takes a share, block by block."""
    if mesh is None:
        return map_in_blocks(function, jnp.arange(count), block)
    padded = jnp.minimum(jnp.arange(-(-count // mesh.size) * mesh.size), count - 1)
    results = on_each_device(lambda own: map_in_blocks(function, own, block), mesh, SPLIT, SPLIT)(
        padded
    )
    return jax.tree.map(lambda leaf: leaf[:count], replicated(results, mesh))
