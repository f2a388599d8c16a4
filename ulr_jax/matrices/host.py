"""Preparing large arrays with NumPy, for JAX to use without a copy."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_ALIGNMENT = 64  # JAX uses a NumPy buffer in place only if it starts on such a boundary.
_CELLS_PER_THREAD = 2**19


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -buffer.ctypes.data % _ALIGNMENT
    return buffer[skip : skip + size].view(dtype).reshape(shape)


def thread_count(cells: int) -> int:
    """How many threads are worth starting for a pass over so many numbers."""
    return max(1, min(os.cpu_count() or 1, 8, cells // _CELLS_PER_THREAD))


def map_in_threads[T](function: Callable[[Any], T], items: Iterable[Any], threads: int) -> list[T]:
    if threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
