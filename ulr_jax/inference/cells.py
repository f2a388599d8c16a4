"""The training features as the user gave them, on the host."""

from typing import Any

import numpy as np

from ulr_jax.matrices.sparse import SparseMatrix
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.joined import parts_of, side_by_side


def readings_of(X: Any) -> np.ndarray | None:
    """(m, d) values, means, midpoints or limits, with NaN where missing; None if `X` is sparse."""
    if isinstance(X, SparseMatrix):
        return None
    if isinstance(X, Uncertain):
        X = side_by_side(X, [part.plain_values() for part in parts_of(X)[0]])
    return np.asarray(X)
