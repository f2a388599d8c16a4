"""Each row's true features given its readings, under a normal prior.

Rows lie along the last axis, so the small matrices of all rows are worked on elementwise, a
cache-sized block of rows at a time. An axis of length one stands for all rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.tracing import matmul, on_cpu, repeat_along, sum_along
from ulr_jax.uncertainty.cells import FAR
from ulr_jax.uncertainty.skew import Truncated, truncate

_LARGEST_SWEPT = 32
_MATCHING_ROUNDS = 3


class Evidence(NamedTuple):
    """What is known of k noisy columns, of which the last b are intervals.

    Attributes:
        values: (k, m).
        sd: (k, ·) of each error, given the row's other errors.
        coupling: (k, k, ·) off-diagonal of the errors' precision, at a unit diagonal; or None.
        ends: (2, b, m), or None.
    """

    values: Array
    sd: Array
    coupling: Array | None
    ends: Array | None


class Conditional(NamedTuple):
    """The posterior's mean minus the prior's, its covariance, and each interval's marginal."""

    shift: Array
    covariance: Array
    marginals: Truncated | None = None


def diagonal(matrices: Array) -> Array:
    """(k, ·) of (k, k, ·)."""
    return jnp.diagonal(matrices).T


def identity(size: int, dtype: Any) -> Array:
    return jnp.eye(size, dtype=dtype)[:, :, None]


def invert(matrices: Array) -> Array:
    """The inverses of (k, k, ·) positive definite matrices with a unit diagonal."""
    size = len(matrices)
    eye = identity(size, matrices.dtype)
    if size == 1:
        return matrices
    if size > _LARGEST_SWEPT or matrices.shape[-1] == 1:
        return linalg.general_inverse(matrices.T).T

    # With the entries along one axis, jaxlib 0.10 runs the update ten times as fast on CPU.
    first, second = np.divmod(np.arange(size * size), size)

    def eliminate(swept: Array, at: Array) -> tuple[Array, None]:
        # Gauss-Jordan's whole step is one outer product, but for a 2 left on the diagonal.
        row = lax.dynamic_slice_in_dim(swept, at * size, size)
        vector = row - eye[at]
        vector, scaled = lax.optimization_barrier((vector, vector / row[at][None]))
        return swept - vector[first] * scaled[second], None

    swept = lax.scan(eliminate, matrices.reshape(size * size, -1), jnp.arange(size))[0]
    return 2 * eye - swept.reshape(matrices.shape)


def times(matrices: Array, vectors: Array) -> Array:
    """Each row's (k, k, ·) symmetric matrix times its vector, (k, m)."""
    if matrices.shape[-1] == 1:
        return matmul(matrices[..., 0], vectors)
    return sum_along(matrices * repeat_along(vectors, matrices.shape[1], 1))


def _condition_on_readings(
    precision: Array, gaps: Array, sd: Array, coupling: Array | None
) -> Conditional:
    """The normal posterior, for readings `gaps` away from the prior's mean.

    The posterior's precision is scaled to a unit diagonal, in which form an exact cell (sd 0) and
    a missing one (sd `FAR`) need no special case, and neither loses digits.
    """
    own = jnp.diagonal(precision)[:, None]
    others = precision - jnp.diag(own[:, 0])
    trust = lax.rsqrt(1 + own * sd * sd)
    width = sd * trust
    alone = trust * trust * gaps
    outer = repeat_along(width, len(width), 1) * repeat_along(width, len(width))
    scaled = identity(len(sd), sd.dtype) + others[:, :, None] * outer
    pull = -width * matmul(others, alone)
    if coupling is not None:
        scaled += coupling * trust[:, None] * trust[None]
        pull += trust * times(coupling, own * width * trust * gaps)
    inverse = invert(scaled)
    return Conditional(alone + width * times(inverse, pull), inverse * outer)


def condition(prior_mean: Array, precision: Array, evidence: Evidence) -> Conditional:
    """The posterior under a prior of (k, m) means and one (k, k) precision.

    An interval enters as the normal reading that gives its cell the right mean and variance,
    given the rest of the row (expectation propagation).
    """
    gaps, sd, coupling = evidence.values - prior_mean, evidence.sd, evidence.coupling
    if evidence.ends is None:
        return _condition_on_readings(precision, gaps, sd, coupling)
    first = len(gaps) - evidence.ends.shape[1]
    low, high = evidence.ends - prior_mean[None, first:]
    own = jnp.diagonal(precision)[first:, None]
    others = (precision - jnp.diag(jnp.diagonal(precision)))[:, first:, None]

    def match(state: tuple[Conditional, Array, Array], _: None) -> tuple[Any, None]:
        posterior = _condition_on_readings(precision, state[1], state[2], coupling)
        # What the rest of the row says of each interval's cell. An exact cell has no use for it.
        variance = diagonal(posterior.covariance)[first:]
        explained = sum_along(others * posterior.covariance[:, first:])
        uncertain = variance > 1e-12
        rest = own + jnp.where(uncertain, explained / jnp.where(uncertain, variance, 1), 0)
        rest = jnp.maximum(rest, 1e-6 * own)
        mean = posterior.shift[first:] - matmul(precision[first:], posterior.shift) / rest
        rule = truncate(mean, lax.rsqrt(rest), low, high)
        offset, spread = rule.moments(rule.offsets)
        matched_mean = rule.anchor + rule.half_width * offset
        matched_sd = rule.half_width * jnp.sqrt(spread)
        gained = jnp.maximum(1 - rest * matched_sd**2, 1e-6)
        gaps = state[1].at[first:].set(mean + (matched_mean - mean) / gained)
        sd = state[2].at[first:].set(matched_sd * lax.rsqrt(gained))
        marginals = rule._replace(anchor=rule.anchor + prior_mean[first:])
        return (posterior._replace(marginals=marginals), gaps, sd), None

    # A turn conditions on the readings that the turn before it matched.
    turns = 1 + (1 if len(gaps) - first == 1 else _MATCHING_ROUNDS)
    sd = jnp.broadcast_to(sd, gaps.shape).at[first:].set(jnp.minimum((high - low) / 12**0.5, FAR))
    shapes = jax.eval_shape(lambda: match((None, gaps, sd), None)[0][0])  # type: ignore[arg-type]
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return lax.scan(match, (blank, gaps, sd), length=turns)[0][0]


class RowBlocks(NamedTuple):
    """How the rows are cut into blocks of one size."""

    rows: int
    blocks: int
    size: int

    @classmethod
    def plan(cls, rows: int, numbers_per_row: int) -> "RowBlocks":
        most = max(256, (2**16 if on_cpu() else 2**25) // numbers_per_row)
        blocks = max(1, -(-rows // most))
        return cls(rows, blocks, -(-rows // blocks))

    def split(self, tree: Any) -> Any:
        """From (..., m) arrays to (blocks, ..., size), padded with zeros."""

        def cut(array: Array) -> Array:
            if array.shape[-1] != self.rows or self.blocks == 1:
                return jnp.broadcast_to(array, (self.blocks, *array.shape))
            padding = [(0, 0)] * (array.ndim - 1) + [(0, self.blocks * self.size - self.rows)]
            shaped = jnp.pad(array, padding).reshape(*array.shape[:-1], self.blocks, self.size)
            return jnp.moveaxis(shaped, -2, 0)

        return jax.tree.map(cut, tree)

    def gather(self, tree: Any) -> Any:
        """The inverse of `split`."""

        def glue(array: Array) -> Array:
            if array.shape[-1] != self.size or self.blocks == 1:
                return array[0]
            return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], -1)[..., : self.rows]

        return jax.tree.map(glue, tree)


def map_blocks(function: Callable[[Any], Any], blocks: Any) -> Any:
    """`function` of each block. Derivatives recompute a block, rather than hold all its steps."""
    if len(jax.tree.leaves(blocks)[0]) == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda a: a[0], blocks)))
    return lax.map(jax.checkpoint(function), blocks)


def embed(correlations: Any, columns: tuple[int, ...], dtype: Any) -> Array:
    """The (k, k, ·) correlations among `columns`, from the blocks that have some."""
    rows = max((block.array.shape[-1] for block in correlations), key=lambda count: count != 1)
    whole = jnp.broadcast_to(identity(len(columns), dtype), (len(columns), len(columns), rows))
    for block in correlations:
        at = np.array([columns.index(column) for column in block.columns])
        whole = whole.at[np.ix_(at, at)].set(block.array)
    return _invertible(whole)


def _invertible(correlations: Array) -> Array:
    """With a unit diagonal, and just short of any perfect correlation."""
    eye = identity(len(correlations), correlations.dtype)
    return jnp.where(eye > 0, 1, (1 - jnp.finfo(eye.dtype).eps ** 0.6) * correlations)


def correlation_root(covariances: Array) -> Array:
    """The lower Cholesky factors of the correlations in (k, k, ·) covariances."""
    variance = diagonal(covariances)
    unit = lax.rsqrt(jnp.where(variance > 1e-20, variance, 1))
    correlations = _invertible(covariances * unit[:, None] * unit[None])
    return jnp.moveaxis(linalg.cholesky(correlations.T), 0, -1)
