"""What is known of each row's true features, once its readings and the population are combined."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.measurement.description import FAR, correlation_root, safe_sqrt
from ulr_jax.measurement.readings import Columns
from ulr_jax.tracing import AnyArray, contract, matmul, pytree, repeat_along


def row_roots(covariances: Array) -> Array:
    """The lower Cholesky factors of (k, k, ·) covariances, which may be singular."""
    variance = jnp.diagonal(covariances).T
    sd, unit = safe_sqrt(variance)[:, None], lax.rsqrt(jnp.where(variance > 1e-20, variance, 1))
    return sd if len(sd) == 1 else sd * correlation_root(covariances * unit[:, None] * unit[None])


def each_component[T](function: Callable[[Any], T], inputs: Any, log_shares: AnyArray | None) -> T:
    """`function` of each component's part of `inputs`, stacked.

    A component that has no share in any row costs nothing, and gives zeros.
    """
    first = jax.tree.map(lambda leaf: leaf[0], inputs)
    if log_shares is None:
        return jax.tree.map(lambda leaf: leaf[None], function(first))
    function = jax.jit(jax.checkpoint(function), inline=True)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first))
    used = (log_shares > -FAR / 2).any(axis=1)
    return lax.map(lambda x: lax.cond(x[0], function, lambda _: blank, x[1]), (used, inputs))


def _along(vector: Array, arrays: AnyArray) -> Array:
    """vector · each of (C, n, ·) arrays. Without the batch axis, XLA would transpose a copy."""
    return matmul(jnp.broadcast_to(vector, (len(arrays), 1, len(vector))), arrays)[:, 0]


def _blend(arrays: AnyArray, weights: Array) -> Array:
    """The sum of (C, n, ·) arrays times (C, m) weights, without holding all the products."""
    terms = (arrays[at] * repeat_along(weights[at], arrays.shape[1]) for at in range(len(arrays)))
    return functools.reduce(jnp.add, terms)


@pytree
class Posterior:
    """Each row's true features, in scaled units: a mixture of C normals in k of the d columns.

    Rows lie along the last axis, where 1 stands for all of them, except in `mean`.

    Attributes:
        mean: (m, d).
        placement: (k, d), one where a noisy column lies among the features. Padding is all zero.
        covariance: (C, k (k + 1) / 2, ·): the lower triangle of each component's, row by row.
        log_shares: (C, m) of the components; None if there is only one.
        offsets: (C, k, m): each component's mean, less `mean`; None if there is only one.
        spreads: Further normal scatter of the truth, as in `Readings`.
        deviations: Draws of the truth less `mean`, as in `Readings`.
    """

    mean: AnyArray
    placement: AnyArray
    covariance: AnyArray
    log_shares: AnyArray | None = None
    offsets: AnyArray | None = None
    spreads: tuple[Columns, ...] = ()
    deviations: Columns | None = None

    @staticmethod
    def certain(values: np.ndarray) -> "Posterior":
        """That of (m, d) exact values, in the shape that `padded` gives one normal."""
        rows, columns = values.shape
        covariance = np.zeros((1, columns * (columns + 1) // 2, rows), values.dtype)
        return Posterior(values, np.eye(columns, dtype=values.dtype), covariance)

    def padded(self) -> "Posterior":
        """A concrete posterior in the shape that it would have, were every cell's error its own."""
        (rows, columns), count = self.mean.shape, len(self.placement)

        def widen(array: AnyArray, size: int) -> np.ndarray:
            whole = np.zeros((len(array), size, rows), self.mean.dtype)
            whole[:, : array.shape[1]] = array
            return whole

        return (
            dataclasses.replace(
                self,
                placement=np.pad(self.placement, ((0, columns - count), (0, 0))),
                covariance=widen(self.covariance, columns * (columns + 1) // 2),
                offsets=None if self.offsets is None else widen(self.offsets, columns),
            )
            if count
            else self
        )

    def covariances(self) -> Array:
        """Each component's whole matrix, (C, k, k, ·)."""
        first, second = np.indices((len(self.placement),) * 2)
        larger, smaller = np.maximum(first, second), np.minimum(first, second)
        return jnp.asarray(self.covariance)[:, larger * (larger + 1) // 2 + smaller]

    def over(self, columns: np.ndarray) -> tuple[Array, Array | None]:
        """The components' covariances, spreads included, and `offsets`, over these u columns."""

        def moved(array: Array, place: Array, axes: tuple[int, ...]) -> Array:
            """`place` is (n, u), and marks which of the n entries along `axes` each column is."""
            for axis in axes:
                found = place.any(axis=0).reshape(-1, *[1] * (-axis - 1))
                found = found[(None,) * (array.ndim + axis)]
                array = jnp.where(found, jnp.take(array, place.argmax(axis=0), axis), 0)
            return array

        size, offsets = len(columns), None
        whole = jnp.zeros((len(self.covariance), size, size, 1), self.mean.dtype)
        if len(self.placement):
            place = self.placement[:, columns] > 0
            whole = moved(self.covariances(), place, (-3, -2))
            offsets = None if self.offsets is None else moved(self.offsets, place, (-2,))
        for spread in self.spreads:
            array = spread.array
            if array.ndim == 2:
                array = jnp.where(np.eye(len(array), dtype=bool)[:, :, None], array[None], 0)
            place = spread.index[:, None] == columns.astype(spread.index.dtype)[None]
            whole = whole + moved(array, place, (-3, -2))[None]
        return whole, offsets

    def project(self, coef: Array) -> tuple[Array, Array]:
        """Each component's mean of coef · (x − `mean`), and its variance: (C, ·) each."""
        own = matmul(self.placement, coef)
        first, second = np.tril_indices(len(own))
        twice = np.where(first == second, 1, 2).astype(coef.dtype)
        variance = _along(own[first] * own[second] * twice, self.covariance)
        for spread in self.spreads:
            part = coef[spread.index]
            products = part * part if spread.array.ndim == 2 else jnp.outer(part, part).ravel()
            variance += matmul(products, spread.array.reshape(len(products), -1))[None]
        shift = jnp.zeros((1, 1), coef.dtype) if self.offsets is None else _along(own, self.offsets)
        return shift, jnp.where(variance < 0, 0, variance)

    def pull_back(
        self, coef: Array, by_shift: Array, by_variance: Array, by_draw: Array | None
    ) -> Array:
        """(d, m): each row's derivative by `coef`, from those by `project` and by `drawn`."""
        own = matmul(self.placement, coef)
        first, second = np.tril_indices(len(own))
        eye = np.eye(len(own), dtype=coef.dtype)
        apart = (first != second).astype(coef.dtype)
        # Times a lower triangle, this gives the whole matrix times `own`.
        product = eye[:, first] * own[second][None] + eye[:, second] * (apart * own[first])[None]
        rows = matmul(2 * product, _blend(self.covariance, by_variance))
        if self.offsets is not None:
            rows += _blend(self.offsets, by_shift)
        rows = matmul(self.placement.T, rows)
        for spread in self.spreads:
            part, array = coef[spread.index], spread.array
            slope = part[:, None] * array if array.ndim == 2 else contract(part, array)
            rows = rows.at[spread.index].add(2 * slope * by_variance.sum(axis=0)[None])
        if self.deviations is not None and by_draw is not None:
            drawn = (self.deviations.array * by_draw[:, None]).sum(axis=0)
            rows = rows.at[self.deviations.index].add(drawn)
        return rows

    def drawn(self, coef: Array) -> Array:
        """coef · (x − `mean`) for each draw, (S, m)."""
        assert self.deviations is not None
        return matmul(coef[self.deviations.index], self.deviations.array)

    def variances(self) -> Array:
        """Of each true feature, (d, ·)."""
        first, second = np.tril_indices(len(self.placement))
        each = jnp.asarray(self.covariance)[:, np.flatnonzero(first == second)]
        if self.offsets is not None and self.log_shares is not None:
            shares = repeat_along(jnp.exp(self.log_shares), self.offsets.shape[1], axis=1)
            each = (each + self.offsets * self.offsets) * shares
        total = matmul(self.placement.T, each.sum(axis=0))
        parts = [
            (part.array if part.array.ndim == 2 else jnp.diagonal(part.array).T, part.index)
            for part in self.spreads
        ]
        if self.deviations is not None:
            draws = self.deviations.array
            parts.append(((draws * draws).sum(axis=0) / len(draws), self.deviations.index))
        for variance, index in parts:
            total = total + jnp.zeros((len(total), variance.shape[1]), total.dtype).at[index].set(
                variance
            )
        return total
