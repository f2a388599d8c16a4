"""All that a fit knows of the error model: readings, their population, and each row's posterior.

`fit_population` and `true_features` are plain functions. On concrete input they are called outside
any stage, so they may branch in Python and chain stages of their own.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from jax import Array
from jax.sharding import Mesh

from ulr_jax import population as populations
from ulr_jax.fitting import simex
from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.options import check_choice
from ulr_jax.fitting.task import Task
from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import LEAST_POINTS, LatentSoftmax, Roots
from ulr_jax.likelihood.latent_terms import LatentTerms, LatentTermsSoftmax
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement import readings as reading
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.joined import parts_of, placed_parts
from ulr_jax.measurement.point_estimates import POINT_METHODS
from ulr_jax.measurement.posterior import Posterior
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.values import is_usable, point_values
from ulr_jax.population import MAX_COMPONENTS, Population
from ulr_jax.terms import Design
from ulr_jax.tracing import AnyArray, is_concrete

CORRECTIONS = ("latent", "calibration", "simex")
"""The methods that use the errors. The first is the default."""

extrapolate = simex.solve
"""`(readings, population, key, plain_fit, block)` to SIMEX's solution."""


def resolve_method(X: Uncertain, method: str | None) -> str:
    """The default in place of None. Refuses a method that does not suit these features."""
    method = CORRECTIONS[0] if method is None else method
    check_choice("method", method, (*CORRECTIONS, *POINT_METHODS))
    if method == "simex" and not all(part.classical for part in parts_of(X)[0]):
        raise ValueError(
            "method='simex' needs classical errors, from Gaussian or Replicates; for"
            " intervals, draws, Berkson errors, Validated and Misclassified, use 'latent'"
        )
    return method


def is_convex(method: str | None) -> bool:
    """Whether the method's fit is one convex problem."""
    return method not in ("latent", "simex")


def read(
    X: Uncertain, weights: AnyArray | None, method: str, scaling: Scaling | None, mesh: Mesh | None
) -> tuple[Readings, Scaling, AnyArray]:
    """For one of `CORRECTIONS`: the readings, their scaling, and whether they can be used."""
    readings, scaling = reading.read(X, weights, scaling)
    advice = "give errors for fewer columns, or errors that all rows share"
    require_memory({advice: 2 * readings.covariance_size + 4 * X.shape[1] ** 2}, mesh)
    return readings, scaling, is_usable(X)


def reduce(X: Uncertain, method: str) -> tuple[AnyArray, AnyArray]:
    """For one of the paper's methods: (m, d) values, and whether they can be used."""
    usable = is_usable(X)
    return point_values(X, method), usable


def shard(readings: Readings, place: Callable[[AnyArray, int], Array]) -> Readings:
    """With `place(array, axis)` having split each array's rows over devices."""
    return dataclasses.replace(readings.map_rows(place), sharded=True)


def fit_population(task: Task, counts: AnyArray, resampled: bool = False) -> Population:
    """The population behind the task's readings, from its rows with these counts."""
    scaling, exclusive = task.feature_scaling, task.spec.likelihood.exclusive
    origin = scaling.centre * scaling.scale + scaling.centre_low * scaling.scale
    labels = labels_of(task.targets)
    return populations.fit_population(
        task.features, counts, labels, exclusive, origin, task.limits.tol, resampled
    )


def labels_of(targets: AnyArray) -> AnyArray:
    return targets[None] if targets.ndim == 1 else targets


def true_features(
    readings: Readings,
    population: Population,
    targets: AnyArray | None = None,
    counts: AnyArray | None = None,
    even: tuple[int, ...] = (),
) -> Posterior:
    """Each row's posterior. A fit gives `targets` and `counts`; a prediction does not.

    The label of a row whose count is 0 is never used. The columns in `even` are left on the
    population's own scale.
    """
    if readings.imputations:
        raise ValueError(
            "draws with used_label=True give the label away, so they serve fit, summary and"
            " bootstrap, and not prediction, cross-validation or paths: for those, impute without"
            " the label and pass used_label=False, or pass the missing cells as NaN in Gaussian"
        )
    labels = None if targets is None else labels_of(targets)
    population = population.resized(readings.shape[1])
    posterior = populations.true_features(readings, population, labels, counts, even)
    return posterior.padded() if readings.roomy and is_concrete(posterior) else posterior


def means(posterior: Posterior | Design) -> DenseMatrix:
    """What regression calibration takes for the true features."""
    return DenseMatrix(posterior.mean)


def datafit(
    posterior: Posterior | Design,
    softmax: bool,
    targets: Array,
    weights: Array,
    offset: Array | None,
) -> Datafit:
    """The loss averaged over the posterior, whose `logits` also predict. Called within a stage."""
    fields = (DenseMatrix(posterior.mean), targets, weights, offset)
    if isinstance(posterior, Design):
        if not len(posterior.integral.varying):
            return (Softmax if softmax else Logistic)(*fields)
        return (LatentTermsSoftmax if softmax else LatentTerms)(*fields, posterior)
    if not len(posterior.placement) and not posterior.spreads and posterior.deviations is None:
        return (Softmax if softmax else Logistic)(*fields)
    if softmax:
        return LatentSoftmax(*fields, posterior, Roots.of(posterior))
    return Latent(*fields, posterior)


def working_cells(features: Readings | Posterior | Design, softmax: bool, targets: int) -> int:
    """Roughly how many numbers the errors add to what one fit holds."""
    if isinstance(features, Design):
        return 16 * targets * features.mean.size
    rows, columns = (features.mean if isinstance(features, Posterior) else features).shape
    points = LEAST_POINTS if softmax else 8
    if features.deviations is not None:
        points *= len(features.deviations.array)
    covariances = (
        0 if isinstance(features, Posterior) else MAX_COMPONENTS * features.covariance_size
    )
    return covariances + 4 * rows * (2 * columns + points * targets)


def unreplicated_columns(readings: Readings, counts: AnyArray) -> list[int]:
    """The columns of replicates in which no counted row has two readings."""
    if readings.scatter is None:
        return []
    repeats = dict(
        zip(readings.noisy, np.asarray(readings.scatter[1]) @ np.asarray(counts), strict=True)
    )
    return [column for column in readings.replicated if repeats[column] == 0]


def broken_rules(X: Uncertain) -> Iterator[tuple[str, np.ndarray, np.ndarray, str]]:
    """For each rule of X's kinds: the argument, (m, d) values, which break it, and the rule."""
    for part, columns in placed_parts(X):
        for name, values, bad, rule in part.faults():
            placed = np.zeros((len(bad), X.shape[1]))
            marked = np.zeros(placed.shape, bool)
            # Of a cell's several readings or covariances, the first bad one is shown.
            values, bad = (np.atleast_3d(array) for array in (values, bad))
            shown = np.take_along_axis(values, bad.argmax(axis=2)[..., None], axis=2)[..., 0]
            at = columns[: bad.shape[1]]
            placed[:, at], marked[:, at] = shown, bad.any(axis=2)
            yield name, placed, marked, rule
