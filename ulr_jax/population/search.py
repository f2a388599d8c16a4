"""Grows a mixture one component at a time, for as long as the data pay for it.

The component and column that look least normal are split. The split stays if it raises the log
likelihood by more than its effective number of parameters plus the log of the number of rows:
Akaike's price for the parameters, and a toll for having searched. Nothing is random.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.matrices.scaling import spread_fractions
from ulr_jax.population.ascent import Summit, climb
from ulr_jax.population.label_in_bars import Cleaning
from ulr_jax.population.objective import MixtureLoss
from ulr_jax.population.population import Mixture
from ulr_jax.population.screening import standardised
from ulr_jax.solvers.implicit import attach_derivative
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, matmul, select

SEARCHED_ROWS = 2**15
_TRIES = 2
_LEFT_PER_ROW = 0.05
_ROUGH, _ROUGH_STEPS, _FINAL_STEPS = 0.3, 36, 100


class Found(NamedTuple):
    roots: Mixture
    components: Array
    dropped: Array
    converged: Array


class _State(NamedTuple):
    best: Summit
    components: Array
    price: Array
    failures: Array
    cleaning: Cleaning
    refit: Array  # Whether the next climb keeps the components as they are.
    polish: Array  # Whether it is the last.
    finished: Array


def search(loss: MixtureLoss, room: Array, tol: AnyArray) -> Found:
    """The best mixture of at most `room` components, from `loss.base`; differentiable by `loss`.

    With no room at all, the result is `loss.base`.
    """
    fixed, tol = lax.stop_gradient((loss, tol))
    dtype, total = loss.weights.dtype, fixed.weights.sum()
    # A sample would have to be gathered from all devices.
    large = len(loss.weights) > 1.5 * SEARCHED_ROWS and not loss.sharded
    sample = _sample(fixed) if large else fixed
    toll = jnp.log(sample.weights.sum())
    goal = jnp.clip(total * tol * tol, 1e4 * jnp.finfo(dtype).eps, _ROUGH)

    def advance(state: _State) -> _State:
        last = (state.failures >= _TRIES) | (state.components >= room)
        same = state.refit | last
        count = state.components + jnp.where(same, 0, 1).astype(jnp.int32)
        split = sample.pack(_split(sample.unpack(state.best.params), state))
        trial = state.cleaning.applied(sample).with_components(count)
        enough = jnp.where(state.polish & (sample is fixed), goal, _ROUGH)
        steps = jnp.where(
            state.polish, _FINAL_STEPS, jnp.where(last, _ROUGH_STEPS // 2, _ROUGH_STEPS)
        )
        rival = jnp.where(same, jnp.inf, state.best.at.likelihood)
        summit = climb(trial, jnp.where(same, state.best.params, split), enough, steps, rival)

        variance = jnp.diagonal(linalg.inverse(ridged(summit.at.information)))
        shrinkage = jnp.clip(jnp.nan_to_num(variance * summit.at.prior_curvature), 0, 1)
        price = jnp.where(trial.free, 1 - shrinkage, 0).sum()
        gain = summit.at.likelihood - state.best.at.likelihood
        pays = gain > jnp.maximum(price - state.price, 0) + toll
        cleaning, changed = state.cleaning.advanced(trial, summit.params, variance, last)
        refit, failures = same & changed & ~state.polish, jnp.where(same, state.failures, 0)
        cleaning = select(refit, cleaning, state.cleaning)
        kept = _State(summit, count, price, failures, cleaning, refit, last & ~refit, state.polish)
        return select(same | pays, kept, state._replace(failures=state.failures + 1))

    # Under `vmap` a branch is always taken, but a loop that no member needs is not.
    zero, yes, no, idle = jnp.int32(0), jnp.bool_(True), jnp.bool_(False), room == 0
    summit, cleaning = (
        Summit.before(sample, sample.pack(sample.base)),
        Cleaning.start(fixed.base.by_label),
    )
    state = _State(summit, zero + 1, jnp.zeros((), dtype), zero, cleaning, yes, no, idle)
    state = lax.while_loop(lambda state: ~state.finished, advance, state)
    best, count, cleaning = state.best, state.components, state.cleaning
    if sample is not fixed:
        information = best.at.information * total / sample.weights.sum()
        best = climb(
            cleaning.applied(fixed).with_components(count),
            best.params,
            jnp.maximum(goal, _ROUGH),
            jnp.where(idle, zero, _ROUGH_STEPS),
            jnp.full((), jnp.inf, dtype),
            information,
        )

    loss = dataclasses.replace(
        cleaning.applied(loss).with_components(count), information=ridged(best.at.information)
    )
    zeros = jnp.zeros_like(best.params)
    params = attach_derivative(
        best.params, Problem(loss, None, zeros, loss.free & ~idle, zeros, False), True
    )
    # The steps are capped. Where that cuts a climb short, as extreme tails can, the mixture still
    # fits better than one normal, and what is left to gain is small beside what was gained.
    converged = jnp.isfinite(best.at.value) & (
        best.remaining < jnp.maximum(_LEFT_PER_ROW * total, 1)
    )
    return Found(loss.unpack(params), count, cleaning.dropped, converged)


def ridged(information: Array) -> Array:
    """Safe to invert in float32."""
    return information + jnp.diag(1e-5 * jnp.diagonal(information))


def _sample(loss: MixtureLoss) -> MixtureLoss:
    """Rows taken evenly through the weights, with which to choose the components."""
    weights = loss.weights
    cumulative = jnp.cumsum(weights / weights.sum())
    marks = spread_fractions(SEARCHED_ROWS).astype(weights.dtype) * cumulative[-1]
    at = jnp.minimum(jnp.searchsorted(cumulative, marks, side="right"), len(weights) - 1)
    rows = jax.tree.map(lambda leaf: leaf if leaf.shape[-1] == 1 else leaf[..., at], loss.rows)
    each = jnp.minimum(weights.sum() / SEARCHED_ROWS, 1)
    return dataclasses.replace(
        loss, rows=rows, weights=jnp.full(SEARCHED_ROWS, each), sharded=False
    )


def _split(roots: Mixture, state: _State) -> Mixture:
    """Parts one component into a narrow core and a wider flank. A second try takes another."""
    room = len(roots.slopes)
    order = np.arange(room, dtype=np.int32)
    sums = state.best.at.shape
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
