"""Keeps an error bar as evidence of the true value, though it also follows the label.

Where cases were measured with more care, the bar b says more of the label y than the truth x does,
and the working model p(y | x, b) has a slope on it. The model that is wanted is p(y | x), which
leaves the bar out. The two are joined by

    p(b | x, y) / p(b | x) = p(y | x, b) / p(y | x),

so a training row's posterior is multiplied by that ratio, the tilt. Its denominator is the logistic
model that best fits the true values, as the readings, bars and labels together reveal them.
Nothing is assumed of the bars' distribution, so two laboratories do as well as a continuum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.measurement.description import FAR
from ulr_jax.population.outcome import attenuation, log_probability
from ulr_jax.population.population import Outcome
from ulr_jax.population.row_algebra import outer, stretch, total
from ulr_jax.population.study import Units
from ulr_jax.programs import stage
from ulr_jax.row_blocks import block_size, map_rows
from ulr_jax.tracing import contract, matmul

_MATCHING_ROUNDS, _MAX_STEPS = 6, 100
_LEAST_LOG_RATIO = -5.0
_MOST_REVEALED = 0.73  # The share of a logit's variance that one label can take away.


class Components(NamedTuple):
    """Each row's mixture: (C, m) log shares, (C, k, m) means and (C, ·, m) packed covariances."""

    log_shares: Array
    means: Array
    covariances: Array


class _Response(NamedTuple):
    """A logistic model's view of one component, which is normal with covariance V.

    Attributes:
        log_probability: (m,) of the labels.
        residual, curvature: (T, m): y − p, and what V's loss has of each `spread` squared.
        damping: (T, m): the logits' `attenuation`.
        spread: (T, k, m): V times the slopes; under softmax, less their mean by p.
        chance: (T, m): p.
    """

    log_probability: Array
    residual: Array
    curvature: Array
    damping: Array
    spread: Array
    chance: Array


def _respond(own: Components, model: Outcome, labels: Array, exclusive: bool) -> _Response:
    """For one component, and a model with (T, m) offsets."""
    coefs, count = model.by_truth, len(own.means)
    first, second = np.tril_indices(count)
    at = np.zeros((count, count), np.int32)
    at[first, second] = at[second, first] = np.arange(len(first))
    spread = contract(coefs, own.covariances[at])
    logits = model.by_design + matmul(coefs, own.means)
    variance = jnp.maximum(total(spread * coefs[:, :, None], 1), 0)
    damping = attenuation(variance, exclusive)
    if exclusive:
        chance = curvature = jax.nn.softmax(logits * damping, axis=0)
        spread -= stretch(total(spread * stretch(chance, count, 1)), len(coefs))
    else:
        chance = jax.nn.sigmoid(logits * damping)
        curvature = chance * (1 - chance)
    value = log_probability(logits, variance, labels, exclusive)
    # Each of several targets would take its share of the same variance.
    revealed = total(curvature * damping * damping * total(spread * coefs[:, :, None], 1))
    limit = stretch(_MOST_REVEALED / jnp.maximum(revealed, _MOST_REVEALED), len(coefs))
    return _Response(value, labels - chance, curvature, damping * limit, spread, chance)


def _change(own: Components, model: Outcome, labels: Array, exclusive: bool) -> Components:
    """What seeing the labels adds to every component's log share, mean and covariance."""
    first, second = np.tril_indices(own.means.shape[1])

    def one(own: Components) -> Components:
        seen = _respond(own, model, labels, exclusive)
        pulls = seen.spread * stretch(seen.residual * seen.damping, len(own.means), 1)
        bends = stretch(seen.curvature * seen.damping**2, len(first), 1)
        lost = total(bends * seen.spread[:, first] * seen.spread[:, second])
        return Components(seen.log_probability, total(pulls), -lost)

    logs, moves, losses = jax.vmap(one)(own)
    # Far out, both models only extrapolate, and their ratio could make a wild component likely.
    usual = jax.nn.logsumexp(jax.nn.log_softmax(own.log_shares, axis=0) + logs, axis=0)
    floored = jnp.logaddexp(logs, stretch(usual + _LEAST_LOG_RATIO, len(logs)))
    trust = jnp.exp(logs - floored)
    return Components(floored, *(x * stretch(trust, x.shape[1], 1) for x in (moves, losses)))


def _newton_sums(
    known: Components, model: Outcome, design: Array, labels: Array, weights: Array, exclusive: bool
) -> tuple[Array, Array]:
    """The (T, n) gradient of the labels' log likelihood, averaged over `known`; and each label's
    own (n, n) curvature. The parameters are the slopes on the truth, and then those on the design.
    """
    model = model._replace(by_design=matmul(model.by_design, design))
    count = known.means.shape[1]
    first, second = np.tril_indices(count)

    def one(own: Components, shares: Array) -> tuple[Array, Array]:
        seen, mine = _respond(own, model, labels, exclusive), (shares * weights)[None]
        features = jnp.concatenate([own.means, design])
        # By Stein's lemma, x and p covary by V times the slopes times p's derivative.
        lean = total(seen.spread * stretch(seen.curvature * seen.damping * mine, count, 1), 2)
        gradient = matmul(seen.residual * mine, features.T).at[:, :count].add(-lean)
        steep = seen.chance * (1 - seen.chance) * seen.damping * mine
        curvature = matmul(outer(steep, features), features.T[None])
        scatter = (
            jnp.zeros_like(curvature).at[:, first, second].set(matmul(steep, own.covariances.T))
        )
        return gradient, curvature + scatter + jnp.tril(scatter, -1).mT

    return jax.tree.map(total, jax.vmap(one)(known, jax.nn.softmax(known.log_shares, axis=0)))


@stage(static=("bars", "exclusive", "sharded"))
def tilt(
    moments: tuple[Array, ...],
    units: Units,
    working: Outcome,
    design: Array,
    labels: Array,
    counts: Array,
    bars: int,
    exclusive: bool,
    sharded: bool,
) -> tuple[Array | None, ...]:
    """Tilts the posterior of the rows that have counts.

    Args:
        moments: The (k, m) mean, and the `covariance`, `log_shares` and `offsets` of a `Posterior`.
        units: Those in which the `working` model takes the truth.
        working: The model of the labels that has the bars.
        design: (p, m). Just before its constant come `bars` rows of error bars.
        labels: (T, m).
        counts: (m,).
        bars: How many.
        exclusive: Whether the labels are classes, of which a row has one.
        sharded: Whether the rows are split over devices.
    """
    mean, covariances, log_shares, offsets = moments
    first, second = np.tril_indices(len(mean))
    unit, square = units.unit[None], (units.unit[first] * units.unit[second])[None]
    single, centred = log_shares is None, (mean - units.centre)[None]
    posterior = Components(
        jnp.zeros_like(mean[:1]) if single else log_shares,
        (centred if single else centred + offsets) / unit,
        jnp.broadcast_to(covariances / square, (*covariances.shape[:2], len(counts))),
    )
    new = _tilt(posterior, working, design, labels, counts, bars, exclusive, sharded)
    # As changes, so that exact cells keep their digits.
    moves, shares = (new.means - posterior.means) * unit, jnp.exp(new.log_shares)
    if single:
        return mean + moves[0], new.covariances * square, None, None
    shift = total((offsets + moves) * stretch(shares, len(mean), 1))
    offsets = offsets + moves - stretch(shift, len(moves))
    return mean + shift, new.covariances * square, jnp.maximum(new.log_shares, -FAR), offsets


def _tilt(
    posterior: Components,
    working: Outcome,
    design: Array,
    labels: Array,
    counts: Array,
    bars: int,
    exclusive: bool,
    sharded: bool,
) -> Components:
    count, counted, dtype = posterior.means.shape[1], counts > 0, counts.dtype
    exact = np.delete(np.arange(len(design)), np.arange(-bars - 1, -1))
    size = block_size(len(posterior.means) * count * (count + len(labels)), sharded)

    def where_counted(new: Array, old: Array) -> Array:
        return jnp.where(jnp.broadcast_to(counted, new.shape), new, old)

    # A row without a count may hold anything.
    data = jax.tree.map(lambda x: where_counted(x, jnp.zeros_like(x)), (posterior, design, labels))

    def with_labels(own: Components, design: Array, labels: Array) -> Components:
        model = working._replace(by_design=matmul(working.by_design, design))
        return jax.tree.map(jnp.add, own, _change(own, model, labels, exclusive))

    def improve(params: Array, data: tuple, counts: Array) -> tuple[Array, Array]:
        """Newton's step, under the working model's weak prior; and the rise that it promises."""

        def sums(block: tuple, weights: Array) -> tuple[None, tuple[Array, Array]]:
            model = Outcome(params[:, :count], params[:, count:])
            return None, _newton_sums(block[0], model, block[1], block[2], weights, exclusive)

        gradient, curvature = map_rows(sums, data, counts * counted.sum().astype(dtype), size)[1]
        gradient -= 0.02 * params
        inverse = linalg.inverse(curvature + 0.02 * jnp.eye(params.shape[1], dtype=dtype)[None])
        # Under softmax the classes' steps add up, at most to twice the right one.
        step = matmul(lax.stop_gradient(inverse), gradient[..., None])[..., 0]
        return params + (0.75 if exclusive else 1) * step, (step * gradient).sum()

    known = map_rows(lambda block, _: (with_labels(*block), None), data, counts, size)[0]
    rows = (known, data[1][exact], data[2]), counts / counts.sum()
    fixed = lax.stop_gradient(rows)
    params = lax.while_loop(
        lambda state: (state[1] > 1e-7) & (state[2] < _MAX_STEPS),
        lambda state: (*improve(state[0], *fixed), state[2] + 1),
        (jnp.zeros((len(labels), count + len(exact)), dtype), jnp.full((), jnp.inf, dtype), 0),
    )[0]
    params = improve(params, *rows)[0]  # This last step carries the derivative.

    def without_labels(block: tuple, _: Array) -> tuple[Components, None]:
        """The normals that become the `known` ones, when the model without bars sees the labels."""
        known, design, labels = block
        model = Outcome(params[:, :count], matmul(params[:, count:], design))

        def match(own: Components, _: None) -> tuple[Components, None]:
            return jax.tree.map(jnp.subtract, known, _change(own, model, labels, exclusive)), None

        own = lax.scan(match, known, length=_MATCHING_ROUNDS)[0]
        return own._replace(log_shares=jax.nn.log_softmax(own.log_shares, axis=0)), None

    tilted = map_rows(without_labels, rows[0], counts, size)[0]
    return jax.tree.map(where_counted, tilted, posterior)
