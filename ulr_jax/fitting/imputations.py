"""Fits to imputations that used the label: one fit to each, and the mean of their estimates.

Such draws already hold what the label says of the features. Averaging the likelihood over them
would count it twice, so each completed data set is fitted as it stands (Rubin, 1987).
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax.fitting.correction import Readings
from ulr_jax.fitting.model import Estimates
from ulr_jax.fitting.task import Task
from ulr_jax.programs import eager
from ulr_jax.tracing import AnyArray


def imputations_of(task: Task) -> int:
    """How many imputations that used the label the task has; 0 for any other features."""
    return task.features.imputations if isinstance(task.features, Readings) else 0


def completed(task: Task, index: AnyArray) -> Task:
    """The task of one imputation. All share a scaling."""
    if task.spec.terms is not None:
        task = task.with_spec(terms=dataclasses.replace(task.spec.terms, drawn=()))
    return dataclasses.replace(task, features=task.features.completed(index))


def for_each_imputation[T](task: Task, function: Callable[[Task], T], *others: object) -> T:
    """`function` of each completed task, along a new first axis. It may close over `others`."""
    count = imputations_of(task)
    if not eager(task, others):
        return lax.map(lambda index: function(completed(task, index)), jnp.arange(count))
    results = [function(completed(task, index)) for index in range(count)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def pooled(each: Estimates) -> Estimates:
    """The mean estimates, with the worst status. The first population serves for prediction."""
    return jax.tree.map(lambda leaf: leaf[0], each)._replace(
        coef=jnp.asarray(each.coef.mean(axis=0)),
        intercept=jnp.asarray(each.intercept.mean(axis=0)),
        centred_intercept=jnp.asarray(each.centred_intercept.mean(axis=0)),
        status=each.status.max(axis=0),
        steps=each.steps.max(axis=0),
        objective=None,
        duality_gap=None,
    )
