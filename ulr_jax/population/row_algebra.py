"""Algebra on one small matrix for each row, (k, k, ·), elementwise along the rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.tracing import AnyArray, contract, matmul, namespace, on_cpu, repeat_along

_LARGEST_SWEPT, _MOST_UNROLLED = 32, 12
_WORTH_UNROLLING = 2**14  # Numbers. With fewer, it would only add to what is compiled.

Pair = tuple[AnyArray, AnyArray]


def dot(left: AnyArray, right: AnyArray) -> AnyArray:
    """The matrix product, by NumPy if both are NumPy's."""
    return left @ right if namespace(left, right) is np else matmul(left, right)


def total(array: AnyArray, axis: int = 0) -> AnyArray:
    """The sum along an axis other than the rows'."""
    return array.sum(axis=axis)


def stretch(array: AnyArray, count: int, axis: int = 0) -> AnyArray:
    """`array` with a new axis, to multiply with one of `count` entries."""
    if isinstance(array, np.ndarray):
        return np.expand_dims(array, axis)
    return repeat_along(array, count, axis)


def over_rows(array: AnyArray, weights: AnyArray) -> AnyArray:
    """The weighted sum over the rows, which may share one entry."""
    return dot(array, weights.sum(keepdims=True) if array.shape[-1] == 1 else weights)


def diagonal(matrices: AnyArray) -> AnyArray:
    return namespace(matrices).diagonal(matrices).T


def outer(left: AnyArray, right: AnyArray) -> AnyArray:
    return stretch(left, len(right), 1) * stretch(right, len(left))


def times(matrices: AnyArray, vectors: AnyArray) -> AnyArray:
    """Each row's symmetric matrix times its vector, (k, m)."""
    if matrices.shape[-1] == 1:
        return dot(matrices[..., 0], vectors)
    if on_cpu() and len(vectors) <= _MOST_UNROLLED and matrices.size >= _WORTH_UNROLLING:
        # A CPU takes several times as long over one reduction with a broadcast in it. Without
        # the barrier, each user of the sum would compute it again.
        result = sum(matrices[at] * vectors[at][None] for at in range(len(vectors)))
        return result if isinstance(result, np.ndarray) else lax.optimization_barrier(result)
    return total(matrices * stretch(vectors, matrices.shape[1], 1))


def product(left: AnyArray, right: AnyArray) -> AnyArray:
    """Each row's matrix product."""
    if left.shape[-1] == 1:
        shared = left[..., 0]
        return (
            np.tensordot(shared, right, 1)
            if namespace(left, right) is np
            else contract(shared, right)
        )
    if namespace(left, right) is np:
        return np.einsum("ij...,jk...->ik...", left, right)
    if len(right) > _LARGEST_SWEPT:
        return jnp.moveaxis(matmul(jnp.moveaxis(left, -1, 0), jnp.moveaxis(right, -1, 0)), 0, -1)
    return total(stretch(left.swapaxes(0, 1), right.shape[1], 2) * stretch(right, len(left), 1))


def invert(matrices: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Positive definite matrices' inverses, and (k, ·) pivots whose product is the determinant.

    The pivots are given as logarithms, and only their sum has a derivative to rely on.
    """
    return _eliminate(matrices) if isinstance(matrices, np.ndarray) else _invert(matrices)


def solve(matrices: AnyArray, inverses: AnyArray, vectors: AnyArray) -> AnyArray:
    """`times(inverses, vectors)`, with a derivative that costs k² for each row and not k³."""
    if namespace(matrices, vectors) is np:
        return times(inverses, vectors)
    return _solve(matrices, inverses, vectors)


def _eliminate(matrices: AnyArray) -> tuple[AnyArray, AnyArray]:
    xp, size, variance = namespace(matrices), len(matrices), diagonal(matrices)
    if size == 1:
        return 1 / matrices, xp.log(variance)
    # At a unit diagonal, an exact cell and a missing one need no special case.
    unit = 1 / xp.sqrt(variance)  # A power takes several times as long.
    unit = outer(unit, unit)
    scaled, eye = matrices * unit, xp.eye(size, dtype=matrices.dtype)[:, :, None]
    if size > _LARGEST_SWEPT or matrices.shape[-1] == 1:
        root = linalg.inverse_root(scaled.T)
        pivots = xp.diagonal(root, axis1=1, axis2=2).T ** -2
        return dot(root.mT, root).T * unit, xp.log(pivots * variance)

    # Gauss-Jordan's whole step is one outer product, but for a 2 left on the diagonal.
    if xp is np:
        pivots, update = np.empty_like(variance), np.empty_like(scaled)
        for at in range(size):
            pivots[at], vector = scaled[at, at], scaled[at] - eye[at]
            scaled -= np.multiply(vector[:, None], vector / pivots[at], out=update)
        return (2 * eye - scaled) * unit, np.log(pivots * variance)

    # With the entries along one axis, the update compiles to one simple loop on a CPU.
    first, second = np.divmod(np.arange(size * size), size)

    def step(swept: Array, at: Array) -> tuple[Array, Array]:
        row = lax.dynamic_slice_in_dim(swept, at * size, size)
        vector = row - eye[at]
        vector, reduced, pivot = lax.optimization_barrier((vector, vector / row[at][None], row[at]))
        return swept - vector[first] * reduced[second], pivot

    swept, pivots = lax.scan(step, scaled.reshape(size * size, -1), jnp.arange(size))
    return (2 * eye - swept.reshape(matrices.shape)) * unit, jnp.log(pivots * variance)


_invert = jax.custom_jvp(_eliminate)


@_invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (inverses, pivots), (change,) = _invert(*primals), tangents
    moved = -product(inverses, product(inverses, change).swapaxes(0, 1))
    return (inverses, pivots), (moved.swapaxes(0, 1), total(inverses * change))


@jax.custom_jvp
def _solve(matrices: Array, inverses: Array, vectors: Array) -> Array:
    return times(inverses, vectors)


@_solve.defjvp
def _solve_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    solution = _solve(*primals)
    return solution, times(primals[1], tangents[2] - times(tangents[0], solution))
