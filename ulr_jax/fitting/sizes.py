"""How large a fit is, and how many to hold at once."""

from ulr_jax.devices import block_cells
from ulr_jax.fitting import correction
from ulr_jax.fitting.features import Corrected, has_errors, learns
from ulr_jax.fitting.task import Task
from ulr_jax.matrices.dense import LEAST_GRAM_ROWS

_SHARE_FOR_FITS = 1 / 6  # The compiler keeps up to three times what `_fit_cells` counts.


def parameter_count(task: Task) -> int:
    """Of one problem."""
    classes = len(task.targets) if task.spec.likelihood.joint else 1
    return classes * (task.shape[1] + 1)


def _fit_cells(task: Task, targets: int | None) -> int:
    """Roughly how many numbers one fit works on."""
    (rows, columns), size = task.shape, parameter_count(task)
    targets = task.targets.size // rows if targets is None else targets
    cells = targets * (4 * rows + 12 * columns)
    if task.tactics.solver == "row-space":
        cells = targets * (12 * rows + 4 * columns)
    if task.tactics.direct:
        copied = min(rows // 4, LEAST_GRAM_ROWS)
        cells += targets * (4 * size * (columns + 1) + copied * columns)
    if has_errors(task):
        features = task.features
        features = features.posterior if isinstance(features, Corrected) else features
        cells += correction.working_cells(features, task.spec.likelihood.joint, targets)
    return cells


def fits_per_block(task: Task, targets: int | None = None) -> int:
    """How many solves to hold at once: enough for wide products, in bounded memory."""
    cells = _fit_cells(task, targets)
    most = block_cells(cpu=min(2**26, max(32 * cells, 2**21)), share=_SHARE_FOR_FITS)
    return max(1, most // cells)


def samples_per_block(task: Task) -> int:
    """How many folds or draws to fit at once.

    Each has its own population, whose fit branches; under `vmap` it would take every branch.
    """
    return 1 if learns(task) else fits_per_block(task)
