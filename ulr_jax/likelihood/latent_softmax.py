"""The multinomial likelihood, averaged over each row's posterior for its true features."""

import functools
import math
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp

from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.measurement.description import safe_sqrt
from ulr_jax.measurement.posterior import Posterior, row_roots
from ulr_jax.tracing import contract, map_in_blocks, matmul, pytree, repeat_along

LEAST_POINTS = 64
_MOST_POINTS = 512
_MOST_TABULATED = 16


@functools.lru_cache(maxsize=16)
def normal_points(count: int, dimensions: int) -> np.ndarray:
    """(count, dimensions) fixed points that stand for a standard normal.

    They are a Latin hypercube in mirrored pairs, and where there are enough of them, their
    covariance is exactly the identity.
    """
    half, generator = count // 2, np.random.RandomState(0)
    sizes = [NormalDist().inv_cdf(0.5 + (rank + 0.5) / count) for rank in range(half)]
    points = np.stack([generator.permutation(sizes) for _ in range(dimensions)], axis=1)
    points *= generator.choice([-1, 1], points.shape)
    if half >= 2 * dimensions:
        left, _, right = np.linalg.svd(points, full_matrices=False)
        points = left @ right * half**0.5
    return np.concatenate([points, -points])


def _points_for(live: Array, count: int) -> Array:
    """(count, n): `normal_points` in the `live` dimensions, so that idle ones change nothing."""
    size = len(live)
    if size > _MOST_TABULATED:
        return jnp.asarray(normal_points(count, size))
    table = np.zeros((size + 1, count, size))
    for used in range(1, size + 1):
        table[used, :, :used] = normal_points(count, used)
    return jnp.asarray(table)[live.sum()][:, jnp.maximum(jnp.cumsum(live) - 1, 0)]


class Roots(NamedTuple):
    """Square roots of a `Posterior`'s normal parts.

    Attributes:
        components: (C, k, k, ·).
        spreads: Sds, (n, ·), or Cholesky factors, (n, n, ·).
    """

    components: Array
    spreads: tuple[Array, ...]

    @classmethod
    def of(cls, posterior: Posterior) -> "Roots":
        whole = posterior.covariances()
        arrays = [jnp.asarray(spread.array) for spread in posterior.spreads]
        spreads = tuple(
            safe_sqrt(array) if array.ndim == 2 else row_roots(array) for array in arrays
        )
        return cls(lax.map(row_roots, whole) if len(posterior.placement) else whole, spreads)


@pytree
class LatentSoftmax(Latent):
    """The multinomial loss. Past two classes it has no closed form, and takes `normal_points`."""

    roots: Roots

    def calibration(self) -> Softmax:
        return Softmax(self.features, self.targets, self.weights, self.offset)

    @property
    def points(self) -> int:
        """How many points a component is averaged over; each posterior draw gets equally many."""
        deviations = self.posterior.deviations
        draws = 1 if deviations is None else len(deviations.array)
        dimensions = len(self.posterior.placement) + sum(map(len, self.roots.spreads))
        wanted = min(max(LEAST_POINTS, 4 * dimensions), _MOST_POINTS)
        return 2 * draws * -(-wanted // (2 * draws)) if dimensions else draws

    def _scatter(self, coef: Array, root: Array, offsets: Array | None) -> Array:
        """What each point of one component adds to one class's logit, (points, 1 or m)."""
        posterior, own = self.posterior, matmul(self.posterior.placement, coef)
        total = jnp.zeros((self.points, 1), coef.dtype)
        if offsets is not None:
            total += matmul(own, offsets)[None]
        if posterior.deviations is not None:
            total += jnp.tile(
                posterior.drawn(coef), (self.points // len(posterior.deviations.array), 1)
            )
        loadings, live = [contract(own, root)], [(posterior.placement != 0).any(axis=1)]
        for spread, array in zip(posterior.spreads, self.roots.spreads, strict=True):
            part = coef[spread.index]
            loadings.append(part[:, None] * array if array.ndim == 2 else contract(part, array))
            live.append((array != 0).any(axis=range(1, array.ndim)))
        if not sum(map(len, live)):
            return total
        points, first = _points_for(jnp.concatenate(live), self.points).astype(coef.dtype), 0
        for block in loadings:
            total += matmul(points[:, first : first + len(block)], block)
            first += len(block)
        return total

    def logits(self, params: Array) -> Array:
        if len(params) == 2:
            offset = self.offset
            if offset is not None:
                offset = offset[1] - offset[0] if offset.ndim == 2 else None
            binary = Latent(self.features, self.targets, self.weights, offset, self.posterior)
            lead = binary.logits(params[1] - params[0])
            return jnp.stack([-lead, lead]) / 2
        predictor = self.predictor(params)

        def log_probabilities(component: tuple[Array, Array | None]) -> Array:
            scatter = jax.vmap(lambda coef: self._scatter(coef, *component))(params[:, :-1])
            each = jax.nn.log_softmax(repeat_along(predictor, self.points, 1) + scatter, axis=0)
            return logsumexp(each, axis=1) - math.log(self.points)

        return self.over_components(
            log_probabilities, (self.roots.components, self.posterior.offsets)
        )

    def hessian(self, params: Array) -> Array:
        return softmax_information(self, params, self.points)

    def null_params(self, shares: Array) -> Array:
        return self.calibration().null_params(shares)


def softmax_information(datafit: Latent, params: Array, points: int) -> Array:
    """Fisher's information, from the logits' derivatives, a bounded number at a time."""
    logits, push = jax.linearize(datafit.logits, params)
    pull, curvature = jax.linear_transpose(push, params), datafit.calibration().curvature_at(logits)
    block = 2**21 // (points * datafit.targets.size)
    units = jnp.eye(params.size, dtype=params.dtype).reshape(-1, *params.shape)
    return map_in_blocks(lambda unit: pull(curvature(push(unit)))[0].ravel(), units, block)
