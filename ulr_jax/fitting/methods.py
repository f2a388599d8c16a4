"""How each kind of feature, under each method, becomes a loss."""

from typing import Any

import numpy as np
from jax import Array

from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.options import check_choice
from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import LatentSoftmax, square_root
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import Scaling, apply_scaling, choose_scaling
from ulr_jax.matrices.sparse import SparseMatrix, as_sparse
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.kinds import Draws, Gaussian, Interval, parts_of
from ulr_jax.measurement.point_estimates import POINT_METHODS
from ulr_jax.measurement.readings import plain_values, point_values
from ulr_jax.tracing import AnyArray, as_array
from ulr_jax.uncertainty.cells import Cells, is_usable, to_cells
from ulr_jax.uncertainty.population import fit_population
from ulr_jax.uncertainty.posterior import Population, posterior

CORRECTIONS = ("latent", "calibration", "simex")
"""The methods that use the errors. The first is the default."""


def read_features(X: Any) -> Any:
    """`X` as an array, a `SparseMatrix` or uncertain features."""
    if isinstance(X, Uncertain):
        if len(X.shape) != 2:
            raise ValueError(
                f"X must have shape (rows, features), got {X.shape}; for a batch, use jax.vmap"
            )
        return X
    sparse = as_sparse(X)
    if sparse is not None:
        return sparse
    X = as_array(X, "X")
    if X.ndim != 2 or X.shape[1] == 0:
        hint = "; for one feature, pass X[:, None]" if X.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, features), got {X.shape}{hint}")
    return X


def plain_features(X: Any) -> Any:
    """What a fit that ignores the errors would take: values, means, midpoints and limits."""
    return plain_values(X) if isinstance(X, Uncertain) else X


def resolve_method(X: Any, method: str | None) -> str | None:
    if not isinstance(X, Uncertain):
        if method is not None:
            raise ValueError(f"method={method!r} needs uncertain features, such as Gaussian(X, sd)")
        return None
    method = CORRECTIONS[0] if method is None else method
    check_choice("method", method, (*CORRECTIONS, *POINT_METHODS))
    for part in parts_of(X)[0] if method == "simex" else ():
        if isinstance(part, Interval | Draws) or (
            isinstance(part, Gaussian) and part.error == "berkson"
        ):
            raise ValueError(
                "method='simex' needs classical errors, from Gaussian or Replicates; for"
                " intervals, draws and Berkson errors, use 'latent'"
            )
    return method


def condition(
    X: Any, weights: AnyArray | None, method: str | None, scaling: Scaling | None = None
) -> tuple[Any, Scaling, AnyArray]:
    """The features in a scaling, that scaling, and whether they can be used.

    Sparse features keep their own scaling; others take `scaling` if one is given.
    """
    if isinstance(X, SparseMatrix):
        return X.stored, X.scaling, X.valid
    usable = np.True_ if method is None else is_usable(X)
    if method in CORRECTIONS:
        cells, scaling = to_cells(X, weights, scaling)
        advice = "give errors for fewer columns, or errors that all rows share"
        require_memory({advice: 2 * cells.covariance_size + 4 * X.shape[1] ** 2})
        return cells, scaling, usable
    if method is not None:
        X = point_values(X, method)
    scaling = choose_scaling(X, weights) if scaling is None else scaling
    return DenseMatrix(apply_scaling(X, scaling)), scaling, usable


def is_convex(method: str | None) -> bool:
    """Whether the method's fit is one convex problem."""
    return method not in ("latent", "simex")


def learn(task: Any, weights: Array) -> Population | None:
    """What a method learns about the features from rows with these counts. Models keep it."""
    if not isinstance(task.features, Cells):
        return None
    return fit_population(task.features, weights, task.limits.tol)


def make_datafit(
    features: Any,
    learned: Any,
    method: str | None,
    softmax: bool,
    targets: Array,
    weights: Array,
    offset: Array | None,
) -> Datafit:
    """The loss to fit, whose `logits` also predict. For SIMEX, the loss that it predicts with."""
    if isinstance(features, Cells):
        mean, spreads, deviations = posterior(features, learned)
        features = DenseMatrix(mean)
        if method != "calibration" and (spreads or deviations is not None):
            fields = (features, targets, weights, offset, spreads, deviations)
            if softmax:
                return LatentSoftmax(*fields, tuple(map(square_root, spreads)))
            return Latent(*fields)
    return (Softmax if softmax else Logistic)(features, targets, weights, offset)


def check_predictable(X: Any, method: str | None) -> None:
    """Refuses features of a kind that a model fitted by `method` would misread."""
    if method is None and isinstance(X, Uncertain):
        raise ValueError(
            "the model was fitted to exact features and cannot use errors: pass a plain array, or"
            " fit it to uncertain features, such as Gaussian(X, 0)"
        )
    if method is not None and not isinstance(X, Uncertain):
        raise ValueError(
            "the model was fitted with errors, and noisy readings taken as exact would give"
            " overconfident probabilities: pass the errors too, or Gaussian(X, 0) if X is exact"
        )
