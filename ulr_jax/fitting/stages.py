"""One fit, as a chain of stages: pad, population, posterior, solve."""

from collections.abc import Iterable
from typing import TypeVar

import chex
import jax
import numpy as np

from ulr_jax.fitting import engine
from ulr_jax.fitting.features import correct, has_errors
from ulr_jax.fitting.model import Estimates, estimates
from ulr_jax.fitting.padding import cut, pad_task
from ulr_jax.fitting.starts import pilot, pilot_rows, shares_starts
from ulr_jax.fitting.task import Task
from ulr_jax.fitting.training import training_set
from ulr_jax.programs import eager, stage
from ulr_jax.solvers.problem import Start

T = TypeVar("T")


def fit_task(task: Task) -> Estimates:
    """The estimates from one fit to all of a task's rows."""
    padded, population = correct(pad_task(task))
    return without_padding(solve_task(padded)._replace(population=population), task)


@stage
def solve_task(task: Task, start: Start | None = None) -> Estimates:
    """The last stage, for a task that has been through `correct`."""
    chex.assert_shape([task.l1, task.l2], ())
    if start is None and pilot_rows(task) is not None and shares_starts(task):
        start = pilot(task, task.l1, task.l2, borrowed=False)
    solution = engine.solve(task, training_set(task), task.l1, task.l2, start)
    chex.assert_shape(solution.params, (*task.targets.shape[:-1], task.shape[1] + 1))
    return estimates(task.scaling, solution)


def without_padding(found: Estimates, task: Task) -> Estimates:
    """One fit's estimates or a batch, cut back to the columns of the task before its padding."""
    columns, population = task.shape[1], found.population
    if found.coef.shape[-1] == columns:
        return found
    if population is not None:
        population = jax.device_get(population).resized(columns)
    return found._replace(coef=cut(found.coef, columns), population=population)


def at_each_penalty(task: Task) -> list[Task]:
    """A concrete task for each of `penalty_pairs`."""
    l1, l2 = (np.ravel(np.asarray(penalty)) for penalty in (task.l1, task.l2))
    return [task.with_spec(l1=np.asarray(one), l2=np.asarray(two)) for one in l1 for two in l2]


def stack_on_host(results: Iterable[T], shape: tuple[int, ...]) -> T:
    """Concrete results along new leading axes of this shape, without compiling anything."""

    def stack(*leaves: jax.Array) -> jax.Array:
        return jax.device_put(np.stack(leaves).reshape(shape + np.shape(leaves[0])))

    return jax.tree.map(stack, *results)


def runs_from_python(task: Task, *others: object) -> bool:
    """Whether a batch of fits should be a Python loop over the stages of a single fit.

    With errors, one program for the batch would take longer to compile than the loop to run.
    """
    return has_errors(task) and task.mesh is None and eager(task, others)
