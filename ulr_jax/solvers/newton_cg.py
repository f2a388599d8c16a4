"""LR-TRIRLS: each step of iteratively reweighted least squares solved roughly by CG."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import Moments
from ulr_jax.solvers.linear import centring, conjugate_gradients
from ulr_jax.solvers.problem import Problem

MAX_CG_STEPS = 250
SEPARATING_ACCURACY = 1e-3
"""Telling separation from convergence takes an accurate step."""


def needs_no_step(problem: Problem, moments: Moments, gradient: Array, goal: Array) -> Array:
    """The ridge alone bounds a smooth problem's decrement, which often saves the last solve."""
    ridge_only = centring(moments, problem.l2, problem.free, 0.0)
    bound = jnp.sum(ridge_only.inverse_diagonal * jnp.square(ridge_only.centre(gradient)))
    return ((bound <= goal) & ~problem.may_diverge) | (goal == jnp.inf)


@dataclasses.dataclass(frozen=True)
class MatrixFree:
    """The parts of a `Stepper` that keeps no curvature between steps."""

    patience: int = 4

    def blank(self, params: Array) -> None:
        return None

    def refresh(self, problem: Problem, params: Array) -> tuple[None, Array]:
        return None, jnp.asarray(False)

    def update(self, problem: Problem, memory: None, step: Array, gradient_change: Array) -> None:
        return None


@dataclasses.dataclass(frozen=True)
class NewtonCG(MatrixFree):
    """A `Stepper` that needs only products with the features."""

    wide: bool = False
    """Whether features outnumber rows, so that the ridge is most directions' only curvature."""

    def propose(
        self, problem: Problem, memory: None, params: Array, gradient: Array, goal: Array
    ) -> Array:
        moments = problem.loss.curvature_moments(params)
        precondition = centring(
            moments, problem.l2, problem.free, 0.02 if self.wide else 1.0
        ).precondition
        accuracy = jnp.where(problem.may_diverge, SEPARATING_ACCURACY, 0.2 if self.wide else 0.05)
        product = problem.hessian_product(params)
        limit = jnp.where(needs_no_step(problem, moments, gradient, goal), 0, MAX_CG_STEPS)
        return conjugate_gradients(product, -gradient, precondition, accuracy, limit)
