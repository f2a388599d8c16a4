"""All that a fit knows of the error model: readings, their population, and each row's posterior.

`fit_population` and `true_features` are plain functions. On concrete input they are called outside
any stage, so they may branch in Python and chain stages of their own.
"""

import dataclasses
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax import Array

from ulr_jax.fitting import simex
from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.options import check_choice
from ulr_jax.fitting.task import Task
from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import LEAST_POINTS, LatentSoftmax, square_root
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.kinds import Draws, Gaussian, Interval, parts_of
from ulr_jax.measurement.point_estimates import POINT_METHODS
from ulr_jax.measurement.readings import faults, placed_parts, plain_values, point_values
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray
from ulr_jax.uncertainty import population as populations
from ulr_jax.uncertainty.cells import Block, Cells, is_usable, to_cells
from ulr_jax.uncertainty.posterior import Population, Posterior, posterior

CORRECTIONS = ("latent", "calibration", "simex")
"""The methods that use the errors. The first is the default."""

Readings = Cells

extrapolate = simex.solve
"""`(readings, population, key, plain_fit, block)` to SIMEX's solution."""

_fit_population = stage(populations.fit_population)
_posterior = stage(posterior)


def resolve_method(X: Uncertain, method: str | None) -> str:
    """The default in place of None. Refuses a method that does not suit these features."""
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


def is_convex(method: str | None) -> bool:
    """Whether the method's fit is one convex problem."""
    return method not in ("latent", "simex")


def read(
    X: Uncertain, weights: AnyArray | None, method: str, scaling: Scaling | None
) -> tuple[Readings, Scaling, AnyArray]:
    """For one of `CORRECTIONS`: the readings, their scaling, and whether they can be used."""
    readings, scaling = to_cells(X, weights, scaling)
    advice = "give errors for fewer columns, or errors that all rows share"
    require_memory({advice: 2 * readings.covariance_size + 4 * X.shape[1] ** 2})
    return readings, scaling, is_usable(X)


def reduce(X: Uncertain, method: str) -> tuple[AnyArray, AnyArray]:
    """For one of the paper's methods: (m, d) values, and whether they can be used."""
    usable = is_usable(X)
    return point_values(X, method), usable


def ignoring_errors(X: Uncertain) -> AnyArray:
    """What a plain fit would take: values, means, midpoints and limits."""
    return plain_values(X)


def with_error_bars(values: Array, sd: Array) -> Readings:
    """For (m, d) values that are scaled already, and their (d, m) or (d, 1) sds."""
    return Cells(values, Block(sd, tuple(range(len(sd)))))


def error_bars(readings: Readings) -> Array:
    """The sds that `with_error_bars` was given."""
    assert readings.sd is not None
    return readings.sd.array


def _map_rows(function: Callable[[AnyArray, int], AnyArray], readings: Readings) -> Readings:
    """Applies `function(array, axis)` to each array that has an entry for every row."""
    rows = readings.shape[0]
    errors = jax.tree.map(
        lambda leaf: function(leaf, -1) if leaf.shape[-1] == rows else leaf,
        dataclasses.replace(readings, values=None),
    )
    return dataclasses.replace(errors, values=function(readings.values, 0))


def pad(readings: Readings, rows: int, columns: int, roomy: bool) -> Readings:
    """NumPy readings with the last row repeated up to `rows`, and exact zeros up to `columns`.

    `roomy` says that the data are so small that sharing a program matters more than spare work.
    """
    taken = np.minimum(np.arange(rows), readings.shape[0] - 1)
    readings = _map_rows(lambda array, axis: array.take(taken, axis), readings)
    spare = ((0, 0), (0, columns - readings.shape[1]))
    return dataclasses.replace(readings, values=np.pad(readings.values, spare))


def shard(readings: Readings, place: Callable[[AnyArray, int], Array]) -> Readings:
    """With `place(array, axis)` having split each array's rows over devices."""
    return dataclasses.replace(_map_rows(place, readings), sharded=True)


def fit_population(task: Task, counts: AnyArray) -> Population:
    """The population behind the task's readings, from its rows with these counts."""
    return _fit_population(task.features, counts, task.limits.tol)


def true_features(
    readings: Readings,
    population: Population,
    targets: AnyArray | None = None,
    counts: AnyArray | None = None,
) -> Posterior:
    """Each row's posterior. A fit gives `targets` and `counts`; a prediction does not.

    The label of a row whose count is 0 is never used.
    """
    return _posterior(readings, population)


def status(population: Population) -> tuple[AnyArray, AnyArray]:
    """(d,) flags of the columns that hold some signal, and whether the population converged."""
    return population.identified, population.converged


def trim(population: Population, columns: int) -> Population:
    """One population or a batch, on the host, without the columns that `pad` added."""
    population = jax.device_get(population)
    return dataclasses.replace(
        population,
        mean=population.mean[..., :columns],
        covariance=population.covariance[..., :columns, :columns],
        identified=population.identified[..., :columns],
    )


def means(posterior: Posterior) -> DenseMatrix:
    """What regression calibration takes for the true features."""
    return DenseMatrix(posterior.mean)


def datafit(
    posterior: Posterior, softmax: bool, targets: Array, weights: Array, offset: Array | None
) -> Datafit:
    """The loss averaged over the posterior, whose `logits` also predict. Called within a stage."""
    mean, spreads, deviations = posterior
    fields = (DenseMatrix(mean), targets, weights, offset)
    if not spreads and deviations is None:
        return (Softmax if softmax else Logistic)(*fields)
    if softmax:
        return LatentSoftmax(*fields, spreads, deviations, tuple(map(square_root, spreads)))
    return Latent(*fields, spreads, deviations)


def working_cells(features: Readings | Posterior, softmax: bool, targets: int) -> int:
    """Roughly how many numbers the errors add to what one fit holds."""
    rows, columns = (features.values if isinstance(features, Cells) else features.mean).shape
    points = LEAST_POINTS if softmax else 8
    if features.deviations is not None:
        points *= len(features.deviations.array)
    covariances = features.covariance_size if isinstance(features, Cells) else 0
    return 4 * covariances + 4 * rows * (2 * columns + points * targets)


def unreplicated_columns(readings: Readings, counts: AnyArray) -> np.ndarray:
    """The columns of replicates in which no counted row has two readings."""
    scatter = readings.scatter
    if scatter is None:
        return np.zeros(0, int)
    return scatter.index[np.asarray(scatter.array[1]) @ np.asarray(counts) == 0]


def broken_rules(X: Uncertain) -> Iterator[tuple[str, np.ndarray, np.ndarray, str]]:
    """For each rule of X's kinds: the argument, (m, d) values, which break it, and the rule."""
    for part, columns in placed_parts(X):
        for name, values, bad, rule in faults(part):
            placed = np.zeros((len(bad), X.shape[1]))
            marked = np.zeros(placed.shape, bool)
            # Of a cell's several readings or covariances, the first bad one is shown.
            values, bad = (np.atleast_3d(array) for array in (values, bad))
            shown = np.take_along_axis(values, bad.argmax(axis=2)[..., None], axis=2)[..., 0]
            at = columns[: bad.shape[1]]
            placed[:, at], marked[:, at] = shown, bad.any(axis=2)
            yield name, placed, marked, rule
