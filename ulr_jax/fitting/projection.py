"""Terms that jump with an uncertain feature, such as its quartiles.

Bins summarise a curve; the risk is not really flat within them. A likelihood that takes them at
their word undoes the errors' blur with coefficients that zigzag. So a larger model is fitted first,
with smooth trends beside the jumps. The estimate is then the fit that the true features would give
under that model, as in Blas Achic, Wang, Su, Kipnis, Dodd and Carroll, "Categorizing a continuous
predictor subject to measurement error" (2018). With the jumps kept in the larger model, it is also
right where they are real.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ulr_jax.fitting.features import make_datafit
from ulr_jax.fitting.task import Task
from ulr_jax.fitting.training import TrainingSet, spread
from ulr_jax.likelihood.latent_terms import LatentTerms, Projection
from ulr_jax.solvers.problem import Solution
from ulr_jax.status import Status
from ulr_jax.terms import design
from ulr_jax.tracing import AnyArray

# The precision of a prior on standardised trends, which may repeat terms that the model has.
_RIDGE = 0.1


def solve(
    task: Task,
    training: TrainingSet,
    l1: AnyArray,
    l2: AnyArray,
    optimum: Callable[[Task, TrainingSet, AnyArray, AnyArray], Solution],
) -> Solution:
    """For one model. `optimum` solves a problem at (l1, l2)."""
    rows, count = training.datafit, task.shape[1]
    wider = design.with_trends(task.features.posterior)
    larger = make_datafit(task.spec, wider, rows.targets, rows.weights, rows.offset)
    assert isinstance(larger, LatentTerms)

    # A penalty must shrink only once; but it may be all that keeps the larger model finite.
    is_trend, shape = jnp.arange(wider.mean.shape[1]) >= count, (wider.mean.shape[1],)
    factor: Array = jnp.broadcast_to(is_trend | (l1 > 0) | (l2 > 0), shape).astype(wider.mean.dtype)
    own = dataclasses.replace(task, scaling=wider.integral.scaling, early_stopping=None)
    own = own.with_spec(standardize=jnp.asarray(True), penalty_factor=factor)
    moments = spread(larger.moments(rows.weights))
    first = optimum(
        own, TrainingSet(larger, training.total, *moments), 0.0, _RIDGE / training.total
    )

    loss = Projection(rows.features, rows.targets, rows.weights, rows.offset, larger, first.params)
    second = optimum(task.with_spec(label_accuracy=None), training._replace(datafit=loss), l1, l2)
    status = jnp.where(first.status == int(Status.CONVERGED), second.status, first.status)
    return second._replace(status=status, steps=first.steps + second.steps, value=first.value)
