"""The inverse of a fit's curvature, accurate in float32 and aware of flat directions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.likelihood.datafit import Objective
from ulr_jax.tracing import map_in_blocks, matmul


class Whitening(NamedTuple):
    """Directions in the flattened parameters, as columns.

    Attributes:
        root: R, such that R Rᵀ is a generalised inverse of the penalised Hessian.
        information: Rᵀ H R for the Hessian H of the loss alone.
        flat: The directions without curvature, orthonormal in units of `scale`; else zero.
        scale: The step in each parameter that meets unit curvature; 0 if it is held fixed.
        rank: How many directions the data determine.
    """

    root: Array
    information: Array
    flat: Array
    scale: Array
    rank: Array


def whiten(loss: Objective, ridge: Array, params: Array, active: Array, block: int) -> Whitening:
    """For the `active` parameters, with `block` Hessian-vector products at a time.

    Forming a Hessian squares the features' condition number, which costs float32 most of its
    digits. So it only gives a basis, in which products with the rows measure the curvature again.
    """
    eps, ridge, active = jnp.finfo(params.dtype).eps, ridge.ravel(), active.ravel()
    rough = lax.stop_gradient(loss.hessian(params) + jnp.diag(ridge))
    diagonal = jnp.diagonal(rough)
    curved = active & (diagonal > jnp.finfo(params.dtype).tiny ** 0.7)
    scale = jnp.where(curved, lax.rsqrt(jnp.where(curved, diagonal, 1)), 0)
    # Fixed parameters get unit curvature, and their rows of the basis are then zero.
    idle = (~curved).astype(params.dtype)
    values, vectors = _eigen(scale[:, None] * rough * scale[None, :] + jnp.diag(idle))
    floor = 64 * eps * values[-1]
    unscaled = vectors * lax.rsqrt(jnp.maximum(jnp.abs(values), floor))[None, :]
    basis = scale[:, None] * unscaled

    product = loss.hessian_product(params)
    images = map_in_blocks(lambda step: product(step.reshape(params.shape)).ravel(), basis.T, block)
    information = matmul(images, basis)
    information = (information + information.T) / 2
    whole = information + matmul(basis.T * ridge[None, :], basis)
    whole += matmul(unscaled.T * idle[None, :], unscaled)
    values, vectors = _eigen(lax.stop_gradient(whole))
    # Curvature under eps is less than the solvers' own damping: the fit did not settle there.
    kept = values * floor > eps
    mix = vectors * jnp.where(kept, lax.rsqrt(jnp.where(kept, values, 1)), 0)[None, :]
    # Zero in value, this carries the derivative, which repeated eigenvalues would not have.
    mix -= matmul(mix, matmul(mix.T, matmul(whole - lax.stop_gradient(whole), mix))) / 2

    flat = matmul(basis, jnp.where(kept[None, :], 0, vectors)) * jnp.sqrt(floor)
    lost = active & ~curved
    return Whitening(
        matmul(basis, mix),
        matmul(mix.T, matmul(information, mix)),
        jnp.where(lost[:, None], 1, flat),
        jnp.where(lost, 1, scale),
        kept.sum().astype(idle.dtype) - idle.sum(),
    )


def square_root(matrix: Array) -> Array:
    """L with L Lᵀ = `matrix`, which may be singular. It has no derivative."""
    values, vectors = _eigen(lax.stop_gradient(matrix))
    return vectors * jnp.sqrt(jnp.maximum(values, 0))[None, :]


def _eigen(matrix: Array) -> tuple[Array, Array]:
    # An invalid fit is reported through its status; LAPACK is spared its NaN.
    return linalg.eigh(jnp.where(jnp.isfinite(matrix), matrix, 0))
