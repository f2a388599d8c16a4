"""The loop that all Newton-type solvers share: line search, stopping and the verdict.

An outer round computes exact curvature if it is due, takes steps for as long as they make good
progress, and then judges the result. A solver supplies the steps, as a `Stepper`.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.problem import RUNNING, Limits, Problem, Solution, Start
from ulr_jax.solvers.stragglers import while_each
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, pytree, select, static, when

_SUFFICIENT_DECREASE = 1e-4
_GOOD_CONTRACTION = 0.15
_SHORTEST_STEP = 1e-20
# A step of Newton's method moves some margin by one or more if the data are separated.
_SETTLED_MOTION = 0.1


class Stepper(Protocol):
    """Proposes steps. `memory` is curvature kept between them, or None."""

    @property
    def patience(self) -> int:
        """How many slow steps are worth one `refresh`."""
        ...

    def blank(self, params: Array) -> Any:
        """Memory of the right shape."""
        ...

    def refresh(self, problem: Problem, params: Array) -> tuple[Any, Array]:
        """Exact memory at `params`, and whether it has full rank."""
        ...

    def update(self, problem: Problem, memory: Any, step: Array, gradient_change: Array) -> Any:
        """Memory that has learned from a step; unchanged if the step is zero."""
        ...

    def propose(
        self, problem: Problem, memory: Any, params: Array, gradient: Array, goal: Array
    ) -> Array:
        """The step to the model's minimum. Zero will do if its decrement is under `goal`."""
        ...


class _State(NamedTuple):
    params: Array
    value: Array
    gradient: Array
    direction: Array
    length: Array  # Zero asks for an evaluation at `params` itself.
    decrement: Array
    small: Array  # The decrement and the gradient are within the tolerance.
    debt: Array  # Slow steps since the last refresh.
    fresh: Array  # `memory` is exact at `params`.
    must_step: Array
    warm: Array
    full_rank: Array
    steps: Array
    status: Array
    memory: Any


@pytree
class _Setting:
    problem: Problem
    limits: Limits
    unbounded: AnyArray
    stepper: Stepper = static()
    in_batch: bool = static()

    @property
    def patience(self) -> int:
        # A batch shares the products behind its gradients, but not those behind its Hessians.
        return self.stepper.patience * (2 if self.in_batch else 1)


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
) -> Solution:
    """Minimises `problem` from `start`, or from `initial` if that start does not lead to success.

    Args:
        problem: What to minimise.
        stepper: The algorithm.
        initial: A starting point that owes nothing to other problems.
        limits: When to stop.
        start: A neighbour's solution, to save time.
        valid: False ends at once with `INVALID_INPUT`.
        exact_memory: Whether to end with exact curvature, for other problems to start from.
        in_batch: Suits one of many vmapped fits, whose optimum matters but not its value. Over
            short steps the value is estimated from gradients, which halves their cost.
    """
    memory = stepper.blank(initial)
    keeps_memory = memory is not None
    no, zero = jnp.asarray(False), jnp.zeros((), initial.dtype)
    params, warm, stale = initial, no, ~no
    # Along a flat direction a borrowed start would never be forgotten.
    needs_rank, unbounded = no, problem.may_diverge
    if start is not None:
        warm = jnp.asarray(start.usable)
        if start.borrowed:
            weak = problem.l2 < 0.01 * jnp.finfo(initial.dtype).eps ** 0.5
            needs_rank = jnp.any((problem.free & weak)[..., :-1])
            warm &= keeps_memory | ~needs_rank
        params = jnp.where(warm, jnp.where(problem.free, start.params, 0), initial)
        unbounded &= ~(warm & start.bounded)
        if start.memory is not None:
            memory, stale = start.memory, ~warm

    setting = _Setting(problem, limits, unbounded, stepper, in_batch)

    def loop(unfinished: Any, advance: Any, state: _State, together_first: bool = True) -> _State:
        if in_batch:
            return while_each(unfinished, advance, setting, state, together_first=together_first)
        return lax.while_loop(partial(unfinished, setting), partial(advance, setting), state)

    def one_round(state: _State) -> _State:
        if keeps_memory:
            state = loop(_stale, _refresh, state, together_first=False)._replace(length=zero)
        state = loop(_stepping, _step, state._replace(debt=jnp.int32(0)))
        needs_fresh = unbounded | (needs_rank & state.warm) | exact_memory
        state = _judge(problem, limits, unbounded, needs_fresh, state)
        if start is None:
            return state
        failed = (state.status != RUNNING) & (state.status != Status.CONVERGED)
        failed |= (state.status == Status.CONVERGED) & needs_rank & ~state.full_rank
        cold = state._replace(
            params=initial, length=zero, warm=no, steps=jnp.int32(0), status=jnp.int32(RUNNING)
        )
        return select(state.warm & failed, cold, state)

    state = _State(
        params=params,
        value=zero + jnp.nan,
        gradient=jnp.zeros_like(initial),
        direction=jnp.zeros_like(initial),
        length=zero,
        decrement=zero,
        small=no,
        debt=stale.astype(jnp.int32),
        fresh=jnp.asarray(not keeps_memory),
        must_step=no,
        warm=warm,
        full_rank=no,
        steps=jnp.int32(0),
        status=jnp.where(valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32),
        memory=memory,
    )
    state = lax.while_loop(lambda state: state.status == RUNNING, one_round, state)
    # The last step is too small to need checking, and it costs nothing more.
    converged = state.status == Status.CONVERGED
    params = jnp.where(converged, state.params + state.direction, state.params)
    return Solution(params, state.value, state.status, state.steps, state.memory, state.full_rank)


def _stale(setting: _Setting, state: _State) -> Array:
    return (state.status == RUNNING) & (state.debt > 0)


def _refresh(setting: _Setting, state: _State) -> _State:
    # The barrier keeps the compiler from hoisting the work out of its loop.
    state = lax.optimization_barrier(state)
    memory, full_rank = setting.stepper.refresh(setting.problem, state.params)
    fresh = jnp.asarray(True)
    return state._replace(memory=memory, full_rank=full_rank, fresh=fresh, debt=jnp.int32(0))


def _stepping(setting: _Setting, state: _State) -> Array:
    # A line search along an exact direction runs to its end: a refresh would only repeat it.
    searching = state.fresh & (state.length != 1)
    patient = (state.debt < setting.patience) | searching
    going = (~state.small | state.must_step) & patient & (state.steps < setting.limits.max_steps)
    return (state.status == RUNNING) & ((state.length == 0) | going)


def _step(setting: _Setting, state: _State) -> _State:
    """Evaluates one trial point; then either moves there and plans on, or shortens the step."""
    problem, stepper, active = setting.problem, setting.stepper, _stepping(setting, state)
    eps = jnp.finfo(state.params.dtype).eps
    first = state.length == 0
    trial = jnp.where(first, state.params, state.params + state.length * state.direction)
    value, gradient = problem.value_and_grad(trial)
    step = trial - state.params
    by_gradients = problem.slope(state.params, (state.gradient + gradient) / 2, step)
    if setting.in_batch and state.memory is not None:
        short = ~first & ~state.fresh & (state.decrement < 0.01 * state.value)
        _, value = when(
            active & ~short,
            lambda carry: (carry[0], problem.value_and_grad(carry[0])[0]),
            (trial, state.value + by_gradients),
        )
    magnitude = problem.loss.magnitude(value)

    # Near the optimum, values differ by less than their rounding, but gradients still tell.
    wanted = -_SUFFICIENT_DECREASE * state.length * state.decrement
    change = value - state.value
    lower = (change < wanted) | ((change <= 100 * eps * jnp.abs(value)) & (by_gradients < wanted))
    violation = jnp.square(problem.violation(trial, gradient))
    least_decrement = jnp.max(violation / (problem.curvature_bound + problem.l2))
    finite = jnp.isfinite(value) & jnp.isfinite(gradient.sum())
    accept = finite & (first | lower)

    moved = accept & ~first
    memory = stepper.update(
        problem,
        state.memory,
        jnp.where(moved, step, 0),
        jnp.where(moved, gradient - state.gradient, 0),
    )
    goal = setting.limits.tol**2 * magnitude
    needed = jnp.where(accept & active, goal, jnp.inf)
    direction = stepper.propose(problem, memory, trial, gradient, needed)
    decrement = -problem.slope(trial, gradient, direction)
    slow = moved & ~(decrement < _GOOD_CONTRACTION * state.decrement)
    slow |= moved & (decrement <= goal) & (least_decrement > goal)
    # A slow crawl at a tiny decrement is how separation looks: have it judged at once.
    urgent = (slow & setting.unbounded & (decrement < 1e-3 * magnitude)) | ~(decrement >= -goal)
    accepted = state._replace(
        params=trial,
        value=value,
        gradient=gradient,
        direction=direction,
        length=jnp.ones_like(state.length),
        decrement=decrement,
        small=(jnp.abs(decrement) <= goal) & (least_decrement <= goal),
        debt=state.debt + jnp.where(urgent & moved, setting.patience, slow),
        fresh=state.fresh & (first | (state.memory is None)),
        must_step=state.must_step & first,
        memory=None,
    )

    parabola = state.length * state.decrement / (2 * (change + state.length * state.decrement))
    length = state.length * jnp.where(parabola > 0.1, jnp.minimum(parabola, 0.5), 0.1)
    stuck = state.fresh & (~(length > _SHORTEST_STEP) | jnp.all(step == 0))
    stalled = jnp.where(state.small, Status.CONVERGED, Status.STALLED)
    rejected = state._replace(
        length=length,
        debt=state.debt + (setting.patience + 2) // 3,
        status=jnp.where(first, Status.INVALID_INPUT, jnp.where(stuck, stalled, RUNNING)).astype(
            jnp.int32
        ),
        memory=None,
    )
    return select(accept, accepted, rejected)._replace(steps=state.steps + ~first, memory=memory)


def _judge(
    problem: Problem, limits: Limits, unbounded: AnyArray, needs_fresh: AnyArray, state: _State
) -> _State:
    """Gives the status after a round of steps, or prepares another round."""

    def examine(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        params = carry[0]
        open_ended = problem.unpenalised
        probe = problem.loss.probe(
            jnp.where(open_ended, params, 0), jnp.where(open_ended, state.direction, 0)
        )
        if probe is None:
            return carry
        flat = state.decrement <= jnp.finfo(params.dtype).eps ** 0.7 * state.value
        moving = probe.motion > _SETTLED_MOTION
        runs_off = flat & moving & (probe.harm <= 1e-3 * probe.gain)
        # A column whose rows are all fitted beyond rounding has no gradient left to show it.
        moments = problem.loss.curvature_moments(params)
        spent = (open_ended & (params != 0))[..., :-1] & (moments.second < 1e-20 * moments.total)
        return params, (probe.misfit < 0) | runs_off | (flat & spent.any()), moving

    running = state.status == RUNNING
    no = jnp.asarray(False)
    _, separated, moving = when(running & unbounded, examine, (state.params, no, no))
    converged = state.small & ~moving & (state.fresh | ~needs_fresh)
    verdict = jnp.where(state.steps >= limits.max_steps, Status.MAX_STEPS, RUNNING)
    # Confirming a result with exact curvature takes no further step.
    verdict = jnp.where(state.small & ~state.fresh, RUNNING, verdict)
    verdict = jnp.where(converged, Status.CONVERGED, verdict)
    verdict = jnp.where(separated, Status.SEPARATED, verdict)
    return state._replace(
        status=jnp.where(running, verdict, state.status).astype(jnp.int32),
        must_step=state.small & state.fresh,
        debt=jnp.int32(1),
    )
