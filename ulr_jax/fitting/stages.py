"""One fit, as a chain of stages: pad, population, posterior, solve."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax.fitting import correction, engine
from ulr_jax.fitting.expansion import Unexpanded
from ulr_jax.fitting.features import correct, has_errors
from ulr_jax.fitting.imputations import for_each_imputation, imputations_of, pooled
from ulr_jax.fitting.model import Estimates, Model, estimates, params_in
from ulr_jax.fitting.padding import cut, lengthen, pad_task
from ulr_jax.fitting.starts import pilot, pilot_rows, shares_starts
from ulr_jax.fitting.task import Prepared, Task
from ulr_jax.fitting.training import training_set
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.programs import eager, stage
from ulr_jax.solvers.problem import Start
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, as_array


class _Guess(NamedTuple):
    """What a warm start takes from a model."""

    coef: AnyArray
    centred_intercept: AnyArray
    scaling: Scaling
    status: AnyArray


def fit_task(task: Task, start: Model | None = None) -> Estimates:
    """The estimates from one fit to all of a task's rows, which may `start` from a model."""
    if imputations_of(task):
        task = with_knots(task)
        return pooled(for_each_imputation(task, fit_task))._replace(terms=task.spec.terms)
    padded, population = correct(pad_task(task) if start is None or eager(start) else task)
    # The row-space solver starts from weights on the rows, which a model does not hold.
    if start is None or not shares_starts(task) or task.tactics.solver == "row-space":
        found = solve_task(padded)
    else:
        width, status = padded.shape[1], np.int32(0) + start.status
        coef = lengthen(as_array(start.coef, "start's coef"), width, fill=0)
        scaling = Scaling(*(lengthen(part, width) for part in start.scaling))
        found = solve_task(padded, _Guess(coef, start.centred_intercept, scaling, status))
    return without_padding(found._replace(population=population, terms=padded.spec.terms), task)


def with_knots(task: Task) -> Task:
    """With those of all its rows, for fits whose coefficients must share their meaning."""
    if task.spec.terms is None or not task.spec.terms.unlearned:
        return task
    whole = dataclasses.replace(task, features=dataclasses.replace(task.features, imputations=0))
    return task.with_spec(terms=correct(pad_task(whole))[0].spec.terms)


def without_knots(prepared: Prepared) -> Task:
    """The task for fits that each learn their own, such as folds."""
    task, X, terms = prepared.task, prepared.arguments["X"], prepared.arguments["terms"]
    if terms is None or not terms.unlearned or has_errors(task):
        return task
    values = X if task.spec.method is None else correction.reduce(X, task.spec.method)[0]
    return dataclasses.replace(task, features=Unexpanded(values, terms))


def _start_from(guess: _Guess, task: Task) -> Start:
    status = guess.status
    guess = jax.tree.map(lambda leaf: jnp.asarray(leaf, task.targets.dtype), guess)
    params = params_in(task.scaling, guess.coef, guess.centred_intercept, guess.scaling)
    usable = jnp.isfinite(params).all() & jnp.all(status != int(Status.SEPARATED))
    usable = jnp.broadcast_to(usable, params.shape[:1] if task.spec.likelihood.separate else ())
    # Like one that saw held-out rows, it must not decide among optima that tie.
    return lax.stop_gradient(Start(params, None, usable, jnp.zeros_like(usable), True))


@stage
def solve_task(task: Task, guess: _Guess | None = None) -> Estimates:
    """The last stage, for a task that has been through `correct`."""
    chex.assert_shape([task.l1, task.l2], ())
    start = None if guess is None else _start_from(guess, task)
    if start is None and pilot_rows(task) is not None and shares_starts(task):
        start = pilot(task, task.l1, task.l2)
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


def stack_on_host[T](results: Iterable[T], shape: tuple[int, ...]) -> T:
    """Concrete results along new leading axes of this shape, without compiling anything."""

    def stack(*leaves: jax.Array) -> jax.Array:
        return jax.device_put(np.stack(leaves).reshape(shape + np.shape(leaves[0])))

    return jax.tree.map(stack, *results)


def runs_from_python(task: Task, *others: object) -> bool:
    """Whether a batch of fits should be a Python loop over the stages of a single fit.

    With errors, one program for the batch would take longer to compile than the loop to run.
    """
    return has_errors(task) and task.mesh is None and eager(task, others)
