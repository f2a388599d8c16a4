"""Pads data to a few sizes, so that folds and feature subsets share one compiled program.

Added rows repeat the first and get no weight. Added columns are zero.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ulr_jax.tracing import round_up

MAX_PADDED_CELLS = 2**22
"""Larger data is fitted as it is, without the copy: k folds have only two sizes."""
MAX_DENSIFIED_CELLS = 2**16
_FEW_COLUMNS = 64


def row_bucket(rows: int, columns: int) -> int:
    """One of four sizes in each doubling. Tiny tables, whose fits cost little, share one."""
    if rows * columns > MAX_PADDED_CELLS:
        return rows
    return max(round_up(rows, 4), 256 if columns <= _FEW_COLUMNS else 16)


def column_bucket(columns: int) -> int:
    return max(8, -(-columns // 4) * 4) if columns <= _FEW_COLUMNS else columns


def pad_features(X: Any) -> Any:
    """`X` at its bucket's size. Only plain arrays gain columns; large sparse ones gain nothing."""
    rows, columns = X.shape
    if sparse.issparse(X):
        if rows * columns > MAX_DENSIFIED_CELLS:
            return X
        X = X.toarray()
    if rows * columns > MAX_PADDED_CELLS:
        return X
    size = row_bucket(rows, columns)
    if not isinstance(X, np.ndarray):
        return X if size == rows else X[pad_rows(np.arange(rows), size)]
    padded = np.zeros((size, column_bucket(columns)), X.dtype)
    padded[:rows, :columns], padded[rows:, :columns] = X, X[0]
    return padded


def pad_rows(values: np.ndarray, size: int) -> np.ndarray:
    """A vector, filled up with zeros."""
    if len(values) == size:
        return values
    padded = np.zeros(size, values.dtype)
    padded[: len(values)] = values
    return padded
