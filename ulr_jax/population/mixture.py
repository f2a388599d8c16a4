"""The likelihood of a mixture population, and its derivatives in each row.

A row with design z, readings w, error bars s and label y has the likelihood

    Σ_c share_c(z) ∫ normal_c(x | z) · p(w | x, s) · p(y | x, z) dx.

The label's factor enters only where the `Form` is joint; see `component`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.measurement.description import FAR
from ulr_jax.population.component import Component, Setting, differentiate
from ulr_jax.population.population import Form, Mixture, Outcome
from ulr_jax.population.row_algebra import stretch, total
from ulr_jax.population.rows import map_leading
from ulr_jax.population.screening import hermite_sums
from ulr_jax.population.study import Rows
from ulr_jax.tracing import contract, matmul

Loop = Callable[..., Any]
"""Over the components: `map_leading` or `map_first`."""


class Shape(NamedTuple):
    """How normal each component's rows look.

    Attributes:
        hermite: (C, 4, 2k) `hermite_sums`: of each column alone, then given the others.
        size, overlap: (C,): its rows' weight, and how much of that other components also claim.
    """

    hermite: Array
    size: Array
    overlap: Array

    @classmethod
    def zeros(cls, roots: Mixture) -> "Shape":
        room, count, _ = roots.slopes.shape
        shapes = ((room, 4, 2 * count), (room,), (room,))
        return cls(*(jnp.zeros(shape, roots.slopes.dtype) for shape in shapes))


class Visit(NamedTuple):
    """A mixture, at a block of rows.

    Attributes:
        lower: (C, k, k): the Cholesky factor of each covariance, less its least variance.
        design: (p, m).
        components: With a first axis of C; zero past the first `used`.
        log_likelihood: (m,).
        responsibility: (C, m): each component's posterior share.
        surprise: That less its prior share.
    """

    lower: Array
    design: Array
    components: Component
    used: Array
    log_likelihood: Array
    responsibility: Array
    surprise: Array

    @classmethod
    def of(
        cls, roots: Mixture, form: Form, setting: Setting, rows: Rows, loop: Loop = map_leading
    ) -> "Visit":
        """`roots` holds `lower` in the covariances' place."""
        lower, design = jnp.tril(roots.covariances), rows.design
        covariances = matmul(lower, lower.mT) + jnp.diag(setting.least_variance)[None]
        outcome = roots.outcome._replace(by_design=matmul(roots.outcome.by_design, design))

        def component(normal: tuple[Array, Array]) -> Component:
            mean = matmul(normal[0], design)
            return differentiate(mean, normal[1], outcome, form.joint, setting, rows)

        each = loop(component, (roots.slopes, covariances), form.components, jnp)
        used = (np.arange(len(lower), dtype=np.int32) < form.components)[:, None]
        log_prior = jax.nn.log_softmax(jnp.where(used, matmul(roots.gates, design), -FAR), axis=0)
        log_likelihood = jax.nn.logsumexp(log_prior + each.log_density, axis=0)
        shares = jnp.exp(log_prior + each.log_density - log_likelihood[None])
        surprise = shares - jnp.exp(log_prior)
        return cls(lower, design, each, form.components, log_likelihood, shares, surprise)

    def sums(self, weights: Array, loop: Loop = map_leading) -> tuple[Mixture, Shape]:
        """The weighted log likelihood's gradient by the roots, and the components' shape."""

        def component(pair: tuple[Component, Array]) -> tuple[Array, Array, Outcome, Shape]:
            own, mine = pair[0], pair[1] * weights

            def by_design(array: Array) -> Array:
                return matmul(array * stretch(mine, len(array)), self.design.T)

            hermite = hermite_sums(own.residuals, own.precisions, mine)
            return (
                by_design(own.by_mean),
                matmul(own.by_covariance, mine),
                Outcome(matmul(own.by_truth, mine), by_design(own.by_offset)),
                Shape(hermite, matmul(pair[1], weights), matmul(1 - pair[1], mine)),
            )

        slopes, covariances, outcome, shape = loop(
            component, (self.components, self.responsibility), self.used, jnp
        )
        gates = matmul(self.surprise * stretch(weights, len(slopes)), self.design.T)
        roots = 2 * matmul(covariances, self.lower)
        return Mixture(slopes, roots, gates, jax.tree.map(total, outcome), None), shape

    def _weigh(self, array: Array) -> Array:
        shares = self.responsibility
        return array * shares.reshape(len(shares), *[1] * (array.ndim - 2), shares.shape[1])

    def by_outcome(self) -> tuple[Array, Array]:
        """Each row's score for the working model's (T, k) slopes on the truth and T offsets."""
        each = self.components
        return total(self._weigh(each.by_truth)), total(self._weigh(each.by_offset))

    def score_factors(self) -> Array:
        """(n, m). A row's score for a parameter is one of these times an entry of its design."""
        (room, rows), each = self.responsibility.shape, self.components
        by_root = jax.vmap(contract)(2 * self.lower.mT, each.by_covariance)
        parts = (
            self._weigh(each.by_mean),
            self._weigh(by_root.reshape(room, -1, rows)),
            self.surprise,
            *self.by_outcome(),
        )
        return jnp.concatenate([part.reshape(part.size // rows, rows) for part in parts])

    def damping(self, live: Array) -> Array:
        """(m,), under 1 for an outlier, whose squared score grows faster than its curvature."""
        usual = live.sum().astype(self.design.dtype) + 8
        return usual / jnp.maximum(total(self._weigh(self.components.distance)), usual)

    def unseen(self, weights: Array) -> Array:
        """(C, k, k), positive in a direction where a component's readings scatter far less than
        it says, as tied values do. That much curvature does not show in the scores.
        """
        scatter, gradient = self.scatter(weights)
        return -2 * gradient - scatter / 2  # A − 1.5 r rᵀ

    def scatter(self, weights: Array) -> tuple[Array, Array]:
        """Each component's (k, k) sums of r rᵀ and of (r rᵀ − A) / 2, as in `conditioning`."""
        each, mine = self.components, (self.responsibility * weights[None])[:, None]
        flat = each.by_covariance.reshape(len(mine), -1, len(weights))
        scatter = matmul(each.by_mean * mine, each.by_mean.mT)
        return scatter, matmul(flat, mine.mT).reshape(scatter.shape)


def score_places(template: Mixture) -> tuple[Mixture, Mixture]:
    """For each parameter: which of `Visit.score_factors`, and which row of the design."""
    (room, count, width), labels = template.slopes.shape, len(template.outcome.by_truth)
    shapes = ((room, count, 1), (room, count, count), (room, 1), (labels, count), (labels, 1))
    ends = np.cumsum([np.prod(shape) for shape in shapes], dtype=np.int32)
    parts = np.split(np.arange(ends[-1], dtype=np.int32), ends[:-1])
    slopes, roots, gates, by_truth, by_offset = map(np.reshape, parts, shapes)
    each, constant = np.arange(width, dtype=np.int32), np.int32(width - 1)

    def filled(*leaves: np.ndarray) -> Mixture:
        like = (*template[:3], *template.outcome)
        whole = [np.broadcast_to(leaf, x.shape) for leaf, x in zip(leaves, like, strict=True)]
        return Mixture(whole[0], whole[1], whole[2], Outcome(*whole[3:]), None)

    factors = filled(slopes, roots.mT, gates, by_truth, by_offset)
    return factors, filled(each, np.asarray(constant), each, np.asarray(constant), each)
