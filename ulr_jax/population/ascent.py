"""Climbs a mixture's likelihood: by EM while it rises fast, and then by quasi-Newton steps.

Those are damped (Levenberg and Marquardt). The scores' outer product serves as their curvature, and
near the top it is refined by BFGS updates, which cost no products over the rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.population.mixture import Shape
from ulr_jax.population.objective import Evaluation, MixtureLoss, Part
from ulr_jax.tracing import inner, matmul, select

_FAST_RISE, _SLOW_PER_PARAMETER, _MOST_EM_STEPS = 3.0, 0.01, 60
_SOONEST_REFRESH, _LATEST_REFRESH = 3, 40
# What a climb leaves undone is credited to the next split, so it must be small beside its price.
_SLACK_PER_PARAMETER = 0.05
_SMALL_BESIDE_LEAD, _SMALL_BESIDE_LAG = 0.01, 0.05


class Summit(NamedTuple):
    """Where a climb ended. `remaining` is the rise that one more step promised."""

    params: Array
    at: Evaluation
    remaining: Array
    steps: Array

    @classmethod
    def before(cls, loss: MixtureLoss, start: Array, information: Array) -> "Summit":
        """At `start`, with nothing evaluated yet."""
        zeros, zero = jnp.zeros_like(start), jnp.zeros((), start.dtype)
        blank = Evaluation(zero, zeros, zero, information, zeros, Shape.zeros(loss.base), zeros)
        return cls(start, blank, zero + jnp.inf, jnp.int32(0))


class Route(NamedTuple):
    """How to climb.

    Attributes:
        part: The rows to climb on.
        informing: Those of them that give the information, whenever it is computed anew.
        informed: Whether the start's own information will do for the first steps.
        evaluated: Whether the start's whole evaluation holds for this part.
        far: Whether the start may be far from the top, so that EM should take the first steps.
        goal: The climb ends when a step promises less.
        rival: A likelihood to beat. Far above or below it, the climb ends sooner.
        max_steps: It also ends after this many.
    """

    part: Part
    informing: Part
    informed: Array
    evaluated: Array
    far: Array
    goal: Array
    rival: Array
    max_steps: Array


class _State(NamedTuple):
    summit: Summit
    step: Array
    damping: Array
    refresh: Array  # Whether the next point's information is wanted.
    em_steps: Array  # How many more EM may take; `summit.steps` does not count them.
    pace: Array  # The share of EM's step to take.
    started: Array


def _updated(curvature: Array, step: Array, change: Array) -> Array:
    """BFGS, with Powell's damping to stay positive definite where the likelihood is not concave."""
    image = matmul(curvature, step)
    bend, measured = inner(step, image), inner(step, change)
    mix = jnp.where(measured < 0.2 * bend, 0.8 * bend / (bend - measured), 1)
    # A wild trial says little of the curvature here.
    change = (mix * change + (1 - mix) * image) / jnp.maximum(measured / (30 * bend), 1)
    update = jnp.outer(change, change) / inner(step, change) - jnp.outer(image, image) / bend
    return curvature + jnp.where(jnp.isfinite(update).all(), update, 0)


def climb(loss: MixtureLoss, start: Summit, route: Route) -> Summit:
    """From a `start` that has taken no steps."""
    total = route.part.weights.sum()
    size = loss.free.sum().astype(total.dtype)
    slow = jnp.maximum(_FAST_RISE, _SLOW_PER_PARAMETER * size)

    def advance(state: _State) -> _State:
        (params, old, _, steps), step, by_em = state.summit, state.step, state.em_steps > 0
        informing = route.informing._replace(
            reach=jnp.where(state.refresh, route.informing.reach, 0)
        )
        known = route.evaluated & ~state.started
        part = route.part._replace(reach=jnp.where(known, 0, route.part.reach))
        new = loss.evaluate(params + step, part, informing, by_em)
        promised = -inner(old.gradient + matmul(old.information, step) / 2, step)
        # Float32 cannot resolve a small rise in a large sum, but the gradients can.
        noise = 16 * jnp.finfo(step.dtype).eps * (jnp.abs(old.value) + total)
        rise = old.value - new.value
        small = (promised < 4 * noise) & (jnp.abs(rise) < 8 * noise)
        rise = jnp.where(small, -inner(old.gradient + new.gradient, step) / 2, rise)
        accepted = jnp.where(state.started, (rise > 0) & jnp.isfinite(new.gradient).all(), ~known)
        params, at = select(accepted, (params + step, new), (params, old))

        def em() -> _State:
            pace = jnp.where(accepted, jnp.minimum(2 * state.pace, 1), state.pace / 4)
            over = state.started & jnp.where(accepted, rise < slow * state.pace, pace < 0.05)
            over |= state.em_steps == 1
            return _State(
                Summit(params, at, state.summit.remaining, steps),
                jnp.where(over, 0, pace * at.em_step),
                state.damping,
                over,
                jnp.where(over, 0, state.em_steps - 1),
                pace,
                ~over,
            )

        def newton() -> _State:
            curvature = jnp.where(state.refresh & accepted, new.information, old.information)
            curvature = _updated(curvature, step, new.gradient - old.gradient)
            ratio = rise / promised
            factor = jnp.where(ratio > 0.6, 0.25, jnp.where(ratio > 0.25, 0.8, 2.0))
            factor = jnp.where(state.started, jnp.where(accepted, factor, 3.0), 1.0)
            damping = jnp.clip(state.damping * factor.astype(step.dtype), 1e-6, 1e6)
            unit = lax.rsqrt(jnp.diagonal(curvature) + 1)
            scaled = linalg.add_diagonal(curvature * jnp.outer(unit, unit), 0 * unit + damping)
            ahead = -unit * linalg.solve(scaled, unit * at.gradient)
            solved = jnp.isfinite(ahead).all()
            # Heavy damping shortens a step without bringing the top any nearer.
            remaining = jnp.where(solved, -inner(at.gradient, ahead) * (0.5 + damping), jnp.inf)
            fast = state.started & (rise > _FAST_RISE) & (steps % _SOONEST_REFRESH == 1)
            refresh = jnp.where(accepted, fast, state.refresh)
            refresh |= ~solved | (steps % _LATEST_REFRESH == _LATEST_REFRESH - 1)
            return state._replace(
                summit=Summit(params, at._replace(information=curvature), remaining, steps + 1),
                step=jnp.where(solved, ahead, 0),
                damping=damping,
                refresh=refresh,
                started=jnp.bool_(True),
            )

        return lax.cond(by_em, em, newton)

    def unfinished(state: _State) -> Array:
        summit = state.summit
        lead = summit.at.likelihood - route.rival
        slack = jnp.minimum(_SMALL_BESIDE_LEAD * lead, _SLACK_PER_PARAMETER * size)
        slack = jnp.maximum(slack, jnp.where(summit.steps > 4, -_SMALL_BESIDE_LAG * lead, 0))
        enough = jnp.where(jnp.isfinite(lead), jnp.maximum(route.goal, slack), route.goal)
        return (
            (summit.remaining > jnp.where(summit.steps > 0, enough, 0))
            & (summit.steps < route.max_steps)
            & (state.damping < 1e6)
        )

    damping, no = jnp.where(route.informed, 1e-3, 0.01).astype(total.dtype), jnp.bool_(False)
    em_steps = jnp.where(route.far, _MOST_EM_STEPS, 0).astype(jnp.int32)
    refresh = ~route.informed & ~route.far
    state = _State(start, 0 * start.params, damping, refresh, em_steps, jnp.ones_like(total), no)
    return lax.while_loop(unfinished, advance, state).summit
