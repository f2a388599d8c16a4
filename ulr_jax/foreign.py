"""Arrays of other libraries, such as PyTorch and CuPy, taken in through DLPack."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_DLPACK_CPU = (1, 3)  # kDLCPU and kDLCUDAHost, which is pinned memory.


def is_foreign(value: object) -> bool:
    """Whether `value` is an array on some device, of a library other than NumPy and JAX."""
    kind = type(value)
    exports = hasattr(kind, "__dlpack__") and hasattr(kind, "device")
    return exports and not isinstance(value, np.ndarray | jax.Array)


def import_array(value: Any, name: str) -> np.ndarray | jax.Array:
    """A NumPy array for one in the host's memory, or a JAX array on the same accelerator.

    Memory is shared where it can be. 64-bit numbers that JAX would round go to the host, where
    they keep their digits until they are centred.
    """
    array = _shared(value, name)
    working = jax.dtypes.canonicalize_dtype(array.dtype)
    if isinstance(array, np.ndarray) or working == array.dtype:
        return array
    with jax.enable_x64(True):
        narrow = array.astype(working)
        exact = jnp.array_equal(narrow.astype(array.dtype), array, equal_nan=True)
    return narrow if exact else np.asarray(array)


def to_host(value: Any) -> Any:
    """An array of any library as a NumPy array of the same type; anything else as it is."""
    value = _shared(value, "an array") if is_foreign(value) else value
    return np.asarray(value) if isinstance(value, jax.Array) else value


def _shared(value: Any, name: str) -> np.ndarray | jax.Array:
    try:
        if _on_host(value) and "bfloat16" not in str(value.dtype):  # NumPy lacks that type.
            return np.from_dlpack(value)
        with jax.enable_x64(True):
            return _on_device(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ValueError(f"{name} cannot be read through DLPack: {error}") from None


def _on_host(value: Any) -> bool:
    return value.__dlpack_device__()[0] in _DLPACK_CPU


def _on_device(value: Any) -> jax.Array:
    try:
        return jnp.from_dlpack(value)
    except jax.errors.JaxRuntimeError:
        # XLA takes no gaps between entries, as in X[:, :3]. A product is a copy without them.
        return jnp.from_dlpack(value * True)
