"""A mixture's penalised likelihood, as a function of one vector of its free parameters."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax import linalg
from ulr_jax.likelihood.datafit import Objective
from ulr_jax.population.mixture import Setting, score_rows
from ulr_jax.population.population import Form, Mixture, Outcome
from ulr_jax.population.rows import ravel
from ulr_jax.population.study import Rows, varying_rows
from ulr_jax.row_blocks import block_size, map_rows
from ulr_jax.tracing import AnyArray, matmul, namespace, pytree, static

MAX_PARAMETERS = 1536


class Evaluation(NamedTuple):
    """Minus the log posterior at one point.

    Attributes:
        likelihood: The rows' log likelihood alone.
        information: The sum of their scores' outer products (Berndt, Hall, Hall and Hausman,
            1974), plus the prior's curvature; zero for the rows if it was not asked for.
        prior_curvature: That diagonal.
        shape: As in `Scored`.
    """

    value: Array
    gradient: Array
    likelihood: Array
    information: Array
    prior_curvature: Array
    shape: Array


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

    def evaluate(self, params: Array, informed: AnyArray = False) -> Evaluation:
        """`informed` asks for the information."""
        roots, size = self.unpack(params), len(params)

        def one_block(rows: Rows, weights: Array) -> tuple[None, tuple[Array, ...]]:
            scored = score_rows(roots, self.form, self.setting, rows, weights)
            leaves = [leaf.reshape(-1, len(weights)) for leaf in jax.tree.leaves(scored.scores)]
            scores = jnp.concatenate(leaves)[self.index]
            gram = blank = jnp.zeros((size, size), params.dtype)

            def outer_products() -> Array:
                return matmul(scores * (weights * scored.damping)[None], scores.T)

            if informed is not False:
                gram = jax.lax.cond(informed, outer_products, lambda: blank)
            return None, (
                matmul(scored.log_likelihood, weights),
                matmul(scores, weights),
                gram,
                scored.shape,
                scored.unseen,
            )

        per_row = max(len(self.setting.live) ** 2, self.rows.evidence.numbers_per_row, size // 8)
        likelihood, score, gram, shape, unseen = map_rows(
            one_block, self.rows, self.weights, block_size(2 * per_row, self.sharded)
        )[1]
        if informed is not False:
            gram += jax.lax.cond(
                informed, self._unseen_curvature, lambda _: jnp.zeros_like(gram), unseen
            )
        value, slope, curvature = self.prior.terms(params)
        free = self.free
        return Evaluation(
            jnp.where(free, value, 0).sum() - likelihood,
            jnp.where(free, slope - score, 0),
            likelihood,
            jnp.where(free[:, None] & free[None], gram, 0) + jnp.diag(curvature),
            curvature,
            shape,
        )

    def _unseen_curvature(self, unseen: Array) -> Array:
        """From `Scored.unseen`. A root's columns act as slopes on further regressors would."""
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
        return self.evaluate(params)[:2]

    def hessian(self, params: Array) -> Array:
        known = self.information
        return self.evaluate(params, True).information if known is None else known
