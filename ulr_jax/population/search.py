"""Grows a mixture one component at a time, for as long as the data pay for it.

The component and column that look least normal are split. The split stays if it raises the log
likelihood by more than its effective number of parameters plus the log of the number of rows:
Akaike's price for the parameters, and a toll for having searched. Nothing is random.

Most steps need few rows. So each climb begins on an even part of them, which also gives the
curvature, and takes in the rest when that part can no longer show the way.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.population.ascent import Route, Summit, climb
from ulr_jax.population.objective import MixtureLoss, Part
from ulr_jax.population.population import Mixture
from ulr_jax.population.screening import standardised
from ulr_jax.population.study import varying_rows
from ulr_jax.solvers.implicit import attach_derivative
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, matmul, select

SEARCHED_ROWS = 2**15
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 2**12, 40
_TRIES = 2
_LEFT_PER_ROW = 0.05
_ROUGH, _ROUGH_STEPS, _FINAL_STEPS = 0.3, 36, 100
_APART, _SUSPECT = 0.1, 3.3  # A share of a component's rows; and a normal score.

# What the next climb does. The first three choose the components, on the searched rows.
_FIRST, _APPROACH, _JUDGE, _POLISH, _WHOLE, _DONE = np.arange(6, dtype=np.int32)


class Found(NamedTuple):
    """The mixture, the variance of each of its parameters, and how many components it has."""

    roots: Mixture
    variances: Mixture
    components: Array
    converged: Array


class _State(NamedTuple):
    best: Summit
    variances: Array
    components: Array
    price: Array
    failures: Array
    start: Summit  # Of the next climb.
    phase: Array


class _Order(NamedTuple):
    """The rows' weights, and a `turn` in [0, 1) for each that covers them evenly; 1 for no weight.

    The turns ascend, unless the rows are sharded and so cannot be moved.
    """

    weights: Array
    turn: Array

    def part(self, rows: Array, total: Array) -> Part:
        """About this many rows, or all if there are hardly more, with this `total` weight."""
        counted = (self.turn < 1).sum().astype(total.dtype)
        taken = self.turn < jnp.where(counted > 1.5 * rows, rows / counted, 1)
        weights = jnp.where(taken, self.weights, 0)
        reach = jnp.where(taken, jnp.arange(1, len(taken) + 1, dtype=np.int32), 0).max()
        return Part(weights * (total / weights.sum()), reach)


def _ordered(loss: MixtureLoss) -> tuple[MixtureLoss, _Order]:
    weights = loss.weights
    # Multiples of the golden ratio fall in step with no period in the rows.
    rank = jnp.arange(1, len(weights) + 1, dtype=np.uint32)
    rank = rank if loss.sharded else jnp.cumsum(weights > 0, dtype=np.uint32)
    bits = rank * np.uint32(2654435769) >> np.uint32(8)
    order = _Order(weights, jnp.where(weights > 0, bits.astype(weights.dtype) / 2**24, 1))
    if loss.sharded or len(weights) <= 1.5 * _FEWEST_ROWS:
        return loss, order
    at = jnp.argsort(order.turn)
    rows, order = jax.tree.map(lambda x: x if x.shape[-1] == 1 else x[..., at], (loss.rows, order))
    return dataclasses.replace(loss, rows=rows, weights=order.weights), order


def search(loss: MixtureLoss, room: Array, tol: AnyArray) -> Found:
    """The best mixture of at most `room` components, from `loss.base`; differentiable by `loss`.

    With no room at all, the result is `loss.base`.
    """
    (fixed, order), tol = _ordered(lax.stop_gradient(loss)), lax.stop_gradient(tol)
    dtype, total = loss.weights.dtype, fixed.weights.sum()
    counted = (order.turn < 1).sum().astype(dtype)
    large = counted > 1.5 * SEARCHED_ROWS
    searched = jnp.where(large, SEARCHED_ROWS, counted)
    evidence = jnp.where(large, jnp.minimum(total, SEARCHED_ROWS), total)
    goal = jnp.clip(total * tol * tol, 1e4 * jnp.finfo(dtype).eps, _ROUGH)
    plain = ~fixed.form.joint & ~varying_rows(fixed.rows.design[:-1], fixed.weights).any()

    def advance(state: _State) -> _State:
        phase, best = state.phase, state.best
        growing, whole = (phase == _APPROACH) | (phase == _JUDGE), phase == _WHOLE
        trial = fixed.with_components(state.components + growing.astype(np.int32))
        size = trial.free.sum().astype(dtype)
        few = jnp.minimum(jnp.maximum(_ROWS_PER_PARAMETER * size, _FEWEST_ROWS), searched)
        approach = (phase == _APPROACH) & (counted > 1.5 * few) & (few < searched)
        rows = jnp.where(approach, few, jnp.where(whole, counted, searched))
        weight = jnp.where(whole, total, evidence)
        # Chance alone puts a part's own summit about this far from that of all the rows.
        enough = jnp.where(approach, size * (searched / few - 1) / 2, _ROUGH)
        toll = jnp.log(evidence)
        rival = best.at.likelihood + jnp.minimum(best.remaining, toll) + toll
        route = Route(
            order.part(rows, weight),
            order.part(few, weight),
            phase > _APPROACH,
            phase == _POLISH,
            (phase == _APPROACH) | ((phase == _FIRST) & fixed.form.joint),
            jnp.where((phase == _POLISH) & ~large, goal, enough),
            jnp.where(growing & ~approach, rival, jnp.inf),
            jnp.where(phase == _POLISH, _FINAL_STEPS, _ROUGH_STEPS),
        )
        summit = climb(trial, state.start, route)

        variances = jnp.diagonal(linalg.inverse(ridged(summit.at.information)))
        shrinkage = jnp.clip(jnp.nan_to_num(variances * summit.at.prior_curvature), 0, 1)
        price = jnp.where(trial.free, 1 - shrinkage, 0).sum()
        pays = summit.at.likelihood > rival + jnp.maximum(price - state.price, 0)
        kept = _State(summit, variances, trial.form.components, price, zero, summit, phase)
        failed = state._replace(failures=state.failures + (~approach).astype(np.int32))
        state = select(~growing | (pays & ~approach), kept, failed)

        best = state.best
        over = (state.failures >= _TRIES) | (state.components >= room)
        over |= plain & (state.components > 1) & _is_settled(best, state.components)
        last = jnp.where((phase == _POLISH) & large, _WHOLE, _DONE)
        phase = jnp.where(approach, _JUDGE, jnp.where(over, _POLISH, _APPROACH))
        phase = jnp.where(state.phase >= _POLISH, last, phase)
        params, information = select(
            approach, (summit.params, summit.at.information), (best.params, best.at.information)
        )
        split = fixed.pack(_split(fixed.unpack(best.params), state))
        information *= jnp.where(phase == _WHOLE, total / evidence, 1)
        start = Summit.before(fixed, jnp.where(phase == _APPROACH, split, params), information)
        start = start._replace(at=select(phase == _POLISH, best.at, start.at))
        return state._replace(start=start, phase=phase)

    # Under `vmap` a branch is always taken, but a loop that no member needs is not.
    zero, idle, params = jnp.int32(0), room == 0, fixed.pack(fixed.base)
    start = Summit.before(fixed, params, jnp.eye(len(params), dtype=dtype))
    first = jnp.where(idle, _DONE, _FIRST)
    state = _State(start, jnp.ones_like(params), zero + 1, jnp.zeros((), dtype), zero, start, first)
    state = lax.while_loop(lambda state: state.phase != _DONE, advance, state)
    best, count = state.best, state.components

    loss = dataclasses.replace(loss.with_components(count), information=ridged(best.at.information))
    zeros = jnp.zeros_like(best.params)
    params = attach_derivative(
        best.params, Problem(loss, None, zeros, loss.free & ~idle, zeros, False), True
    )
    # The steps are capped. Where that cuts a climb short, as extreme tails can, the mixture still
    # fits better than one normal, and what is left to gain is small beside what was gained.
    converged = jnp.isfinite(best.at.value) & (
        best.remaining < jnp.maximum(_LEFT_PER_ROW * total, 1)
    )
    return Found(loss.unpack(params), fixed.unpack(state.variances), count, converged)


def _is_settled(summit: Summit, components: Array) -> Array:
    """Whether the components lie apart, and each passes the score tests that one normal must.

    Where they overlap, their own parameters take up the skew and kurtosis, so only a fit can tell.
    """
    hermite, size, overlap = summit.at.shape
    normal = (abs(standardised(hermite)) < _SUSPECT).all(axis=(1, 2))
    spare = np.arange(len(size), dtype=np.int32) >= components
    return (spare | (normal & (overlap < _APART * size))).all()


def ridged(information: Array) -> Array:
    """Safe to invert in float32."""
    return information + jnp.diag(1e-5 * jnp.diagonal(information))


def _split(roots: Mixture, state: _State) -> Mixture:
    """Parts one component into a narrow core and a wider flank. A second try takes another."""
    room = len(roots.slopes)
    order = np.arange(room, dtype=np.int32)
    sums = state.best.at.shape.hermite[..., : roots.slopes.shape[1]]
    skew, kurtosis = standardised(sums).swapaxes(0, 1)
    covariances = matmul(jnp.tril(roots.covariances), jnp.tril(roots.covariances).mT)
    # Where nothing stands out, the component with most rows has most to gain.
    urge = jnp.where(sums[:, 2] > 1e-20, skew * skew + kurtosis * kurtosis, -1)
    merit = jnp.maximum(urge, 0).sum(axis=1) + 4 * jax.nn.softmax(
        jnp.where(order < state.components, roots.gates[:, -1], -1e9)
    )
    merit = jnp.where(order < state.components, jnp.nan_to_num(merit), -1)
    parent = jnp.argsort(-merit)[jnp.minimum(state.failures, jnp.maximum(state.components - 1, 0))]
    parent = parent.astype(order.dtype)
    column = urge[parent].argmax()
    # With one component, the second try leans the other way.
    side = jnp.where(
        (skew[parent, column] < 0) ^ (state.failures >= state.components), -1, 1
    ).astype(skew.dtype)

    covariance = covariances[parent]
    reach = side * covariance[column] * lax.rsqrt(covariance[column, column])
    constant = np.eye(roots.slopes.shape[-1], dtype=reach.dtype)[-1]
    shifts, narrowing, shares = (
        np.array(pair, reach.dtype) for pair in ([-0.35, 0.8], [0.55, 0.0], [0.7, 0.3])
    )
    slopes = roots.slopes[parent][None] + shifts[:, None, None] * jnp.outer(reach, constant)[None]
    children = linalg.cholesky(
        covariance[None] - narrowing[:, None, None] * jnp.outer(reach, reach)[None]
    )
    gates = roots.gates[parent][None] + np.log(shares)[:, None] * constant[None]

    def replaced(old: Array, new: Array) -> Array:
        at = order.reshape(-1, *[1] * (old.ndim - 1))
        return jnp.where(at == parent, new[:1], jnp.where(at == state.components, new[1:], old))

    return roots.with_components(map(replaced, roots[:3], (slopes, children, gates)))
