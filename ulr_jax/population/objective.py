"""A mixture's penalised likelihood, as a function of one vector of its free parameters."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.likelihood.datafit import Objective
from ulr_jax.population.component import Setting
from ulr_jax.population.em import Moments, em_step
from ulr_jax.population.mixture import Shape, Visit, score_places
from ulr_jax.population.population import Form, Mixture, Outcome
from ulr_jax.population.rows import map_first, ravel
from ulr_jax.population.study import Rows, varying_rows
from ulr_jax.row_blocks import block_of, block_size, map_rows
from ulr_jax.tracing import AnyArray, matmul, namespace, pytree, static

MAX_PARAMETERS = 1536
_LEAST_TILE = 64


class Evaluation(NamedTuple):
    """Minus the log posterior at one point.

    Attributes:
        likelihood: The rows' log likelihood alone.
        information: The sum of their scores' outer products (Berndt, Hall, Hall and Hausman,
            1974), plus the prior's curvature; zero if it was not asked for.
        prior_curvature: That diagonal.
        shape: Of the components.
        em_step: EM's change of the parameters; zero if it was not asked for.
    """

    value: Array
    gradient: Array
    likelihood: Array
    information: Array
    prior_curvature: Array
    shape: Shape
    em_step: Array


class Part(NamedTuple):
    """Some of the rows, which stand for more.

    Attributes:
        weights: (m,), zero for the others.
        reach: They lie among this many first rows.
    """

    weights: Array
    reach: Array


def ranks(template: Mixture, joint: AnyArray, live: AnyArray, varying: AnyArray) -> AnyArray:
    """For each flattened parameter, how many components bring it into use; or a huge number.

    `live` (k,) and `varying` (p,) say which columns and which rows of the design count.
    """
    xp, never = namespace(joint, live, varying), np.int32(2**30)
    room, labels = len(template.gates), len(template.outcome.by_truth)
    order = np.arange(1, room + 1, dtype=np.int32)
    lower = np.tri(len(live), dtype=bool) & live[:, None] & live[None]
    joint = xp.broadcast_to(joint, (labels, 1))

    def at(rank: AnyArray, used: AnyArray, like: AnyArray) -> AnyArray:
        return xp.broadcast_to(xp.where(used, rank, never), like.shape)

    one, outcome = np.int32(1), template.outcome
    each = Mixture(
        at(order[:, None, None], (live[:, None] & varying[None])[None], template.slopes),
        at(order[:, None, None], lower[None], template.covariances),
        at(np.maximum(order, 2)[:, None], varying[None], template.gates),
        Outcome(
            at(one, joint & live[None], outcome.by_truth),
            at(one, joint & varying[None], outcome.by_design),
        ),
        None,
    )
    return ravel(each)[0]


class Prior(NamedTuple):
    """Independent and weak, for each flattened parameter θ:

        −2 log density = precision · (θ − centre)² + [floor > 0] (floor / θ² + log θ²).

    The second term is for the roots' diagonals. It is one imaginary row of variance `floor`, and
    keeps a component from shrinking onto a few rows.
    """

    centre: Array
    precision: Array
    floor: Array

    @classmethod
    def around(cls, normal: Mixture, variance: Array, varying: Array) -> "Prior":
        """Each component's slopes are shrunk towards those of the one `normal`."""
        width, dtype = len(varying), variance.dtype
        slope, columns = (
            np.arange(width) < width - 1,
            jnp.maximum(varying.sum() - 1, 1).astype(dtype),
        )
        zeros = jax.tree.map(jnp.zeros_like, normal)

        def filled(like: Array, value: AnyArray) -> Array:
            return jnp.broadcast_to(value, like.shape).astype(dtype)

        precision = jax.tree.map(lambda leaf: filled(leaf, 0.02), normal)._replace(
            slopes=filled(normal.slopes, jnp.where(slope, 2 * columns, 0.02)),
            gates=filled(normal.gates, jnp.where(slope, 0.1 * columns, 0.05)),
        )
        floor = zeros._replace(covariances=filled(normal.covariances, jnp.diag(variance / 4)))
        return cls(
            *(ravel(part)[0] for part in (zeros._replace(slopes=normal.slopes), precision, floor))
        )

    def terms(self, params: Array) -> tuple[Array, Array, Array]:
        """Minus the log density, its derivative, and a positive curvature."""
        gap, scaled = params - self.centre, self.floor > 0
        root = jnp.where(scaled, params, 1)
        ratio = self.floor / (root * root)
        value = (self.precision * gap * gap + ratio + jnp.log(root * root)) / 2
        slope = self.precision * gap + jnp.where(scaled, (1 - ratio) / root, 0)
        return value, slope, self.precision + 3 * ratio / (root * root)


@pytree
class MixtureLoss(Objective):
    """Minus the log posterior, of the parameters at `index` in a flattened mixture of roots.

    Attributes:
        weights: (m,), summing to the number of independent rows.
        base: Gives the mixture's shapes, and its other parameters.
        index, rank: Of the parameters that may come into use; see `ranks`.
        prior: Of those.
        information: If it is known, what `hessian` gives at any point.
    """

    rows: Rows
    weights: Array
    form: Form
    setting: Setting
    base: Mixture
    index: Array
    rank: Array
    prior: Prior
    sharded: bool = static()
    information: Array | None = None

    @classmethod
    def of(
        cls,
        rows: Rows,
        weights: Array,
        form: Form,
        setting: Setting,
        base: Mixture,
        variance: Array,
        capacity: int,
        sharded: bool,
    ) -> "MixtureLoss":
        """For at most `capacity` parameters; `variance` is the `prior_variance`."""
        varying = varying_rows(rows.design, weights)
        rank = ranks(base, form.joint, setting.live, varying)
        index = jnp.argsort(rank, stable=True)[:capacity]
        prior = jax.tree.map(lambda leaf: leaf[index], Prior.around(base, variance, varying))
        return cls(rows, weights, form, setting, base, index, rank[index], prior, sharded)

    @property
    def free(self) -> Array:
        return self.rank <= self.form.components

    def with_components(self, count: Array) -> "MixtureLoss":
        return dataclasses.replace(self, form=self.form._replace(components=count))

    def pack(self, roots: Mixture) -> Array:
        return ravel(roots)[0][self.index]

    def unpack(self, params: Array) -> Mixture:
        flat, unravel = ravel(self.base)
        return unravel(flat.at[self.index].set(params, unique_indices=True))

    @property
    def _block(self) -> int:
        per_row = max(len(self.setting.live) ** 2, self.rows.evidence.numbers_per_row)
        return block_size(2 * max(per_row, len(self.rows.design), 8), self.sharded)

    def evaluate(self, params: Array, part: Part, informing: Part, em: Array) -> Evaluation:
        """On a `part` of the rows, with the information from those of them that are `informing`.

        `em` asks for EM's step. The cost follows the parts' reach and the components in use.
        There is no derivative.
        """
        roots, rows, dtype = self.unpack(params), len(self.weights), params.dtype
        size = -(-rows // -(-rows // self._block))
        tiles = int(np.clip(len(params) // _LEAST_TILE, 1, len(roots.gates) + 1))
        tile = -(-len(params) // tiles)
        places = jnp.pad(self._score_places(), ((0, 0), (0, tiles * tile - len(params))))
        pairs = np.transpose(np.tril_indices(tiles)).astype(np.int32) * tile
        used = -(-self.free.sum().astype(np.int32) // tile)

        def add_block(at: Array, state: tuple) -> tuple:
            data = (self.rows, jnp.stack([part.weights, informing.weights]))
            (block, weights), fresh = block_of(data, rows, at * size, size)
            weights = jnp.where(fresh[None], weights, 0)
            visit = Visit.of(roots, self.form, self.setting, block, map_first)

            def add_information(_: Array, old: tuple[Array, Array]) -> tuple[Array, Array]:
                damping = visit.damping(self.setting.live)
                factors, design = visit.score_factors(), block.design
                design = design * jnp.sqrt(weights[1] * damping)[None]

                def scores(first: Array) -> Array:
                    own = lax.dynamic_slice_in_dim(places, first, tile, axis=1)
                    return factors[own[0]] * design[own[1]]

                def add_tile(at: Array, gram: Array) -> Array:
                    corner = tuple(jnp.asarray(pairs)[at])
                    more = matmul(scores(corner[0]), scores(corner[1]).T)
                    more += lax.dynamic_slice(gram, corner, more.shape)
                    return lax.dynamic_update_slice(gram, more, corner)

                gram = lax.fori_loop(np.int32(0), used * (used + 1) // 2, add_tile, old[0])
                return gram, old[1] + visit.unseen(weights[1] * damping**2)

            def add_moments(_: Array, old: Moments) -> Moments:
                return jax.tree.map(jnp.add, old, Moments.of(visit, weights[0]))

            # Unlike a branch, a loop of no or one step leaves the Gram matrix in place.
            wanted = (at * size < informing.reach).astype(np.int32)
            sums = matmul(visit.log_likelihood, weights[0]), *visit.sums(weights[0], map_first)
            return (
                jax.tree.map(jnp.add, state[0], sums),
                lax.fori_loop(np.int32(0), wanted, add_information, state[1]),
                lax.fori_loop(np.int32(0), em.astype(np.int32), add_moments, state[2]),
            )

        zeros = jax.tree.map(jnp.zeros_like, roots._replace(by_label=None))
        start = (
            (jnp.zeros((), dtype), zeros, Shape.zeros(roots)),
            (jnp.zeros((tiles * tile,) * 2, dtype), zeros.covariances),
            Moments.zeros(roots),
        )
        (likelihood, score, shape), (gram, unseen), moments = lax.fori_loop(
            np.int32(0), -(-part.reach // size), add_block, start
        )
        value, gradient, curvature = self._with_prior(params, likelihood, score)

        def information() -> Array:
            lower = gram[: len(params), : len(params)]
            whole = jnp.where(jnp.tri(len(params), dtype=bool), lower, lower.T)
            return self._information(whole, unseen, curvature)

        blank = jnp.zeros((len(params),) * 2, dtype)
        known = lax.cond(informing.reach > 0, information, lambda: blank)
        step = lax.cond(
            em, lambda: self._em_step(roots, gradient, score, moments), lambda: 0 * params
        )
        return Evaluation(value, gradient, likelihood, known, curvature, shape, step)

    def _em_step(self, roots: Mixture, gradient: Array, score: Mixture, moments: Moments) -> Array:
        zeros = jax.tree.map(jnp.zeros_like, self.base)
        spread = dataclasses.replace(self, base=zeros).unpack
        rise = spread(-gradient)._replace(covariances=score.covariances)
        # What is not a parameter has no precision, and must not make a matrix singular.
        prior = jax.tree.map(lambda leaf: leaf + 1e-6, spread(self.prior.precision))
        prior = prior._replace(covariances=spread(self.prior.floor).covariances)
        step = self.pack(em_step(roots, rise, moments, prior))
        return jnp.where(self.free & jnp.isfinite(step), step, 0)

    def _score_places(self) -> Array:
        """(2, P): the `score_places` of the parameters."""
        return jnp.asarray([ravel(places)[0] for places in score_places(self.base)])[:, self.index]

    def _with_prior(
        self, params: Array, likelihood: Array, score: Mixture
    ) -> tuple[Array, Array, Array]:
        """The value and the gradient; and the prior's curvature."""
        value, slope, curvature = self.prior.terms(params)
        gradient = jnp.where(self.free, slope - self.pack(score), 0)
        return jnp.where(self.free, value, 0).sum() - likelihood, gradient, curvature

    def _information(self, gram: Array, unseen: Array, curvature: Array) -> Array:
        whole, free = gram + self._unseen_curvature(unseen), self.free
        return linalg.add_diagonal(jnp.where(free[:, None] & free[None], whole, 0), curvature)

    def _unseen_curvature(self, unseen: Array) -> Array:
        """From `Visit.unseen`. A root's columns act as slopes on further regressors would."""
        levels, axes = linalg.eigh(unseen)
        positive = matmul(axes * jnp.maximum(levels, 0)[:, None], axes.mT)
        room, count, width = self.base.slopes.shape
        component, column, regressor = np.indices((room, count, width + count), np.int32)
        others = jax.tree.map(lambda leaf: np.full(leaf.shape, -1, np.int32), self.base)

        def of_each(ids: np.ndarray) -> Array:
            both = others._replace(slopes=ids[..., :width], covariances=ids[..., width:])
            return jnp.asarray(ravel(both)[0])[self.index]

        group, line = (
            of_each(component * (width + count) + regressor),
            of_each(component * count + column),
        )
        whole = positive.reshape(-1, count)[line][:, line % count]
        return jnp.where((group[:, None] == group[None]) & (group >= 0)[None], whole, 0)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        roots = self.unpack(params)

        def sums(rows: Rows, weights: Array) -> tuple[None, tuple[Array, Mixture]]:
            visit = Visit.of(roots, self.form, self.setting, rows)
            return None, (matmul(visit.log_likelihood, weights), visit.sums(weights)[0])

        return self._with_prior(params, *map_rows(sums, self.rows, self.weights, self._block)[1])[
            :2
        ]

    def hessian(self, params: Array) -> Array:
        if self.information is not None:
            return self.information
        roots, (factor, row) = self.unpack(params), self._score_places()

        def sums(rows: Rows, weights: Array) -> tuple[None, tuple[Array, Array]]:
            visit = Visit.of(roots, self.form, self.setting, rows)
            scores, damping = visit.score_factors()[factor], visit.damping(self.setting.live)
            scores *= rows.design[row]
            gram = matmul(scores * (weights * damping)[None], scores.T)
            return None, (gram, visit.unseen(weights * damping**2))

        gram, unseen = map_rows(sums, self.rows, self.weights, self._block)[1]
        return self._information(gram, unseen, self.prior.terms(params)[2])
