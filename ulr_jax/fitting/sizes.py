"""How large a fit is, and how many to hold at once."""

from ulr_jax.fitting import methods
from ulr_jax.fitting.task import Task
from ulr_jax.likelihood.latent_softmax import LEAST_POINTS
from ulr_jax.tracing import on_cpu


def parameter_count(task: Task) -> int:
    classes = len(task.targets) if task.structure.outcome == "softmax" else 1
    return classes * (task.shape[1] + 1)


def _member_cells(task: Task, targets: int | None) -> int:
    """Roughly how many numbers one member works on."""
    (rows, columns), size = task.shape, parameter_count(task)
    targets = task.targets.size // rows if targets is None else targets
    cells = targets * (4 * rows + 12 * columns)
    if task.structure.solver == "row-space":
        cells = targets * (12 * rows + 4 * columns)
    if task.structure.direct:
        cells += targets * (4 * size * (columns + 1) + min(rows, 4096) * columns // 4)
    if task.structure.method in methods.CORRECTIONS:
        points = LEAST_POINTS if task.structure.outcome == "softmax" else 8
        if task.features.deviations is not None:
            points *= len(task.features.deviations.array)
        cells += 4 * task.features.covariance_size + 4 * rows * (2 * columns + points * targets)
    return cells


def members_per_block(task: Task, targets: int | None = None) -> int:
    """How many fits to hold at once: enough for wide products, in bounded memory."""
    cells = _member_cells(task, targets)
    if not on_cpu():
        return max(1, 2**30 // cells)
    return max(1, min(2**26 // cells, max(32, 2**21 // cells)))
