"""Factorisations of small dense matrices. No other module calls JAX's linear algebra.

On CPU, a batched LAPACK call hands its batch to XLA's thread pool and waits for it, so as many
such calls at once as the pool has threads wait for each other for ever. Here LAPACK gets one
matrix at a time, under any `vmap`, and derivatives are matrix products. Accelerators keep their
batched calls.

Every function takes any leading batch axes. NumPy input is computed by NumPy. A matrix that is
not finite, or not positive definite where it must be, gives NaN and leaves the others alone.
"""

import functools
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ulr_jax.tracing import AnyArray, host_or_device, matmul


@host_or_device
def cholesky(xp: ModuleType, a: AnyArray) -> AnyArray:
    """The lower triangular L with L Lᵀ = `a`, which is symmetric and positive definite."""
    a = _symmetric(xp, a)
    return _on_host(np.linalg.cholesky, a) if xp is np else _root(a)


@host_or_device
def inverse_root(xp: ModuleType, a: AnyArray) -> AnyArray:
    """The inverse of `cholesky(a)`."""
    a = _symmetric(xp, a)
    return _on_host(_host_inverse_root, a) if xp is np else _inverse_root(a)


@host_or_device
def inverse(xp: ModuleType, a: AnyArray) -> AnyArray:
    """The inverse of a positive definite matrix, whatever the scales of its rows."""
    scale = xp.diagonal(a if xp is np else lax.stop_gradient(a), axis1=-2, axis2=-1) ** -0.5
    root = inverse_root(scale[..., :, None] * a * scale[..., None, :]) * scale[..., None, :]
    return (np.matmul if xp is np else matmul)(root.mT, root)


@host_or_device
def eigh(xp: ModuleType, a: AnyArray) -> tuple[AnyArray, AnyArray]:
    """A symmetric matrix's ascending eigenvalues, and its eigenvectors as columns.

    Both are constants to JAX's derivatives.
    """
    a = _symmetric(xp, a)
    finite = xp.isfinite(a).all(axis=(-2, -1), keepdims=True)
    a = xp.where(finite, a, 0)
    values, vectors = np.linalg.eigh(a) if xp is np else _eigen(lax.stop_gradient(a))
    return xp.where(finite[..., 0], values, np.nan), xp.where(finite, vectors, np.nan)


def solve(a: Array, right: Array) -> Array:
    """x with `a` x = `right`, for JAX arrays (..., n, n) and (..., n). It has no derivative.

    It reads only the lower triangle of `a`, and costs a quarter of what an inverse does.
    """
    return _solve(*lax.stop_gradient((a, right)))


@jax.custom_jvp
def general_inverse(a: Array) -> Array:
    """The inverse of a JAX matrix that need not be symmetric."""
    return _general_inverse(a)


@general_inverse.defjvp
def _general_inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = general_inverse(*primals)
    return result, -matmul(matmul(result, tangents[0]), result)


def diagonal(a: Array) -> Array:
    """Of one JAX matrix. Unlike `jnp.diagonal`, which gathers, it fuses with its neighbours."""
    return jnp.where(_identity(len(a), bool), a, 0).sum(axis=1)


def add_diagonal(a: Array, values: Array) -> Array:
    """`a + jnp.diag(values)`, in one kernel."""
    return jnp.where(_identity(len(a), bool), a + values[None, :], a)


def _identity(size: int, dtype: jax.typing.DTypeLike) -> AnyArray:
    # A constant needs no kernel, but a large one would bloat the program.
    return (np if size <= 64 else jnp).eye(size, dtype=dtype)


def _symmetric(xp: ModuleType, a: AnyArray) -> AnyArray:
    a = a if jnp.issubdtype(a.dtype, jnp.floating) else a.astype(float)
    return xp.where(xp.isfinite(a), a / 2 + a.mT / 2, np.nan)


def _on_host(function: Callable[[np.ndarray], np.ndarray], a: np.ndarray) -> np.ndarray:
    """NumPy refuses a whole batch for one bad matrix, and passes some that hold a NaN."""
    try:
        result = function(a)
    except np.linalg.LinAlgError:
        return np.stack([_on_host(function, part) for part in a]) if a.ndim > 2 else a * np.nan
    return np.where(np.isfinite(result).all(axis=(-2, -1), keepdims=True), result, np.nan)


def _host_inverse_root(a: np.ndarray) -> np.ndarray:
    # The transpose is upper triangular, so that elimination exchanges no rows.
    return np.linalg.inv(np.linalg.cholesky(a).mT).mT


def _one_at_a_time[T](function: Callable[..., T]) -> Callable[..., T]:
    """Extends a function of one matrix, and of further arrays, to leading axes and to `vmap`."""

    @custom_vmap
    @functools.wraps(function)
    def run(*arrays: Array) -> T:
        batch = arrays[0].shape[:-2]
        if not batch:
            return function(*arrays)
        flat = [array.reshape(np.prod(batch), *array.shape[len(batch) :]) for array in arrays]
        results = lax.platform_dependent(
            *flat,
            cpu=lambda *flat: lax.map(lambda member: function(*member), flat),
            default=jax.vmap(function),
        )
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    @run.def_vmap
    def add_axis(size: int, mapped: list[bool], *arrays: Array) -> tuple[T, T]:
        pairs = zip(mapped, arrays, strict=True)
        results = run(*(x if flag else jnp.broadcast_to(x, (size, *x.shape)) for flag, x in pairs))
        return results, jax.tree.map(lambda _: True, results)

    return run


def _factorise(a: Array) -> Array:
    return lax.linalg.cholesky(a, symmetrize_input=False)


def _divide(lower: Array, right: Array, transpose: bool = False) -> Array:
    return lax.linalg.triangular_solve(
        lower, right, left_side=True, lower=True, transpose_a=transpose
    )


def _all_or_nothing(triangle: Array) -> Array:
    # A failure anywhere reaches the last pivot.
    return jnp.where(triangle[..., -1:, -1:] > 0, triangle, jnp.nan)


@_one_at_a_time
def _solve(a: Array, right: Array) -> Array:
    lower = _factorise(a)
    return _divide(lower, _divide(lower, right[:, None]), transpose=True)[:, 0]


@_one_at_a_time
def _factorise_and_invert(a: Array) -> Array:
    return _divide(_factorise(a), _identity(len(a), a.dtype))


_eigen = _one_at_a_time(lambda a: tuple(jnp.linalg.eigh(a, symmetrize_input=False)))
_general_inverse = _one_at_a_time(lambda a: jnp.linalg.inv(a))
_factorise_each = _one_at_a_time(_factorise)


@jax.custom_jvp
def _root(a: Array) -> Array:
    return _all_or_nothing(_factorise_each(a))


@jax.custom_jvp
def _inverse_root(a: Array) -> Array:
    return _all_or_nothing(_factorise_and_invert(a))


def _relative_change(whitener: Array, change: Array) -> Array:
    """L⁻¹ dL, from L⁻¹ and the change of L Lᵀ: the lower half of L⁻¹ dA L⁻ᵀ."""
    size = change.shape[-1]
    half = jnp.tri(size, dtype=change.dtype) - jnp.eye(size, dtype=change.dtype) / 2
    return matmul(matmul(whitener, change), whitener.mT) * jnp.broadcast_to(half, change.shape)


@_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    lower = _root(*primals)
    return lower, matmul(lower, _relative_change(_inverse_root(*primals), *tangents))


@_inverse_root.defjvp
def _inverse_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    whitener = _inverse_root(*primals)
    return whitener, -matmul(_relative_change(whitener, *tangents), whitener)
