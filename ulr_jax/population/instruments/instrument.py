"""What all learned errors share, and the edits that they make to readings."""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Substudy
from ulr_jax.tracing import AnyArray, namespace, pytree

_LEAST_EIGENVALUE = 0.002


class Cohort(NamedTuple):
    """The rows to learn from.

    Attributes:
        readings: As they were read.
        counts: (m,), summing to the number of independent rows.
        labels: (T, m); 0 in rows without a count.
        origin: (d,), as in `Scale`.
    """

    readings: Readings
    counts: AnyArray
    labels: AnyArray
    origin: AnyArray


class Learned(NamedTuple):
    """An instrument, and by-products of its fit.

    Attributes:
        identified: (k,): whether the rows were enough to learn it.
        emphasis: (k, m) weights that make the validation rows stand for all; or None.
        extrapolated: (k,): whether it holds only if the population is normal; or None.
    """

    instrument: "Instrument"
    identified: AnyArray
    emphasis: AnyArray | None = None
    extrapolated: AnyArray | None = None


@pytree
class Instrument:
    """The learned errors of some columns. Every leaf is a float, so that it has a derivative."""

    columns: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    source: ClassVar[type[Substudy]]
    """The kind of substudy that it learns from and applies to."""
    needed: ClassVar[str | None] = None
    """What to say if new rows have that substudy and the model has no such instrument."""

    @classmethod
    def learn(cls, own: Substudy, cohort: Cohort, around: Self | None) -> Learned:
        """From the rows that have counts. It is differentiable by those counts.

        Standard errors pass the fitted instrument as `around`, and use only the derivative. What
        was chosen rather than estimated is then taken from it, and nothing is shrunk to zero.
        """
        raise NotImplementedError

    def apply(self, own: Substudy, readings: Readings) -> Readings:
        """The readings with these errors, for a substudy whose columns are among `columns`."""
        raise NotImplementedError

    def trimmed(self) -> Self:
        """A concrete instrument without its unused parts, which would only take time to compile."""
        return self

    def changed(self, change: Self) -> Self:
        """Plus a change, which may have been `trimmed`."""
        return jax.tree.map(
            lambda step, own: own if step is None else own + step,
            change,
            self,
            is_leaf=lambda step: step is None,
        )

    def places(self, own: Substudy) -> np.ndarray:
        return np.array([self.columns.index(column) for column in own.columns], int)


def among_noisy(readings: Readings, columns: tuple[int, ...], array: AnyArray) -> AnyArray:
    """These columns' part of an (..., noisy, ·) array; zeros for a column that is not noisy."""
    return rearranged(array, readings.noisy, columns, 0)


def rearranged(
    array: AnyArray, source: tuple[int, ...], target: tuple[int, ...], others: AnyArray
) -> AnyArray:
    """An (..., source, ·) array as (..., target, ·), with `others` where it has no entry."""
    xp, lead = namespace(array, others), (1,) * (array.ndim - 2)
    found = np.isin(target, source).reshape(*lead, -1, 1)
    if not source:
        return xp.where(found, xp.zeros((), array.dtype), others)
    at = np.array([source.index(column) if column in source else 0 for column in target], int)
    return xp.where(found, array[..., at, :], others)


def rewritten(
    readings: Readings,
    columns: tuple[int, ...],
    *,
    values: AnyArray | None = None,
    sd: AnyArray | None = None,
    scatter: AnyArray | None = None,
    correlation: AnyArray | None = None,
) -> Readings:
    """With new arrays for these k columns, shaped as in `Description`; `values` are (k, m)."""
    noisy, changes = readings.noisy, {}
    if values is not None:
        every = tuple(range(readings.shape[1]))
        changes["values"] = rearranged(values, columns, every, readings.values.T).T
    if sd is not None:
        changes["sd"] = rearranged(sd, columns, noisy, readings.sd)
    if scatter is not None:
        changes["scatter"] = rearranged(scatter, columns, noisy, readings.scatter)
    if correlation is not None and np.isin(noisy, columns).sum() > 1:
        rest = np.eye(len(noisy), dtype=correlation.dtype)[..., None]
        rest = rest if readings.correlation is None else readings.correlation
        rows = rearranged(correlation, columns, noisy, 0).swapaxes(0, 1)
        own = np.isin(noisy, columns)
        changes["correlation"] = namespace(rows, rest).where(
            np.outer(own, own)[..., None], rearranged(rows, columns, noisy, 0), rest
        )
    return dataclasses.replace(readings, **changes)


def without_columns(readings: Readings, columns: tuple[int, ...]) -> Readings:
    """With these columns exact and zero, so that the population passes them over."""
    readings = rewritten(readings, columns, values=np.zeros((len(columns), 1), readings.sd.dtype))
    kept = np.flatnonzero(~np.isin(readings.noisy, columns))

    def cut(array: AnyArray | None) -> AnyArray | None:
        return None if array is None or not len(kept) else array[..., kept, :]

    correlation = cut(readings.correlation)
    return dataclasses.replace(
        readings,
        sd=readings.sd[kept] if len(kept) else readings.sd[:0, :1],
        correlation=None if correlation is None else correlation[kept],
        scatter=cut(readings.scatter),
        ends=cut(readings.ends),
        noisy=tuple(readings.noisy[at] for at in kept),
    )


def ratio(above: AnyArray, below: AnyArray) -> AnyArray:
    """The quotient, for a sum that is zero wherever its count `below` is."""
    return above / namespace(above, below).where(below > 0, below, 1)


def shrunken_correlation(products: AnyArray, freedom: AnyArray, shrink: bool) -> AnyArray:
    """From (k, k) sums of the errors' products, and the degrees of freedom of each.

    Chance gives a correlation r on ν degrees the variance 1 / ν. So all are multiplied by
    1 − Σ(1 / ν) / Σ r², unless a pair stands out from chance by itself and keeps more.
    """
    xp, count = namespace(products, freedom), len(products)
    eye, covariance = np.eye(count, dtype=bool), ratio(products, freedom)
    variance = xp.diagonal(covariance)
    sd = xp.sqrt(xp.where(variance > 0, variance, 1))
    paired = ~eye & (freedom > 0.5)
    found = xp.where(paired, xp.clip(covariance / sd[:, None] / sd[None], -1, 1), 0)
    if shrink and count > 1:
        chance, square = xp.where(paired, ratio(xp.ones_like(freedom), freedom), 0), found * found

        def share(signal: AnyArray, noise: AnyArray) -> AnyArray:
            return xp.where(signal > noise, 1 - noise / xp.where(signal > noise, signal, 1), 0)

        largest = 1 + 2 * float(np.log(count * (count - 1) / 2))
        found *= xp.maximum(share(square.sum(), chance.sum()), share(square, largest * chance))
        found /= xp.maximum(-linalg.eigh(found)[0][0] / (1 - _LEAST_EIGENVALUE), 1)
    return xp.where(eye, 1, found)
