"""What an algorithm must supply to run in `descend`."""

from typing import Any, Protocol

from jax import Array

from ulr_jax.solvers.problem import Problem


class Stepper(Protocol):
    """Proposes steps. `memory` is the curvature that it keeps between them, or None."""

    @property
    def patience(self) -> int:
        """How many slow steps cost as much as one `refresh`."""
        ...

    def blank(self, params: Array) -> Any:
        """Memory of the right shape."""
        ...

    def refresh(self, problem: Problem, params: Array) -> tuple[Any, Array]:
        """The exact curvature at `params`, and whether it has full rank."""
        ...

    def update(self, problem: Problem, memory: Any, step: Array, gradient_change: Array) -> Any:
        """The memory after a quasi-Newton update by a step; unchanged if the step is zero."""
        ...

    def propose(
        self, problem: Problem, memory: Any, params: Array, gradient: Array, goal: Array
    ) -> Array:
        """The step to the quadratic model's minimum.

        It may be zero if its Newton decrement would be under `goal`.
        """
        ...
