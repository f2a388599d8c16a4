"""Sandwich variances, from each row's influence: the derivative of a fit by that row's count.

All variances here are of the whitened parameters, whose directions are `root`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.devices import block_cells
from ulr_jax.fitting import Task, TrainingSet, has_errors, penalised_problem, solve
from ulr_jax.inference.units import PROBES, Units
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, map_in_blocks, matmul


class Indirect(NamedTuple):
    """How a fit's P equations move through its population.

    Attributes:
        rows: (P, m), by each row's count.
        variances: (P, ·), by one sd of each error variance that rests on few repeats, and then of
            the weight of each outside validation row.
        moves: (P, PROBES), with each of `Units.probes`.
    """

    rows: AnyArray
    variances: AnyArray
    moves: AnyArray

    @staticmethod
    def none(params: AnyArray, rows: int) -> "Indirect":
        return Indirect(*(np.zeros((params.size, n), params.dtype) for n in (rows, 0, PROBES)))


class Variance(NamedTuple):
    """The covariance of the whitened parameters, and its parts as predictions need them.

    Attributes:
        total: (P, P).
        own: The same, were the population known.
        shifts: (PROBES, P): how the parameters move with the population; or None.
        by_variance: (·, P): how they move with `Indirect.variances`; or None.
        by_row: (P, m): how they move with each row's count, through the population; or None.
    """

    total: Array
    own: Array
    shifts: Array | None = None
    by_variance: Array | None = None
    by_row: Array | None = None


def lasso(problem: Problem) -> Array:
    return jnp.zeros_like(problem.free) if problem.l1 is None else problem.l1 > 0


def varying(problem: Problem, params: Array) -> Array:
    """Which parameters the data move. Where softmax leaves a shift free, class 0 is held."""
    active = problem.free & ~(lasso(problem) & (params == 0))
    if params.ndim == 1:
        return active
    return active.at[0].set(active[0] & ~problem.unpenalised.all(axis=0))


def optimality(task: Task, training: TrainingSet, params: Array) -> Array:
    """What is zero at the optimum: the flat gradient by the parameters that vary."""
    problem = penalised_problem(task, training, task.l1, task.l2)[0]
    violation = problem.violation(params, problem.value_and_grad(params)[1])
    return jnp.where(varying(problem, params), violation, 0).ravel()


def equations_of(task: Task, training: TrainingSet, params: Array) -> tuple[Array, Array | None]:
    """One model's estimating equations; and if it is made of several fits, its objective."""
    if task.spec.likelihood.separate:
        task = task.with_spec(outcome="binary")
    if not task.spec.composite:
        # Firth's estimates take their errors from the likelihood's own information.
        return optimality(task.with_spec(firth=False), training, params), None
    # Through every fit behind it: the gradient of a unit quadratic around the solution.
    solution = solve(task, training, task.l1, task.l2)
    return -solution.params.ravel(), solution.value


def block_size(task: Task, params: Array) -> int:
    """How many directions to follow through the rows at once."""
    rows, columns = task.shape
    cells = rows * (params.size // (columns + 1))
    if task.spec.method == "simex":
        cells = 32 * max(cells, 2**15) * columns
    elif has_errors(task):
        cells *= 8 * columns
    return max(1, min(256, block_cells(cpu=2**24, share=1 / 16) // cells))


def sandwich(push: Callable[[Array], Array], root: Array, units: Units, block: int) -> Array:
    """For the equations' derivative by the counts. It holds `block` vectors over the rows."""
    pull = jax.linear_transpose(push, units.counts)
    images = map_in_blocks(lambda column: push(units.vary(pull(column)[0])), root.T, block)
    return matmul(images, root)


def variance_of(
    push: Callable[[Array], Array] | None,
    model_based: Array,
    indirect: Indirect | None,
    root: Array,
    units: Units,
    block: int,
) -> Variance:
    """Robust if there is a `push`, as in `sandwich`; otherwise from the `model_based` variance."""
    if indirect is None:
        own = model_based if push is None else sandwich(push, root, units, block)
        return Variance(own, own)

    def gram(influence: Array) -> Array:
        return matmul(jax.vmap(units.vary)(influence), influence.T)

    rows, by_variance, shifts = (-matmul(root.T, part) for part in indirect)
    if push is None:
        # Under the model, the coefficients' scores are uncorrelated with the population's estimate.
        own, total = model_based, model_based + gram(rows)
    else:
        pull = jax.linear_transpose(push, units.counts)
        direct = -map_in_blocks(lambda column: pull(column)[0], root.T, block)
        own, total = gram(direct), gram(direct + rows)
    total += matmul(by_variance, by_variance.T)
    return Variance(total, own, shifts.T, by_variance.T, rows)
