"""Climbs a mixture's likelihood by damped quasi-Newton steps (Levenberg and Marquardt).

The scores' outer product serves as the curvature while the likelihood still rises fast. Near the
top it is refined by BFGS updates, which cost no products over the rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.population.objective import Evaluation, MixtureLoss
from ulr_jax.tracing import inner, matmul, select

_FAST_RISE = 3.0
_SOONEST_REFRESH, _LATEST_REFRESH = 3, 40
_SMALL_BESIDE_LEAD = 0.01


class Summit(NamedTuple):
    """Where a climb ended. `remaining` is the rise that one more step promised."""

    params: Array
    at: Evaluation
    remaining: Array
    steps: Array

    @classmethod
    def before(cls, loss: MixtureLoss, start: Array, information: Array | None = None) -> "Summit":
        """At `start`, with nothing evaluated yet."""
        zeros, zero = jnp.zeros_like(start), jnp.zeros((), start.dtype)
        information = jnp.diag(zeros + 1) if information is None else information
        shape = jnp.zeros((len(loss.base.gates), 4, len(loss.setting.live)), start.dtype)
        blank = Evaluation(zero, zeros, zero, information, zeros, shape)
        return cls(start, blank, zero + jnp.inf, jnp.int32(0))


class _State(NamedTuple):
    summit: Summit
    step: Array
    damping: Array
    refresh: Array


def _updated(curvature: Array, step: Array, change: Array) -> Array:
    """BFGS, with Powell's damping to stay positive definite where the likelihood is not concave."""
    image = matmul(curvature, step)
    bend, measured = inner(step, image), inner(step, change)
    mix = jnp.where(measured < 0.2 * bend, 0.8 * bend / (bend - measured), 1)
    # A wild trial says little of the curvature here.
    change = (mix * change + (1 - mix) * image) / jnp.maximum(measured / (30 * bend), 1)
    update = jnp.outer(change, change) / inner(step, change) - jnp.outer(image, image) / bend
    return curvature + jnp.where(jnp.isfinite(update).all(), update, 0)


def climb(
    loss: MixtureLoss,
    start: Array,
    goal: Array,
    max_steps: Array,
    rival: Array,
    information: Array | None = None,
) -> Summit:
    """Until a step promises less than `goal`, or little beside the lead over a `rival` likelihood.

    Given an `information`, it computes none.
    """

    def advance(state: _State) -> _State:
        (params, old, _, steps), step = state.summit, state.step
        new = loss.evaluate(params + step, information is None and state.refresh)
        promised = -inner(old.gradient + matmul(old.information, step) / 2, step)
        # Float32 cannot resolve a small rise in a large sum, but the gradients can.
        noise = 16 * jnp.finfo(step.dtype).eps * (jnp.abs(old.value) + loss.weights.sum())
        rise = old.value - new.value
        small = (promised < 4 * noise) & (jnp.abs(rise) < 8 * noise)
        rise = jnp.where(small, -inner(old.gradient + new.gradient, step) / 2, rise)
        first = steps == 0
        accepted = first | ((rise > 0) & jnp.isfinite(new.gradient).all())

        params, at = select(accepted, (params + step, new), (params, old))
        curvature = old.information
        if information is None:
            curvature = jnp.where(state.refresh & accepted, new.information, curvature)
        at = at._replace(information=_updated(curvature, step, new.gradient - old.gradient))

        ratio = rise / promised
        factor = jnp.where(
            accepted, jnp.where(ratio > 0.6, 0.25, jnp.where(ratio > 0.25, 0.8, 2.0)), 3.0
        )
        damping = jnp.clip(
            state.damping * jnp.where(first, 1.0, factor).astype(step.dtype), 1e-6, 1e6
        )
        unit = lax.rsqrt(jnp.diagonal(at.information) + 1)
        scaled = at.information * jnp.outer(unit, unit) + damping * jnp.eye(
            len(unit), dtype=unit.dtype
        )
        step = -unit * linalg.solve(scaled, unit * at.gradient)
        solved = jnp.isfinite(step).all()
        # Heavy damping shortens a step without bringing the top any nearer.
        remaining = jnp.where(solved, -inner(at.gradient, step) * (0.5 + damping), jnp.inf)
        refresh = jnp.where(
            accepted, (rise > _FAST_RISE) & (steps % _SOONEST_REFRESH == 1), state.refresh
        )
        refresh |= ~solved | (steps % _LATEST_REFRESH == _LATEST_REFRESH - 1)
        return _State(
            Summit(params, at, remaining, steps + 1), jnp.where(solved, step, 0), damping, refresh
        )

    def unfinished(state: _State) -> Array:
        summit = state.summit
        enough = jnp.maximum(goal, _SMALL_BESIDE_LEAD * (summit.at.likelihood - rival))
        return (
            (summit.remaining > jnp.where(summit.steps > 0, enough, 0))
            & (summit.steps < max_steps)
            & (state.damping < 1e6)
        )

    summit, zeros = Summit.before(loss, start, information), jnp.zeros_like(start)
    damping = jnp.asarray(0.01 if information is None else 1e-4, start.dtype)
    return lax.while_loop(
        unfinished, advance, _State(summit, zeros, damping, jnp.bool_(True))
    ).summit
