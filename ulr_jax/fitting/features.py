"""From the caller's X to a loss: read, scaled, corrected for errors, and mapped to terms."""

import dataclasses
from typing import Any

import chex
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ulr_jax.fitting import correction
from ulr_jax.fitting.correction import CORRECTIONS, Population, Posterior, Readings
from ulr_jax.fitting.spec import Spec
from ulr_jax.fitting.task import Task, row_counts
from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.matrix import Matrix
from ulr_jax.matrices.scaling import Scaling, apply_scaling, choose_scaling
from ulr_jax.matrices.sparse import SparseMatrix, as_sparse
from ulr_jax.measurement.container import Uncertain
from ulr_jax.tracing import AnyArray, as_array, pytree


def read_features(X: Any) -> AnyArray | SparseMatrix | Uncertain:
    """`X` as one of the three kinds that a fit takes, with its shape checked."""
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
    """What a fit that ignores the errors would take."""
    return correction.ignoring_errors(X) if isinstance(X, Uncertain) else X


def resolve_method(X: object, method: str | None) -> str | None:
    if isinstance(X, Uncertain):
        return correction.resolve_method(X, method)
    if method is not None:
        raise ValueError(f"method={method!r} needs uncertain features, such as Gaussian(X, sd)")
    return None


def check_predictable(X: object, method: str | None) -> None:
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


def scale_features(
    X: Any,
    weights: AnyArray | None,
    method: str | None,
    scaling: Scaling | None = None,
    mesh: Mesh | None = None,
) -> tuple[Matrix | Readings, Scaling, AnyArray]:
    """What `read_features` gave, centred and scaled; that scaling; and whether X can be used.

    Sparse features keep their own scaling; others take `scaling` if one is given.
    """
    if isinstance(X, SparseMatrix):
        return X.stored, X.scaling, X.valid
    if method in CORRECTIONS:
        return correction.read(X, weights, method, scaling, mesh)
    X, usable = (X, np.True_) if method is None else correction.reduce(X, method)
    scaling = choose_scaling(X, weights) if scaling is None else scaling
    return DenseMatrix(apply_scaling(X, scaling)), scaling, usable


@pytree
class Corrected:
    """What a solver needs of uncertain features, once their population is fitted.

    Attributes:
        posterior: Of each row's true features.
        identified: (d,), False where the errors leave nothing to learn of a column.
        determined: Whether there are rows enough to fit so many noisy columns without a penalty.
        converged: Whether the population's fit reached its optimum.
        source: The readings and their population for SIMEX, which adds noise to them; else None.
    """

    posterior: Posterior
    identified: AnyArray
    determined: AnyArray
    converged: AnyArray
    source: tuple[Readings, Population] | None


def has_errors(task: Task) -> bool:
    """Whether each fit of the task must first fit a population."""
    return task.spec.method in CORRECTIONS


def correct(
    task: Task,
    counts: AnyArray | None = None,
    population: Population | None = None,
    resampled: bool = False,
) -> tuple[Task, Population | None]:
    """The task of a fit to rows with these counts, with `Corrected` features; and its population.

    `resampled` counts are a bootstrap draw's.
    A given population is used as it is, and exact features pass through unchanged.
    On concrete input, call this outside any stage.
    """
    if not has_errors(task):
        return task, None
    readings, counts = task.features, row_counts(task) if counts is None else counts
    if population is None:
        population = correction.fit_population(task, counts, resampled)
    population = population.resized(task.shape[1])
    posterior = correction.true_features(readings, population, task.targets, counts)
    identified = population.identified
    chex.assert_shape(
        [correction.means(posterior).values, identified], [task.shape, task.shape[1:]]
    )
    simex = task.spec.method == "simex"
    features = Corrected(
        posterior,
        identified,
        population.determined,
        population.converged,
        (readings, population) if simex else None,
    )
    # Only SIMEX draws. Without the key, folds and single fits share their compiled solver.
    key = task.key if simex else None
    return dataclasses.replace(task, features=features, weights=counts, key=key), population


def make_datafit(
    spec: Spec, features: Matrix | Posterior, targets: Array, weights: Array, offset: Array | None
) -> Datafit:
    """The loss to fit, whose `logits` also predict. For SIMEX, the loss that it predicts with."""
    design: Any = spec.terms.design(features)
    if isinstance(design, Posterior):
        if spec.method != "calibration":
            return correction.datafit(design, spec.likelihood.joint, targets, weights, offset)
        design = correction.means(design)
    return spec.likelihood.datafit(design, targets, weights, offset)
