"""Which solver `auto` picks, and how a solver's name becomes a run."""

from jax import Array

from ulr_jax.model.options import L1_SOLVERS, Structure
from ulr_jax.solvers.descent import Stepper, descend
from ulr_jax.solvers.newton import Newton
from ulr_jax.solvers.newton_cg import NewtonCG
from ulr_jax.solvers.problem import Limits, Problem, Solution, Start
from ulr_jax.solvers.proximal_newton import ProximalNewton, ProximalNewtonCG
from ulr_jax.tracing import AnyArray, on_cpu

MAX_DIRECT_PARAMETERS = 16_384


def choose_solver(
    solver: str, has_l1: bool, rows: int, parameters: int, sparse: bool
) -> tuple[str, bool]:
    """The solver's name, and whether it solves its Newton systems directly."""
    if sparse:
        direct = parameters <= 64
    else:
        direct = parameters <= 256 or parameters <= min(rows // 8, 1024 if on_cpu() else 4096)
    if solver == "auto":
        solver = "proximal-newton" if has_l1 else "newton" if direct else "newton-cg"
    if solver == "newton" and parameters > MAX_DIRECT_PARAMETERS:
        raise ValueError(
            f"solver='newton' takes at most {MAX_DIRECT_PARAMETERS:,} parameters, got"
            f" {parameters:,}: use 'newton-cg'"
        )
    return solver, solver == "newton" or (direct and solver in L1_SOLVERS)


def stepper_for(
    structure: Structure, rows: int, columns: int, parameters: int, ridge_path: bool
) -> Stepper:
    if structure.direct:
        # A Hessian costs about this many gradients.
        patience = min(6 + parameters // 8, 16)
        return ProximalNewton(patience) if structure.has_l1 or ridge_path else Newton(patience)
    wide = 2 * columns > rows
    return ProximalNewtonCG(wide) if structure.has_l1 else NewtonCG(wide)


def run_solver(
    structure: Structure,
    stepper: Stepper,
    problem: Problem,
    initial: Array,
    limits: Limits,
    start: Start | None,
    valid: AnyArray,
    **flags: bool,
) -> Solution:
    return descend(problem, stepper, initial, limits, start, valid=valid, **flags)
