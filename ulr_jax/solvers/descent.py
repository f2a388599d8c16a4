"""The loop that all Newton-type solvers share.

Each round computes the exact curvature if it is due, takes steps for as long as they make good
progress, and then asks for a verdict. A `Stepper` proposes the steps, `line_search` accepts or
shortens them, and `verdict` says how the fit ends.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers import verdict
from ulr_jax.solvers.batching import any_in_batch, only_if
from ulr_jax.solvers.line_search import Line, Trial, shorten, try_step
from ulr_jax.solvers.problem import RUNNING, Limits, Problem, Solution, Start
from ulr_jax.solvers.stepper import Stepper
from ulr_jax.solvers.stragglers import least_batch, while_each
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, on_cpu, pytree, select, static

_GOOD_CONTRACTION = 0.15
"""A step is slow unless it shrinks the decrement by this factor."""


class _State(NamedTuple):
    line: Line
    memory: Any
    exact: Array  # `memory` is the exact curvature at the line's point.
    full_rank: Array  # The last exact curvature determined every free parameter.
    slow_steps: Array  # In this round. Between rounds, more than none asks for a refresh.
    small: Array  # The decrement is within the tolerance.
    steep: Array  # The gradient is not.
    must_step: Array  # The verdict did not trust a small decrement.
    warm: Array  # The fit began at another's solution.
    steps: Array
    status: Array


@pytree
class _Setting:
    problem: Problem
    limits: Limits
    may_diverge: AnyArray
    stepper: Stepper = static()
    in_batch: bool = static()

    @property
    def patience(self) -> int:
        # A batch shares the products behind its gradients, but not those behind its Hessians.
        return self.stepper.patience * (2 if self.in_batch else 1)

    def least_batch(self, work_per_row: int) -> int | None:
        """The smallest batch in which to gather the fits that need this work, if it ever pays."""
        rows = max(max(jnp.shape(leaf), default=1) for leaf in jax.tree.leaves(self.problem))
        return least_batch(rows * max(work_per_row, 1)) if self.in_batch else None

    def goal(self, value: Array) -> Array:
        """The decrement under which the objective counts as minimised."""
        return self.limits.tol**2 * self.problem.loss.magnitude(value)


def descend(
    problem: Problem,
    stepper: Stepper,
    initial: Array,
    limits: Limits,
    start: Start | None = None,
    *,
    valid: AnyArray = True,
    exact_memory: bool = False,
    in_batch: bool = False,
    rough: bool = False,
) -> Solution:
    """Minimises `problem` from `start`, or from `initial` if that start does not lead to success.

    Args:
        problem: What to minimise.
        stepper: The algorithm.
        initial: A starting point that owes nothing to other problems.
        limits: When to stop.
        start: A similar problem's solution, to save time.
        valid: False ends at once with `INVALID_INPUT`.
        exact_memory: Whether to end with exact curvature, for other problems to start from.
        in_batch: Suits one of many vmapped fits, whose optimum matters but not its value.
        rough: The result is only a start for other fits, so the test for separation is not
            compiled, and `CONVERGED` means no more than a small decrement.
    """
    no, zero, zeros = jnp.asarray(False), jnp.zeros((), initial.dtype), jnp.zeros_like(initial)
    memory = stepper.blank(initial)
    keeps_memory = memory is not None
    params, warm, stale, needs_rank = initial, no, ~no, no
    may_diverge = no if rough else problem.may_diverge
    if start is not None:
        warm = jnp.asarray(start.usable) & valid
        if start.saw_held_out:
            # Along a flat direction, the fit would keep what the held-out rows taught its start.
            weak = problem.l2 < 0.01 * jnp.finfo(initial.dtype).eps ** 0.5
            needs_rank = jnp.any((problem.free & weak)[..., :-1])
            warm &= keeps_memory | ~needs_rank
        params = jnp.where(warm, jnp.where(problem.free, start.params, 0), initial)
        may_diverge &= ~(warm & start.bounded)
        if start.memory is not None:
            memory, stale = start.memory, ~warm
    setting = _Setting(problem, limits, may_diverge, stepper, in_batch)

    def one_round(state: _State) -> _State:
        if keeps_memory:
            state = _refresh_if_due(setting, state)
        state = _take_steps(setting, state._replace(slow_steps=jnp.int32(0)))
        state = _judge(
            setting, state, may_diverge | (needs_rank & state.warm) | exact_memory, rough
        )
        return state if start is None else _restart_if_failed(state, initial, needs_rank)

    state = _State(
        line=Line(params, zero + jnp.nan, zeros, zeros, zero, zero),
        memory=memory,
        exact=jnp.asarray(not keeps_memory),
        full_rank=no,
        slow_steps=stale.astype(jnp.int32),
        small=no,
        steep=no,
        must_step=no,
        warm=warm,
        steps=jnp.int32(0),
        status=jnp.where(valid, RUNNING, int(Status.INVALID_INPUT)).astype(jnp.int32),
    )
    # A round changes nothing of a finished fit's result, so a batch need not mask it.
    state = lax.while_loop(lambda state: any_in_batch(state.status == RUNNING), one_round, state)
    # The last step is too small to need checking, and it costs nothing more.
    line, converged = state.line, state.status == int(Status.CONVERGED)
    params = jnp.where(converged, line.params + line.direction, line.params)
    return Solution(params, line.value, state.status, state.steps, state.memory, state.full_rank)


def _refresh_if_due(setting: _Setting, state: _State) -> _State:
    """Computes the exact curvature if it is due, and asks for a new direction either way."""

    def refresh(setting: _Setting, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        # The barrier keeps the compiler from hoisting the work out of its loop.
        _, params, *_ = lax.optimization_barrier(carry)
        return jnp.asarray(False), params, *setting.stepper.refresh(setting.problem, params)

    params, kept = state.line.params, (state.memory, state.full_rank)
    due = (state.status == RUNNING) & (state.slow_steps > 0)
    if least := setting.least_batch(params.size**2 // 5):
        carry = (due, params, *kept)
        kept = while_each(lambda _, carry: carry[0], refresh, setting, carry, least, False)[2:]
    else:
        kept = only_if(due, lambda: setting.stepper.refresh(setting.problem, params), kept)
    line = state.line._replace(length=jnp.zeros_like(state.line.length))
    return state._replace(line=line, memory=kept[0], full_rank=kept[1], exact=state.exact | due)


def _take_steps(setting: _Setting, state: _State) -> _State:
    if least := setting.least_batch(state.line.params.size):
        return while_each(_stepping, _step, setting, state, least, True)
    return lax.while_loop(partial(_stepping, setting), partial(_step, setting), state)


def _stepping(setting: _Setting, state: _State) -> Array:
    # A line search along an exact direction runs to its end: a refresh would only repeat it.
    searching = state.exact & (state.line.length != 1)
    patient = (state.slow_steps < setting.patience) | searching
    going = (~state.small | state.must_step) & patient & ~setting.limits.reached(state.steps)
    return (state.status == RUNNING) & ((state.line.length == 0) | going)


@jax.named_scope("solver_step")
def _step(setting: _Setting, state: _State) -> _State:
    """Evaluates one trial point; then either moves there and plans on, or shortens the step."""
    problem, line, active = setting.problem, state.line, _stepping(setting, state)
    in_place, needs_value = line.length == 0, None
    # Skipping the value takes a branch, which costs an accelerator more than the value does.
    if setting.in_batch and state.memory is not None and on_cpu():
        needs_value = active & (in_place | state.exact | ~(line.decrement < 0.01 * line.value))
    trial = try_step(problem, line, needs_value)
    moved = trial.accepted & ~in_place
    step, change = (jnp.where(moved, x, 0) for x in (trial.step, trial.gradient - line.gradient))
    memory = setting.stepper.update(problem, state.memory, step, change)
    state = state._replace(memory=None, steps=state.steps + jnp.where(in_place, 0, 1))
    accepted = _plan_next(setting, state, trial, memory, active)
    state = select(trial.accepted, accepted, _backtrack(setting, state, trial))
    return state._replace(memory=memory)


def _plan_next(setting: _Setting, state: _State, to: Trial, memory: Any, active: Array) -> _State:
    """The state at an accepted point, with the next direction from there."""
    problem, moved = setting.problem, state.line.length != 0
    magnitude, goal = problem.loss.magnitude(to.value), setting.goal(to.value)
    needed = jnp.where(to.accepted & active, goal, jnp.inf)
    direction = setting.stepper.propose(problem, memory, to.params, to.gradient, needed)
    decrement = -problem.slope(to.params, to.gradient, direction)
    steep = verdict.steep(problem, to.params, to.gradient, goal)
    exact = state.exact & (~moved | (memory is None))
    # The verdict may excuse a steep gradient, but only beside a convincing decrement.
    convincing = decrement <= 1e-3 * goal if memory is None else exact & state.full_rank

    slow = ~(decrement < _GOOD_CONTRACTION * state.line.decrement) | ((decrement <= goal) & steep)
    # A slow crawl at a tiny decrement is how separation looks: have it judged at once.
    urgent = (slow & setting.may_diverge & (decrement < 1e-3 * magnitude)) | ~(decrement >= -goal)
    lost = jnp.where(urgent, setting.patience, slow.astype(jnp.int32))
    return state._replace(
        line=Line(to.params, to.value, to.gradient, direction, decrement, jnp.ones_like(decrement)),
        exact=exact,
        slow_steps=state.slow_steps + jnp.where(moved, lost, 0),
        small=(jnp.abs(decrement) <= goal) & (~steep | convincing),
        steep=steep,
        must_step=state.must_step & ~moved,
    )


def _backtrack(setting: _Setting, state: _State, rejected: Trial) -> _State:
    """The state after a rejected point. Three rejections end a round of inexact curvature."""
    line, exhausted = shorten(state.line, rejected)
    ending = jnp.where(state.small & ~state.steep, int(Status.CONVERGED), int(Status.STALLED))
    status = jnp.where(state.exact & exhausted, ending, RUNNING)
    status = jnp.where(state.line.length == 0, int(Status.INVALID_INPUT), status).astype(jnp.int32)
    slow_steps = state.slow_steps + (setting.patience + 2) // 3
    return state._replace(line=line, slow_steps=slow_steps, status=status)


def _judge(setting: _Setting, state: _State, needs_exact: AnyArray, rough: bool) -> _State:
    """Gives the status after a round of steps, or prepares another round."""
    running, no = state.status == RUNNING, jnp.asarray(False)
    evidence = verdict.Evidence(no, no)
    if not rough:
        may_diverge, doubtful = running & setting.may_diverge, running & state.small & state.steep
        goal = setting.goal(state.line.value) if state.memory is None else None
        evidence = verdict.examine(setting.problem, state.line, may_diverge, doubtful, goal)
    out_of_steps = setting.limits.reached(state.steps)
    status = verdict.status_of(evidence, state.small, state.exact | ~needs_exact, out_of_steps)
    return state._replace(
        status=jnp.where(running, status, state.status),
        must_step=state.small & state.exact,
        slow_steps=jnp.int32(1),
    )


def _restart_if_failed(state: _State, initial: Array, needs_rank: Array) -> _State:
    """Only a fit from `initial` may fail, so that a start never changes a result."""
    succeeded = (state.status == int(Status.CONVERGED)) & (state.full_rank | ~needs_rank)
    cold = state._replace(
        line=state.line._replace(params=initial, length=jnp.zeros_like(state.line.length)),
        warm=jnp.asarray(False),
        steps=jnp.int32(0),
        status=jnp.int32(RUNNING),
    )
    return select(state.warm & (state.status != RUNNING) & ~succeeded, cold, state)
