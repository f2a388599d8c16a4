"""Sources of row blocks, for data larger than memory."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ulr_jax.data.labelled import select_features
from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import column_names
from ulr_jax.fitting import check_count, refuse, shaped
from ulr_jax.tracing import as_array

Source = Callable[[], Iterable[tuple[Any, ...]]] | Iterable[tuple[Any, ...]]
"""Blocks (X, y) or (X, y, weights): a collection of them, or a function that yields them anew."""

BLOCK_CELLS = 2**22


class RowBlock(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    names: tuple[str, ...] | None


def array_blocks(X: Any, y: Any, weights: Any = None, *, rows: int | None = None) -> Source:
    """Blocks of arrays that can be sliced, such as those of `np.load(path, mmap_mode="r")`.

    A memory map's pages are given back after each block, so the process stays small.

    Args:
        X: (m, d) features.
        y: (m,) labels.
        weights: (m,) counts.
        rows: The rows in a block; by default, about four million cells' worth.
    """
    arrays = (X, y) if weights is None else (X, y, weights)
    if len(np.shape(X)) != 2 or any(len(array) != len(X) for array in arrays):
        shapes = ", ".join(str(np.shape(array)) for array in arrays)
        raise ValueError(f"expected shapes (m, d) for X and (m,) for the rest, got {shapes}")
    check_rows(X=X, y=y, weights=weights)
    rows = max(1, BLOCK_CELLS // X.shape[1]) if rows is None else check_count("rows", rows, 1)

    def blocks() -> Iterator[tuple[Any, ...]]:
        for first in range(0, len(X), rows):
            yield tuple(array[first : first + rows] for array in arrays)
            for array in arrays:
                _release(array)

    return blocks


def _release(array: Any) -> None:
    # A copy-on-write map would lose its edits.
    if not isinstance(array, np.memmap) or array.mode == "c" or not hasattr(mmap, "MADV_DONTNEED"):
        return
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)


def read_blocks(source: Source) -> Iterator[RowBlock]:
    """One pass over a source, with shapes checked and columns in the first block's order."""
    first = None
    for number, item in enumerate(source() if callable(source) else source):
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise ValueError(f"block {number} must be a tuple (X, y) or (X, y, weights)")
        names = column_names(item[0], f"X of block {number}")
        if first is not None and first.names and names and sorted(names) != sorted(first.names):
            raise ValueError(f"block {number} has columns {names}, not {first.names}")
        per_row = dict(zip(("y", "weights"), item[1:], strict=False))
        X = select_features(item[0], names if first is None else first.names, **per_row)
        X = np.asarray(as_array(X, f"X of block {number}"))
        if X.ndim != 2 or (first is not None and X.shape[1] != first.X.shape[1]):
            width = "features" if first is None else first.X.shape[1]
            raise ValueError(f"X of block {number} must have shape (rows, {width}), got {X.shape}")
        y = shaped(f"y of block {number}", item[1], [(len(X),)])
        weights = item[2] if len(item) == 3 else np.ones(len(X))
        weights = shaped(f"weights of block {number}", weights, [(len(X),)])
        block = RowBlock(
            X, np.asarray(y), np.asarray(weights), names if first is None else first.names
        )
        if len(X):
            first = first or block._replace(X=X[:0].copy(), y=y[:0], weights=weights[:0])
            yield block


def check_block(block: RowBlock, first_row: int) -> None:
    """Raises `ValueError` at the block's first bad value."""
    place = f"the block that starts at row {first_row}"
    refuse(f"X, in {place},", block.X, ~np.isfinite(block.X), "finite", block.names)
    refuse(f"y, in {place},", block.y, ~np.isfinite(block.y), "finite")
    bad = ~(np.isfinite(block.weights) & (block.weights >= 0))
    refuse(f"weights, in {place},", block.weights, bad, "finite and not negative")
