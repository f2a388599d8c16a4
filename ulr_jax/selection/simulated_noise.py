"""The paper's simulated uncertainty: what each method makes of samples drawn around a cell."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax.fitting import CORRECTIONS, Task, correction, for_any_loss
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.kde import cells_per_block, standardize
from ulr_jax.measurement.point_estimates import reduce_cells
from ulr_jax.measurement.sampling import signed_uniform, standard_draws
from ulr_jax.tracing import map_in_blocks

# A cell's sd, over w times its column's range.
_SD_FACTOR = {"gaussian": 0.25, "uniform": 1 / 12}
# Cells that share one random key. It is fixed, so that no back end changes the draws.
_CELLS_PER_KEY = 128
_MASS_SCALE = 64.0


def _family(method: str) -> str:
    return "uniform" if method.endswith("uniform") else "gaussian"


def standard_estimates(
    key: Array, shape: tuple[int, int], samples: int, methods: tuple[str, ...]
) -> Array:
    """Each method's estimate from draws of mean 0 and sd 1, of shape (methods, m, d).

    The estimates commute with shift and scale, so these serve every w.
    """
    methods = tuple("average" if name in CORRECTIONS else name for name in methods)
    # The draws' range rarely passes this, and smoothing loses accuracy only slowly beyond it.
    span = 2 * math.sqrt(2 * math.log(samples + 1))

    def estimate(unit: Array) -> Array:
        signed = signed_uniform(jax.random.fold_in(key, unit), (samples, _CELLS_PER_KEY))
        cells = {
            family: standardize(standard_draws(signed, family), complete=True)
            for family in dict.fromkeys(map(_family, methods))
        }
        return jnp.stack([reduce_cells(cells[_family(name)], name, span) for name in methods])

    count = shape[0] * shape[1]
    units = jnp.arange(-(-count // _CELLS_PER_KEY))
    estimates = map_in_blocks(estimate, units, cells_per_block(samples) // _CELLS_PER_KEY)
    return jnp.moveaxis(estimates, 1, 0).reshape(len(methods), -1)[:, :count].reshape(-1, *shape)


def method_factor(method: str) -> float:
    """What multiplies w · range · estimate; -1 marks `pdf-mass`, which replaces the value."""
    return -1.0 if method == "pdf-mass" else _SD_FACTOR[_family(method)]


def cell_multipliers(key: Array, shape: tuple[int, int], uneven: Array | None) -> Array | None:
    """What multiplies each cell's sd: log-uniform from 1 / uneven to uneven. None is all ones."""
    if uneven is None:
        return None
    # The samples' keys count up from 0.
    key = jax.random.fold_in(key, 2**31 - 1)
    return uneven ** jax.random.uniform(key, shape, uneven.dtype, -1, 1)


def _column_sd(task: Task, factor: Array | float, w: Array) -> Array:
    return factor * w * jnp.ptp(task.features.values, axis=0)


def with_error_bars(
    task: Task, method: str, average: Array, w: Array, multipliers: Array | None, samples: int
) -> Task:
    """The task for one of `CORRECTIONS`: each cell's mean sample, and that mean's true sd."""
    factor = method_factor(method)
    sd = _column_sd(task, factor, w)[:, None] / math.sqrt(samples)
    sd = sd if multipliers is None else sd * multipliers.T
    noisy = perturb(task, average, jnp.asarray(factor), w, multipliers)
    noisy = noisy.with_spec(method=method).with_tactics(solver=for_any_loss(task.tactics))
    return dataclasses.replace(
        noisy, features=correction.Readings.with_error_bars(noisy.features.values, sd)
    )


def perturb(
    task: Task, estimate: Array, factor: Array, w: Array, multipliers: Array | None = None
) -> Task:
    """The task with each cell replaced by a method's estimate of it, at uncertainty level w."""
    values, scaling, sd = task.features.values, task.scaling, _column_sd(task, factor, w)
    if multipliers is not None:
        estimate = jnp.where(factor < 0, estimate, estimate * multipliers)
    # A method's bias goes into the scaling, where it does not disturb a warm start.
    bias = estimate.mean()
    moved = Scaling(scaling.centre, scaling.centre_low + sd * bias / scaling.scale, scaling.scale)
    mass = jnp.where(sd[None, :] == 0, 0, (estimate - 1) * _MASS_SCALE)
    ones = jnp.ones_like(scaling.scale)
    values, scaling = jax.tree.map(
        lambda as_mass, as_value: jnp.where(factor < 0, as_mass, as_value),
        (mass, Scaling(ones, 0 * ones, _MASS_SCALE * ones)),
        (values + sd[None, :] * (estimate - bias), moved),
    )
    return dataclasses.replace(task, features=DenseMatrix(values), scaling=scaling)
