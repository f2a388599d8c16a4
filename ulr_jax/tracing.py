"""Small tools for code that runs on concrete arrays and under JAX's transformations alike."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax import programs
from ulr_jax.data.tables import to_numbers
from ulr_jax.foreign import import_array, is_foreign

type AnyArray = Any
"""A NumPy or JAX array. NumPy arrays keep their own precision until they are centred."""

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

# GPUs and TPUs otherwise round the inputs of float32 products to 10 bits or fewer.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
contract = functools.partial(jnp.tensordot, axes=1, precision=lax.Precision.HIGHEST)


def inner(left: jax.Array, right: jax.Array) -> jax.Array:
    """The sum of the products. On CPU that is one kernel, where `sum` compiles up to four."""
    return jnp.vdot(left, right, precision=lax.Precision.HIGHEST)


def static(default: Any = dataclasses.MISSING) -> Any:
    """Declares a field of a `pytree` class that is part of its structure, not a leaf."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def pytree[T](cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass that JAX can transform."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def working_dtype() -> np.dtype:
    """Float32, or float64 under `jax.enable_x64`."""
    return _FLOATS[jax.enable_x64.value]


def on_cpu() -> bool:
    """Whether computations go to the CPU by default. It only chooses layouts and block sizes."""
    return programs.default_platform() == "cpu"


def is_concrete(*trees: object) -> bool:
    """Whether the values are known, as they are outside any transformation."""
    return not _holds(trees, jax.core.Tracer)


def _holds(trees: tuple[object, ...], kind: type) -> bool:
    # A tiny fit spends much of its time here, and `isinstance` with JAX's types is slow.
    leaves = jax.tree_util.tree_leaves(trees)
    return any(type(leaf) is not np.ndarray and isinstance(leaf, kind) for leaf in leaves)


def as_array(value: Any, name: str) -> AnyArray:
    """Converts array-like input to a numeric array, without narrowing it."""
    if type(value) is float:  # Most options are, and a tiny fit has half a dozen.
        return np.asarray(value)
    if type(value) is not np.ndarray and is_foreign(value):
        value = import_array(value, name)
    if isinstance(value, jax.Array):
        # NumPy has nothing to compile, but its results do not remember a device.
        at_hand = on_cpu() and is_concrete(value) and value.devices() == {programs.default_device()}
        array = np.asarray(value) if at_hand and value.dtype.kind != "V" else value
    elif isinstance(value, list | tuple) and value and isinstance(value[0], jax.core.Tracer):
        array = jnp.asarray(value)
    else:
        array = to_numbers(value, name)
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def check_key(key: Any) -> jax.Array:
    """One JAX random key, typed or raw."""
    dtype = getattr(key, "dtype", None)
    typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if not (typed and key.shape == ()) and not (dtype == np.uint32 and key.ndim == 1):
        got = f"{dtype} {key.shape}" if dtype is not None else type(key).__name__
        raise ValueError(f"key must be one JAX random key, such as jax.random.key(0), got {got}")
    return key


def namespace(*trees: object) -> Any:
    """NumPy if no leaf is a JAX array, otherwise `jax.numpy`."""
    return jnp if _holds(trees, jax.Array) else np


def host_or_device[T](function: Callable[..., T]) -> Callable[..., T]:
    """Runs `function(xp, *arrays, **static)` with NumPy on NumPy input, and jitted otherwise.

    NumPy keeps float64 and int64 input whole, and has nothing to compile.
    """

    @programs.stage(static=("options",))
    def compiled(arrays: tuple[Any, ...], options: tuple[tuple[str, Any], ...]) -> T:
        return function(jnp, *arrays, **dict(options))

    @functools.wraps(function)
    def dispatch(*arrays: Any, **options: Any) -> T:
        if namespace(arrays) is jnp:
            return compiled(arrays, tuple(options.items()))
        with np.errstate(all="ignore"):  # Bad values are reported through the fit's status.
            return function(np, *arrays, **options)

    return dispatch


def repeat_along(array: jax.Array, count: int, axis: int = 0) -> jax.Array:
    """`array`, repeated along a new axis."""
    shape = (*array.shape[:axis], count, *array.shape[axis:])
    return jnp.broadcast_to(jnp.expand_dims(array, axis), shape)


def select[T](condition: AnyArray, if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def mapped_axes(mapped: Any) -> Any:
    """`vmap`'s `in_axes`, from the flags that a `custom_vmap` rule is given."""
    return jax.tree.map(lambda flag: 0 if flag else None, mapped)


def round_up(count: int, sizes_per_doubling: int = 1) -> int:
    """The next of a few sizes, so that similar data share one compiled program."""
    step = max(1, (1 << count.bit_length()) // (2 * sizes_per_doubling))
    return -(-count // step) * step


def map_in_blocks[T](function: Callable[[Any], T], inputs: Any, block: int) -> T:
    """`vmap` over the leading axis of `inputs`, at most `block` entries at a time.

    The last block is padded with repeats, where `lax.map` would compile `function` again.
    """
    count = len(jax.tree.leaves(inputs)[0])
    blocks = -(-count // max(block, 1))
    size = -(-count // max(blocks, 1))
    if size == 1:
        return lax.map(function, inputs)
    if blocks <= 1:
        return jax.vmap(function)(inputs)

    def run(first: jax.Array) -> T:
        index = jnp.minimum(first + jnp.arange(size), count - 1)
        return jax.vmap(function)(jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], inputs))

    outputs = lax.map(run, jnp.arange(blocks) * size)
    return jax.tree.map(lambda leaf: leaf.reshape(blocks * size, *leaf.shape[2:])[:count], outputs)
