"""Small data padded to a few shapes, so that similar calls share their compiled programs.

Added rows repeat the last one and have no weight. Added columns are zero, which holds their
coefficients at zero. Only concrete NumPy data are padded: a trace is compiled for its own shape
anyway, and large data would take longer to copy than to compile for.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from ulr_jax.fitting import correction
from ulr_jax.fitting.task import Task, row_counts
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.programs import eager
from ulr_jax.tracing import AnyArray, on_cpu, round_up

NARROWEST = 8
_SMALL_ROWS, _SMALL_COLUMNS = 4096, 16
_TINY_CELLS = 2**14  # A plain fit to so few spends most of its time outside the solver.
_MOST_PLAIN_CELLS, _MOST_CELLS = 2**18, 2**20
_MOST_FETCHED = 2**16


class Shape(NamedTuple):
    """What to pad to. `roomy` data are so small that spare work matters less than compilation."""

    rows: int
    columns: int
    roomy: bool


def choose_shape(features: Any, batch: bool = False, coarse: bool = False) -> Shape | None:
    """The shape for a matrix or readings; None to leave them as they are.

    A fit with errors takes seconds to compile, so it is always `coarse`. Many plain fits in a
    `batch` pay for every spare row, so theirs are at most an eighth apart.
    """
    plain = isinstance(features, DenseMatrix)
    if not plain and not isinstance(features, correction.Readings):
        return None
    rows, columns = features.shape
    if rows * columns > (_MOST_PLAIN_CELLS if plain and not batch else _MOST_CELLS):
        return None
    arrays = [features.values] if plain else jax.tree.leaves(features)
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return None
    small = rows <= _SMALL_ROWS and columns <= _SMALL_COLUMNS
    wider = max(NARROWEST, -(-columns // 4) * 4) if small else columns
    if (coarse or not plain) and small:
        return Shape(next(size for size in (256, 1024, 4096) if size >= rows), wider, True)
    if plain and not batch and rows * columns <= _TINY_CELLS:
        return Shape(round_up(max(rows, min(128, _TINY_CELLS // columns)), 2), wider, small)
    return Shape(round_up(rows, 8), columns if batch else wider, small and not batch)


def lengthen(array: AnyArray | None, size: int, axis: int = -1, fill: int | None = None) -> Any:
    """`array` lengthened along `axis`, with `fill` or else with repeats of its last entry."""
    if array is None or array.shape[axis] == size:
        return array
    array, axis = np.asarray(array), axis % array.ndim
    before, length = (slice(None),) * axis, array.shape[axis]
    # `np.pad` takes several times as long, which a tiny fit would notice.
    padded = np.empty((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    padded[(*before, slice(length))] = array
    last = array[(*before, slice(-1, None))] if fill is None else fill
    padded[(*before, slice(length, None))] = last
    return padded


def pad_features(features: Any, shape: Shape) -> Any:
    """A matrix or readings in the shape that `choose_shape` gave."""
    if isinstance(features, DenseMatrix):
        return DenseMatrix(lengthen(lengthen(features.values, shape.rows, 0), shape.columns, 1, 0))
    return features.padded(*shape)


def pad_task(
    task: Task, *, batch: bool = False, columns: bool = True, coarse: bool = False
) -> Task:
    """The task in one of a few shapes, or else as it is. Its fits have the same optimum.

    Args:
        task: Any task; one that is padded already stays so.
        batch: Whether many fits will be made.
        columns: False pads the rows alone.
        coarse: Whether compiling matters more than a plain fit's warm time.
    """
    # SIMEX's noise depends on the shape, and a mesh has padding of its own.
    fixed = task.real_rows is not None or task.mesh is not None or task.spec.method == "simex"
    shape = None if fixed else choose_shape(task.features, batch, coarse)
    if shape is None or not eager(task):
        return task
    scaling, spec = task.scaling, task.spec
    if isinstance(task.features, DenseMatrix):
        spec = dataclasses.replace(spec, terms=None)  # They are in the matrix now.
    if not (columns and task.tactics.direct) or spec.terms is not None:
        shape = shape._replace(columns=task.features.shape[1])
    rows, width = shape.rows, shape.columns if spec.terms is None else task.shape[1]
    if width > task.shape[1]:
        scaling = Scaling(*(lengthen(part, width) for part in scaling))
        if spec.penalty_factor is not None:
            spec = dataclasses.replace(spec, penalty_factor=lengthen(spec.penalty_factor, width))
    return dataclasses.replace(
        task,
        scaling=scaling,
        spec=spec,
        # With the variances, `standardize` is a value like any other and not another program.
        tactics=dataclasses.replace(task.tactics, variances=task.tactics.variances or shape.roomy),
        features=pad_features(task.features, shape),
        targets=lengthen(task.targets, rows),
        weights=lengthen(row_counts(task), rows, fill=0),
        offset=lengthen(task.offset, rows),
        real_rows=np.int32(task.shape[0]),
    )


def cut(array: AnyArray | None, size: int, axis: int = -1) -> Any:
    """The first `size` entries along `axis`, cut on the host: a slice on the device compiles.

    A large array stays on an accelerator, where its round trip would outlast the fits.
    """
    if array is None or array.shape[axis] == size:
        return array
    if array.size > _MOST_FETCHED and not on_cpu():
        return jax.lax.slice_in_dim(array, 0, size, axis=axis % array.ndim)
    return jax.device_put(np.asarray(array).swapaxes(0, axis)[:size].swapaxes(0, axis))
