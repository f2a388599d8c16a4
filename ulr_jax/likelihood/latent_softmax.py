"""The multinomial likelihood, averaged over each row's posterior for its true features."""

import functools
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.tracing import contract, matmul, pytree
from ulr_jax.uncertainty.cells import Block, safe_sqrt
from ulr_jax.uncertainty.conditioning import correlation_root, diagonal

LEAST_POINTS = 64
_MOST_POINTS = 512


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


def square_root(spread: Block) -> Block:
    """The sds for a block of variances, or the lower Cholesky factors of its covariances."""
    if spread.array.ndim == 2:
        return Block(safe_sqrt(spread.array), spread.columns)
    sd = safe_sqrt(diagonal(spread.array))
    return Block(sd[:, None] * correlation_root(spread.array), spread.columns)


@pytree
class LatentSoftmax(Latent):
    """The multinomial loss. Past two classes it has no closed form, and takes `normal_points`.

    Attributes:
        roots: The `square_root` of each of `spreads`.
    """

    roots: tuple[Block, ...]

    def calibration(self) -> Softmax:
        return Softmax(self.features, self.targets, self.weights, self.offset)

    @property
    def points(self) -> int:
        """How many points each row is averaged over; each posterior draw gets equally many."""
        draws = 1 if self.deviations is None else len(self.deviations.array)
        dimensions = sum(len(block.columns) for block in self.roots)
        wanted = min(max(LEAST_POINTS, 4 * dimensions), _MOST_POINTS)
        return 2 * draws * -(-wanted // (2 * draws)) if dimensions else draws

    def _scatter(self, params: Array) -> Array:
        """What each point adds to one class's logit, (points, 1 or m)."""
        total = jnp.zeros((self.points, 1), params.dtype)
        if self.deviations is not None:
            total += jnp.tile(self.drawn(params), (self.points // len(self.deviations.array), 1))
        ends = np.cumsum([len(block.columns) for block in self.roots])
        for block, end in zip(self.roots, ends, strict=True):
            coef, size = params[block.index], len(block.columns)
            if block.array.ndim == 2:
                loadings = coef[:, None] * block.array
            else:
                loadings = contract(coef, block.array)
            points = normal_points(self.points, int(ends[-1]))[:, end - size : end]
            total += matmul(points.astype(params.dtype), loadings)
        return total

    def logits(self, params: Array) -> Array:
        if len(params) == 2:
            offset = self.offset
            if offset is not None:
                offset = offset[1] - offset[0] if offset.ndim == 2 else None
            fields = (self.targets, self.weights, offset, self.spreads, self.deviations)
            lead = Latent(self.features, *fields).logits(params[1] - params[0])
            return jnp.stack([-lead, lead]) / 2
        each = self.predictor(params)[:, None] + jax.vmap(self._scatter)(params)
        return logsumexp(jax.nn.log_softmax(each, axis=0), axis=1) - np.log(self.points).item()

    def hessian(self, params: Array) -> Array:
        return self.hessian_by_columns(params, self.points)

    def null_params(self, shares: Array) -> Array:
        return self.calibration().null_params(shares)
