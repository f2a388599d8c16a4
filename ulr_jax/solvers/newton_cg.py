"""LR-TRIRLS: each step of iteratively reweighted least squares solved roughly by CG."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from ulr_jax.solvers.linear import Operator, centring_preconditioner, conjugate_gradients
from ulr_jax.solvers.problem import Problem

_MAX_CG_STEPS = 250


@dataclasses.dataclass(frozen=True)
class MatrixFree:
    """The parts of a `Stepper` that keeps no curvature between steps."""

    wide: bool
    """Whether features outnumber rows, so that the ridge is most directions' only curvature."""
    patience: int = 4

    def blank(self, params: Array) -> None:
        return None

    def refresh(self, problem: Problem, params: Array) -> tuple[None, Array]:
        return None, jnp.asarray(False)

    def update(self, problem: Problem, memory: None, step: Array, gradient_change: Array) -> None:
        return None

    def system(self, problem: Problem, params: Array) -> tuple[Operator, Operator]:
        """The Hessian's product at `params`, and a preconditioner for it."""
        moments = problem.loss.curvature_moments(params)
        share = 0.02 if self.wide else 1.0
        precondition = centring_preconditioner(moments, problem.l2, problem.free, share)
        return problem.hessian_product(params), precondition


@dataclasses.dataclass(frozen=True)
class NewtonCG(MatrixFree):
    """A `Stepper` that needs only products with the features."""

    def propose(
        self, problem: Problem, memory: None, params: Array, gradient: Array, wanted: Array
    ) -> Array:
        product, precondition = self.system(problem, params)
        # Telling separation from convergence takes an accurate step.
        accuracy = jnp.where(problem.may_diverge, 1e-3, 0.3 if self.wide else 0.03)
        limit = jnp.where(wanted, _MAX_CG_STEPS, 0)
        return conjugate_gradients(product, -gradient, precondition, accuracy, limit)
