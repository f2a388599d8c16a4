"""How each kind of feature, under each method, becomes a loss."""

from typing import Any

import numpy as np
from jax import Array

from ulr_jax.losses.datafit import Datafit
from ulr_jax.losses.logistic import Logistic
from ulr_jax.losses.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.frame import Frame, apply_frame, choose_frame
from ulr_jax.matrices.sparse import SparseMatrix, as_sparse
from ulr_jax.model.options import check_choice
from ulr_jax.tracing import AnyArray, as_array
from ulr_jax.uncertainty.kinds import Replicates
from ulr_jax.uncertainty.point_estimates import POINT_METHODS, point_estimate


def feature_names(X: Any) -> tuple[str, ...] | None:
    """A data frame's column names, if all are text."""
    names = getattr(X, "columns", None)
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    return tuple(str(name) for name in names)


def read_features(X: Any) -> Any:
    """`X` as an array, a `SparseMatrix` or uncertain features."""
    if isinstance(X, Replicates):
        return X
    sparse = as_sparse(X)
    if sparse is not None:
        return sparse
    X = as_array(X, "X")
    if X.ndim != 2 or X.shape[1] == 0:
        hint = "; for one feature, pass X[:, None]" if X.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, features), got {X.shape}{hint}")
    return X


def shape_of(X: Any) -> tuple[int, int]:
    """(rows, features) of what `read_features` returns."""
    return np.shape(X.readings)[:2] if isinstance(X, Replicates) else X.shape


def resolve_method(X: Any, method: str | None) -> str | None:
    if isinstance(X, Replicates):
        check_choice("method", method, POINT_METHODS)
    elif method is not None:
        raise ValueError(f"method={method!r} needs uncertain features, such as Replicates")
    return method


def condition(
    X: Any, weights: AnyArray | None, method: str | None, frame: Frame | None = None
) -> tuple[Any, Frame, AnyArray]:
    """The features in a frame, that frame, and whether they can be used.

    Sparse features keep their own frame; others take `frame` if one is given.
    """
    if isinstance(X, SparseMatrix):
        return X.stored, X.frame, X.valid
    if method in POINT_METHODS:
        X = point_estimate(X, method)
    frame = choose_frame(X, weights) if frame is None else frame
    return DenseMatrix(apply_frame(X, frame)), frame, np.True_


def is_convex(method: str | None) -> bool:
    """Whether the method's fit is one convex problem."""
    return True


def learn(task: Any, weights: Array) -> Any:
    """What a method learns about the features from rows with these counts. Models keep it."""
    return None


def make_datafit(
    features: Any,
    learned: Any,
    method: str | None,
    softmax: bool,
    targets: Array,
    weights: Array,
    offset: Array | None,
) -> Datafit:
    """The loss to fit, whose `logits` also predict."""
    return (Softmax if softmax else Logistic)(features, targets, weights, offset)


def check_predictable(X: Any, method: str | None) -> None:
    """Refuses features of a kind that a model fitted by `method` would misread."""
    if isinstance(X, Replicates) != (method is not None):
        raise ValueError("predict from the kind of features that the model was fitted to")
