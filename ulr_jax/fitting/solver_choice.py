"""Which solver `auto` picks, and how a solver's name becomes a run."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting.spec import Tactics
from ulr_jax.solvers import interior_point, lbfgs, row_space
from ulr_jax.solvers.descent import Stepper, descend
from ulr_jax.solvers.early_stopping import EarlyStopping, stop_early
from ulr_jax.solvers.newton import Newton
from ulr_jax.solvers.newton_cg import NewtonCG
from ulr_jax.solvers.problem import Limits, Problem, Solution, Start
from ulr_jax.solvers.projected_cg import ProjectedCG
from ulr_jax.solvers.proximal_newton import ProximalNewton
from ulr_jax.tracing import AnyArray, on_cpu

MAX_DIRECT_PARAMETERS = 16_384
MAX_FIRTH_PARAMETERS = 2_000
_WIDE = 2  # Features for each row.
_NEED_LOGITS = ("nonlinear-cg", "row-space")
_STEPPERS = ("newton", "newton-cg", "nonlinear-cg", "proximal-newton")
WARM = (*_STEPPERS, "row-space")
"""The solvers that can start from a neighbouring solution."""


class Traits(NamedTuple):
    """What the choice of a solver rests on. `linear` says that the loss is a `LinearDatafit`."""

    rows: int
    columns: int
    parameters: int
    has_l1: bool
    has_l2: bool
    sparse: bool
    linear: bool
    needs_hessian: bool = False


def choose_solver(solver: str, traits: Traits) -> tuple[str, bool]:
    """The solver's name, and whether it solves its Newton systems directly."""
    size = traits.parameters
    direct = size <= 256 or size <= min(traits.rows // 8, 1024 if on_cpu() else 4096)
    direct = size <= 32 if traits.sparse else direct
    if traits.needs_hessian:
        if solver not in ("auto", "newton", "proximal-newton") or size > MAX_FIRTH_PARAMETERS:
            raise ValueError(
                f"firth=True takes at most {MAX_FIRTH_PARAMETERS:,} parameters (got {size:,}), and"
                " the solver 'newton' or 'proximal-newton'"
            )
        direct = True
    if solver == "auto":
        solver = _fastest(traits, direct)
    if solver in _NEED_LOGITS and not traits.linear:
        raise ValueError(
            f"solver={solver!r} needs exact labels, exact features or point estimates, and analytic"
            " curvature"
        )
    if solver == "row-space" and not traits.has_l2:
        raise ValueError("solver='row-space' needs l2 > 0")
    if solver == "newton" and size > MAX_DIRECT_PARAMETERS:
        raise ValueError(
            f"solver='newton' takes at most {MAX_DIRECT_PARAMETERS:,} parameters, got {size:,}:"
            " use 'newton-cg'"
        )
    either_way = solver in ("proximal-newton", "interior-point")
    return solver, direct if either_way else solver == "newton"


def _fastest(traits: Traits, direct: bool) -> str:
    if direct or not (traits.linear and (traits.has_l1 or traits.has_l2)):
        return "proximal-newton" if traits.has_l1 else "newton" if direct else "newton-cg"
    wide = not traits.has_l1 and traits.columns >= _WIDE * traits.rows
    return "row-space" if wide else "nonlinear-cg"


def for_any_loss(tactics: Tactics) -> str:
    """The tactics' solver, or its nearest kin that does not work through the rows' logits."""
    if tactics.solver not in _NEED_LOGITS:
        return tactics.solver
    return "proximal-newton" if tactics.has_l1 else "newton-cg"


def stepper_for(
    tactics: Tactics, rows: int, columns: int, parameters: int, ridge_path: bool
) -> Stepper:
    if tactics.solver in _NEED_LOGITS:
        return ProjectedCG(nonlinear=True)
    if not tactics.direct:
        return ProjectedCG() if tactics.has_l1 else NewtonCG(wide=columns >= _WIDE * rows)
    # A Hessian costs about this many gradients.
    patience = min(6 + parameters // 8, 16)
    return ProximalNewton(patience) if tactics.has_l1 or ridge_path else Newton(patience)


def run_solver(
    tactics: Tactics,
    stepper: Stepper,
    early_stopping: EarlyStopping | None,
    flags: dict[str, bool],
    problem: Problem,
    initial: Array,
    limits: Limits,
    start: Start | None,
    valid: AnyArray,
) -> Solution:
    """Runs the tactics' solver. `flags` are those of `descend`."""
    if early_stopping is not None:
        return stop_early(problem, initial, lax.stop_gradient(early_stopping), valid)
    if tactics.solver in _STEPPERS:
        return descend(problem, stepper, initial, limits, start, valid=valid, **flags)

    # The others hand their result to Newton's loop, so all share one tolerance and one verdict.
    share = Limits(limits.tol, jnp.where(valid, jnp.floor(0.8 * limits.max_steps), 0))
    memory = None
    if tactics.solver == "row-space":
        params, steps, memory = row_space.approach(problem, initial, share, start)
    elif tactics.solver == "lbfgs":
        params, steps = lbfgs.approach(problem, initial, share)
    else:
        params, steps = interior_point.approach(problem, initial, share, tactics.direct)
    rest = Limits(limits.tol, limits.max_steps - steps.astype(initial.dtype))
    solution = descend(problem, stepper, params, rest, valid=valid)
    if tactics.solver == "interior-point":
        solution = solution._replace(duality_gap=interior_point.gap_at(problem, solution.params))
    return solution._replace(steps=solution.steps + steps, memory=memory)
