"""What is known of each row's terms, and of their knots, given its posterior."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.matrices.scaling import Scaling, scale_for
from ulr_jax.terms.base import Terms
from ulr_jax.terms.integration import Integral, Points, Rows
from ulr_jax.tracing import AnyArray, matmul, pytree, repeat_along

_MOST_SORTED = 2**22


@pytree
class Design:
    """The terms of uncertain features, in their scaling.

    Attributes:
        mean: (m, p); NaN in a row whose terms are nowhere defined.
        variance: (p, m).
        defined: (m,): the share of each row's posterior in which the terms are defined.
        covariance: (p, p): a typical row's, in which no wild row counts for much.
        integral: For whatever else is needed of them.
    """

    mean: Array
    variance: Array
    defined: Array
    covariance: Array
    integral: Integral

    def variances(self) -> Array:
        return self.variance

    @classmethod
    def of(cls, integral: Integral) -> "Design":
        varying, count = integral.varying, len(integral.terms.names)
        exact = integral.scaled_terms([own[None] for own in integral.rows.mean], range(count))
        mean = jnp.concatenate(exact)
        variance, covariance = jnp.zeros_like(mean), jnp.zeros((count, count), mean.dtype)
        if not len(varying):
            return cls(mean.T, variance, jnp.ones_like(mean[0]), covariance, integral)

        def block(rows: Rows, _: None) -> tuple[tuple[Array, ...], Array]:
            *sums, pooled = integral.over_components(lambda own: _sums(integral, own), rows)
            if rows.log_shares is not None:
                shares = jnp.exp(rows.log_shares)
                sums = [part * repeat_along(shares, part.shape[1], 1) for part in sums]
            mass, first, second = (part.sum(axis=0) for part in sums)
            first, second = (part / repeat_along(mass[0], len(part)) for part in (first, second))
            return (first, jnp.maximum(second - first**2, 0), mass[0]), pooled.max(axis=0)

        numbers = len(varying) * (1 + len(integral.plan.linear))
        (first, own, mass), pooled = integral.over_blocks(block, None, numbers)
        return cls(
            mean.at[varying].set(first).T,
            variance.at[varying].set(own),
            mass,
            covariance.at[np.ix_(varying, varying)].set(pooled / len(mass)),
            integral,
        )


def with_trends(design: Design) -> Design:
    """The design of `Terms.with_trends`."""
    integral, terms = design.integral, design.integral.terms.with_trends()
    assert terms is not None
    at_means = terms.evaluate(integral.unscaled(list(integral.rows.mean)))
    sizes = jnp.nanmean(jnp.abs(jnp.stack(at_means[len(integral.terms.names) :])), axis=1)
    scale = scale_for(jnp, lax.stop_gradient(sizes))
    added = Scaling(jnp.zeros_like(scale), jnp.zeros_like(scale), scale)
    scaling = jax.tree.map(jnp.append, integral.scaling, added)
    return Design.of(dataclasses.replace(integral, terms=terms, scaling=scaling))


def _sums(integral: Integral, points: Points) -> tuple[Array, ...]:
    """A component's mass, its sums of the terms and of their squares, and `Design.covariance`."""
    linear = [points.x[at] for at in integral.plan.linear]
    terms, push = jax.linearize(lambda x: jnp.stack(integral.along_linear(points)(x)), linear)
    weights = jnp.broadcast_to(jnp.exp(points.log_weights), terms.shape[1:])

    def total(values: Array) -> Array:
        return (values * repeat_along(weights, len(values))).sum(axis=1)

    def loading(column: Array) -> Array:
        return push([jnp.broadcast_to(own[None], weights.shape) for own in column])

    first, second = total(terms), total(terms**2)
    loadings = (terms - repeat_along(first, len(weights), 1))[None]
    if linear:
        spread = jax.vmap(loading, 1)(points.root)
        second += total((spread**2).sum(axis=0))
        loadings = jnp.concatenate([loadings, spread])
    damped = loadings * jnp.sqrt(weights / (1 + second.sum(axis=0))[None])[None, None]
    flat = lax.stop_gradient(jnp.moveaxis(damped, 1, 0).reshape(len(terms), -1))
    return weights.sum(axis=0)[None], first, second, matmul(flat, flat.T)


def learn(integral: Integral, counts: AnyArray) -> Terms:
    """The integral's terms, with the knots and centres of the true features in the counted rows."""
    components = len(integral.rows.roots)
    plan = integral.plan._replace(points=min(32, _MOST_SORTED // (components * len(counts))))
    # Terms cannot be evaluated before they have their knots.
    blank = _Features(
        features=(), names=(), scaling=integral.terms.scaling, drawn=integral.terms.drawn
    )
    coarse = dataclasses.replace(integral, plan=plan, terms=blank)

    def weighted(points: Points) -> tuple[list[Array], Array]:
        weights = jnp.broadcast_to(jnp.exp(points.log_weights), points.x[0].shape)
        return coarse.unscaled(points.x), weights

    x, weights = coarse.over_components(weighted, coarse.rows)
    if coarse.rows.log_shares is not None:
        weights *= jnp.exp(coarse.rows.log_shares)[:, None]
    weights = weights.reshape(-1, len(counts))
    weights *= (counts / jnp.maximum(weights.sum(axis=0), 1e-30))[None]
    return integral.terms.learn([own.reshape(weights.shape) for own in x], weights)


class _Features(Terms):
    partial = False
