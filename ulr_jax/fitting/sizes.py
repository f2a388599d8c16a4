"""How large a fit is, and how many to hold at once."""

from ulr_jax.fitting import correction
from ulr_jax.fitting.features import Corrected, has_errors, learns
from ulr_jax.fitting.task import Task
from ulr_jax.tracing import on_cpu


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
        cells += targets * (4 * size * (columns + 1) + min(rows, 4096) * columns // 4)
    if has_errors(task):
        features = task.features
        features = features.posterior if isinstance(features, Corrected) else features
        cells += correction.working_cells(features, task.spec.likelihood.joint, targets)
    return cells


def fits_per_block(task: Task, targets: int | None = None) -> int:
    """How many solves to hold at once: enough for wide products, in bounded memory."""
    cells = _fit_cells(task, targets)
    if not on_cpu():
        return max(1, 2**30 // cells)
    return max(1, min(2**26 // cells, max(32, 2**21 // cells)))


def samples_per_block(task: Task) -> int:
    """How many folds or draws to fit at once.

    Each has its own population, whose fit branches; under `vmap` it would take every branch.
    """
    return 1 if learns(task) else fits_per_block(task)
