"""The terms at fixed points of each row's posterior.

Only the features in which the terms are curved get points. Given those, the terms are linear in
the other noisy features, which stay normal. Points are made a block of rows at a time, and again
whenever they are needed, so their number costs no memory.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.description import FAR
from ulr_jax.measurement.posterior import Posterior, each_component, row_roots
from ulr_jax.row_blocks import block_size, map_rows
from ulr_jax.terms import marginals
from ulr_jax.terms.base import Terms
from ulr_jax.terms.marginals import Support
from ulr_jax.terms.quadrature import Rule, default_points, normal_rule
from ulr_jax.tracing import AnyArray, matmul, pytree, repeat_along, static


class Plan(NamedTuple):
    """How to integrate.

    Attributes:
        curved: The features that get points.
        linear: The other features with a normal posterior.
        points: How many.
        sharded: Whether the rows are split over devices.
    """

    curved: tuple[int, ...]
    linear: tuple[int, ...]
    points: int
    sharded: bool

    @classmethod
    def of(cls, terms: Terms, closed_form: bool, sharded: bool) -> "Plan":
        """Without a `closed_form` for a normal logit, every noisy feature gets points."""
        curved = terms.curved(terms.normal) if closed_form else terms.normal
        jumps = not set(curved).isdisjoint(terms.stepped())
        points = terms.points or default_points(len(curved), jumps, terms.sharp)
        return cls(curved, tuple(at for at in terms.normal if at not in curved), points, sharded)

    @property
    def rule(self) -> Rule:
        return normal_rule(self.points, len(self.curved))


class Rows(NamedTuple):
    """A `Posterior` over the u features of a plan, curved ones first. Rows lie last.

    Attributes:
        mean: (d, m).
        log_shares: (C, m), or None.
        offsets: (C, u, m), or None.
        roots: (C, u, u, ·): the covariances' lower Cholesky factors.
        draws: (S, n, m) deviations of the features that have draws, or None.
        supports: One for each curved feature.
    """

    mean: AnyArray
    log_shares: AnyArray | None
    offsets: AnyArray | None
    roots: AnyArray
    draws: AnyArray | None
    supports: tuple[Support, ...]

    @classmethod
    def of(cls, posterior: Posterior, plan: Plan, supports: tuple[Support, ...]) -> "Rows":
        normal = np.array(plan.curved + plan.linear, int)
        covariances, offsets = posterior.over(normal)
        roots = lax.map(row_roots, covariances) if len(normal) else covariances
        draws = None if posterior.deviations is None else posterior.deviations.array
        return cls(posterior.mean.T, posterior.log_shares, offsets, roots, draws, supports)


class Points(NamedTuple):
    """One component of a block of rows.

    Attributes:
        x: Each feature, (N, m), in scaled units. Linear ones are at their mean given the rest.
        log_weights: (N, ·), within the component.
        root: (r, r, ·), of the covariance of the linear features given the rest.
        defined: (N, m), where all the terms are; None for everywhere.
    """

    x: list[Array]
    log_weights: Array
    root: Array
    defined: Array | None


def _held_unless(defined: Array | None, x: list[Array]) -> list[Array]:
    return x if defined is None else [jnp.where(defined, own, lax.stop_gradient(own)) for own in x]


@pytree
class Integral:
    """The terms over each row's posterior. `scaling` is that of the terms."""

    rows: Rows
    terms: Terms
    scaling: Scaling
    plan: Plan = static()

    @property
    def varying(self) -> np.ndarray:
        """The terms that depend on an uncertain feature."""
        uncertain = [*self.plan.curved, *self.plan.linear, *self.terms.drawn]
        return np.flatnonzero(self.terms.uses[:, uncertain].any(axis=1))

    @property
    def weights(self) -> np.ndarray:
        """(N,): the rule's, for each draw in turn."""
        draws = 1 if self.rows.draws is None else len(self.rows.draws)
        return (np.tile(self.plan.rule.weights, draws) / draws).astype(self.rows.mean.dtype)

    def over_blocks(
        self, function: Callable[[Rows, Any], tuple[Any, Any]], data: Any, numbers: int
    ) -> tuple[Any, Any]:
        """`map_rows` of `function(rows, data)`, which holds so many `numbers` for each point."""
        size = block_size(len(self.weights) * numbers // 16, self.plan.sharded)
        first = self.rows.mean[0]
        return map_rows(lambda block, _: function(*block), (self.rows, data), first, size)

    def over_components[T](self, function: Callable[[Points], T], rows: Rows) -> T:
        """`function` of each component's points, stacked; zeros for one that is not in use."""
        parts = (rows.offsets, rows.roots)
        return each_component(
            lambda own: function(self._points(rows, *own)), parts, rows.log_shares
        )

    def _points(self, rows: Rows, offsets: Array | None, root: Array) -> Points:
        plan, weights = self.plan, self.weights
        count, curved = len(weights), len(plan.curved)
        nodes = np.tile(plan.rule.nodes, (count // len(plan.rule.nodes), 1)).astype(root.dtype)
        x = [repeat_along(own, count) for own in rows.mean]
        log_weights: AnyArray = np.log(weights)[:, None]
        for rank, at in enumerate(plan.curved + plan.linear):
            centre = rows.mean[at] + (0 if offsets is None else offsets[rank])
            steps = jnp.broadcast_to(matmul(nodes, root[rank, :curved]), x[at].shape)
            support = rows.supports[rank] if rank < curved else Support()
            x[at], log_share = marginals.place(centre, steps, weights, support)
            log_weights = log_weights + jnp.atleast_2d(log_share).astype(root.dtype)
        for rank, at in enumerate(self.terms.drawn):
            assert rows.draws is not None
            x[at] += jnp.repeat(rows.draws[:, rank], len(plan.rule.nodes), axis=0)
        defined = None
        # Each term and each derivative would otherwise place the points again.
        for at in plan.curved:
            x[at] = lax.optimization_barrier(x[at])
        if self.terms.partial:
            # Where a term is undefined the truth cannot lie, and no derivative may pass.
            defined = jnp.isfinite(sum(self.scaled_terms(lax.stop_gradient(x), self.varying)))
            x = _held_unless(defined, x)
            log_weights = jnp.where(defined, log_weights, -FAR)
        return Points(x, log_weights, root[curved:, curved:], defined)

    def unscaled(self, x: Sequence[Array]) -> list[Array]:
        assert self.terms.scaling is not None
        centre, _, scale = self.terms.scaling
        return [own / scale[at] + centre[at] for at, own in enumerate(x)]

    def scaled_terms(self, x: Sequence[Array], chosen: Sequence[int] | np.ndarray) -> list[Array]:
        """The `chosen` terms in their scaling, from the features in theirs."""
        assert self.terms.scaling is not None
        smooth = self.plan.curved and len(x[0]) > 1
        terms = self.terms.evaluate(self.unscaled(x), self._ramp if smooth else None)
        (centre, low, scale), own, copies = self.scaling, self.terms.scaling, self.terms.copies

        def centred(at: int) -> Array:
            if at not in copies:
                return terms[at] - centre[at]
            # Straight from centre to centre, a time stamp keeps its digits.
            return x[copies[at]] / own.scale[copies[at]] + (own.centre[copies[at]] - centre[at])

        return [(centred(int(at)) - low[at]) * scale[at] for at in chosen]

    def varying_terms(self, x: Sequence[Array]) -> list[Array]:
        """Each (N, m), with zeros where it is undefined."""
        terms = self.scaled_terms(x, self.varying)
        return (
            [jnp.where(jnp.isfinite(own), own, 0) for own in terms] if self.terms.partial else terms
        )

    def along_linear(self, points: Points) -> Callable[[list[Array]], list[Array]]:
        """`varying_terms` as a function of the linear features alone."""

        def terms(linear: list[Array]) -> list[Array]:
            given = dict(zip(self.plan.linear, _held_unless(points.defined, linear), strict=True))
            return self.varying_terms([given.get(at, own) for at, own in enumerate(points.x)])

        return terms

    def _ramp(self, gap: Array) -> Array:
        """The share of each point's own stretch of the posterior in which `gap` is positive.

        A sharp step would make the likelihood jump as the population moves, and hide that from the
        standard errors.
        """
        finite = jnp.where(jnp.isfinite(gap), gap, 0)
        reach = 2 * jnp.minimum(finite.max(axis=0), -finite.min(axis=0))
        width = jnp.minimum(
            self.plan.rule.spacing * marginals.moments(finite, self.weights)[1], reach
        )
        ramp = jnp.clip(0.5 + finite / repeat_along(jnp.where(width > 0, width, 1), len(gap)), 0, 1)
        return jnp.where((width > 0)[None], ramp, (gap > 0).astype(gap.dtype))
