"""From the caller's X to a loss: read, scaled, corrected for errors, and mapped to terms."""

import dataclasses
from typing import Any

import chex
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ulr_jax.fitting import correction, expansion
from ulr_jax.fitting.correction import CORRECTIONS, Population, Posterior, Readings
from ulr_jax.fitting.expansion import Unexpanded
from ulr_jax.fitting.padding import NARROWEST, choose_shape
from ulr_jax.fitting.spec import Spec
from ulr_jax.fitting.task import Task, row_counts
from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.matrix import Matrix
from ulr_jax.matrices.scaling import Scaling, apply_scaling, choose_scaling, uncentred
from ulr_jax.matrices.sparse import SparseMatrix, as_sparse
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.values import plain_values, typical_values
from ulr_jax.terms import Design, Terms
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
    """What a fit that ignores the errors would take: values, means, midpoints and limits."""
    return plain_values(X) if isinstance(X, Uncertain) else X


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


def scale_terms(
    X: Any,
    weights: AnyArray | None,
    method: str | None,
    terms: Terms,
    scaling: Scaling | None = None,
    intercept: bool = True,
    mesh: Mesh | None = None,
) -> tuple[Matrix | Readings, Scaling, AnyArray, Terms]:
    """As `scale_features`, with the scaling of the terms; and the terms, readied for `X`.

    Exact features give the matrix of their terms, whose knots they settle. Uncertain ones give
    readings, in a scaling that the terms keep.
    """
    features: Matrix | Readings
    if method in CORRECTIONS:
        own = terms.scaling or expansion.coarse(correction.read(X, weights, method, None, mesh)[1])
        readings, _, usable = correction.read(X, weights, method, own, mesh)
        terms, features = expansion.paired(dataclasses.replace(terms, scaling=own), readings)
        if scaling is not None:
            return features, scaling, usable, terms
        values = typical_values(X)
        design = expansion.learned(terms, values, weights).design(values)
    else:
        values, usable = (X, np.True_) if method is None else correction.reduce(X, method)
        terms = expansion.learned(dataclasses.replace(terms, scaling=None), values, weights)
        design = terms.design(values)
    if scaling is None:
        scaling = choose_scaling(design, weights)
        scaling = scaling if intercept else uncentred(scaling)
    if method not in CORRECTIONS:
        features = DenseMatrix(apply_scaling(design, scaling))
    return features, scaling, usable, terms


@pytree
class Corrected:
    """What a solver needs of uncertain features, once their population is fitted.

    Attributes:
        posterior: Of each row's true features, or of their terms.
        identified: (p,), False where the errors leave nothing to learn of a term.
        determined: Whether there are rows enough to fit so many noisy columns without a penalty.
        converged: Whether the population's fit reached its optimum.
        source: The readings and their population for SIMEX, which adds noise to them; else None.
    """

    posterior: Posterior | Design
    identified: AnyArray
    determined: AnyArray
    converged: AnyArray
    source: tuple[Readings, Population] | None


def has_errors(task: Task) -> bool:
    """Whether each fit of the task must first fit a population."""
    return task.spec.method in CORRECTIONS


def learns(task: Task) -> bool:
    """Whether each fit of the task has terms of its own, which `correct` must make first."""
    return has_errors(task) or isinstance(task.features, Unexpanded)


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
    if not learns(task):
        return task, None
    readings, counts = task.features, row_counts(task) if counts is None else counts
    if isinstance(readings, Unexpanded):
        own = readings.expand(task.scaling, counts)
        return dataclasses.replace(task, features=own, weights=counts), None
    if isinstance(readings, DenseMatrix):  # From `in_corrected_form`.
        known = np.ones(task.shape[1], bool), np.True_, np.True_, None
        features = Corrected(Posterior.certain(readings.values), *known)
        return dataclasses.replace(task, features=features, weights=counts, key=None), None
    if population is None:
        population = correction.fit_population(task, counts, resampled)
    population, terms = population.resized(readings.shape[1]), task.spec.terms
    posterior: Posterior | Design
    identified = population.identified
    if terms is None:
        posterior = correction.true_features(readings, population, task.targets, counts)
    else:
        posterior = expansion.true_terms(
            task.spec, task.scaling, readings, population, task.targets, counts
        )
        identified = (identified[None] | ~terms.uses).all(axis=1)
        defined = expansion.share_defined(posterior, counts) > expansion.LEAST_DEFINED
        task = dataclasses.replace(task, valid=task.valid & defined)
        task = task.with_spec(terms=posterior.integral.terms)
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


def in_corrected_form(plain: Task, corrected: Task, population: Population) -> Task:
    """A concrete plain task as one whose errors are all zero, if that shares compiled stages.

    It then runs on those of the `corrected` task for the same rows, which has this population.
    """
    spec, readings = corrected.spec, corrected.features
    shape = choose_shape(readings)
    usual = spec.method == "latent" and spec.outcome == "binary" and spec.terms is None
    normal = population.form.components == 1 and not readings.spreads and not readings.deviations
    # The covariances grow as the square of the width, and every warm call pays for them.
    narrow = shape is not None and shape.roomy and shape.columns <= NARROWEST
    if not (usual and normal and narrow and readings.noisy):
        return plain
    return dataclasses.replace(plain.with_spec(method="latent"), tactics=corrected.tactics)


def make_datafit(
    spec: Spec,
    features: Matrix | Posterior | Design,
    targets: Array,
    weights: Array,
    offset: Array | None,
) -> Datafit:
    """The loss to fit, whose `logits` also predict. For SIMEX, the loss that it predicts with."""
    if isinstance(features, Posterior | Design):
        if spec.method != "calibration":
            return correction.datafit(features, spec.likelihood.joint, targets, weights, offset)
        features = correction.means(features)
    return spec.likelihood.datafit(features, targets, weights, offset)
