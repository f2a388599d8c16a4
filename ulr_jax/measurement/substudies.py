"""What some kinds of reading hold besides their values, from which a fit learns their errors.

Every array has the k columns on its last axis but one, and the rows on its last, where 1 stands
for all of them. `population/instruments/` does the learning.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

import jax
import numpy as np

from ulr_jax.tracing import AnyArray, namespace, pytree, static


@pytree
class Substudy:
    """The columns of one kind, among `width` features."""

    # To a type checker, `static()` would be a default that the subclasses' fields lack.
    columns: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    width: int = dataclasses.field(metadata={"static": True})

    def take(self, places: Sequence[int]) -> Self:
        """Some of the columns, by their places in `columns`."""
        taken = jax.tree.map(lambda leaf: leaf[..., np.array(places, int), :], self)
        return dataclasses.replace(taken, columns=tuple(self.columns[at] for at in places))

    def beside(self, other: Self) -> Self:
        """With the columns of another. The shorter of two leading axes is padded with zeros."""
        xp = namespace(self, other)

        def join(*pair: AnyArray) -> AnyArray:
            shape = np.maximum(pair[0].shape, pair[1].shape).tolist()
            wide = [xp.broadcast_to(array, (*array.shape[:-1], shape[-1])) for array in pair]
            if len(shape) == 3:
                wide = [xp.pad(x, ((0, shape[0] - len(x)), (0, 0), (0, 0))) for x in wide]
            return xp.concatenate(wide, axis=-2)

        leaves = map(join, jax.tree.leaves(self), jax.tree.leaves(other))
        joined = jax.tree.unflatten(jax.tree.structure(self), leaves)
        return dataclasses.replace(joined, columns=self.columns + other.columns)


@pytree
class Visits(Substudy):
    """Repeats by visit: their (R, k, m) scaled deviations from their mean, and which there are."""

    deviations: AnyArray
    present: AnyArray


@pytree
class Reliabilities(Substudy):
    """Columns whose error bars are shares of their readings' sd."""


@pytree
class EstimatedBars(Substudy):
    """Columns whose error bars are estimates on (k, 1) degrees of `freedom`.

    `factor` multiplies their variances. It is 1 except in a bootstrap draw.
    """

    freedom: AnyArray
    factor: AnyArray


@pytree
class Validation(Substudy):
    """Readings beside the truth, which is among the scaled values where it is `known`.

    Attributes:
        reading: (2, k, m): two floats that add up to each, in the caller's units; or zeros.
        read, known: (k, m): where there is a reading, and where a truth.
        outside: The weights of the rows that have no label; or None.
        rows: (k, 1): how many rows there were before any padding, which repeats `outside`.
        inflation: Multiplies the learned errors, for `vary_errors`.
        levels: (2, k, 1): 0 and 1 in scaled units.
        binary: Those of `columns` that hold only 0 and 1.
    """

    reading: AnyArray
    read: AnyArray
    known: AnyArray
    outside: AnyArray | None
    rows: AnyArray
    inflation: AnyArray
    levels: AnyArray
    binary: tuple[int, ...] = static()

    def beside(self, other: Self) -> Self:
        return dataclasses.replace(Substudy.beside(self, other), binary=self.binary + other.binary)

    def outside_weights(self) -> AnyArray:
        """(m,); zero for padding."""
        xp, rows = namespace(self), self.read.shape[-1]
        if self.outside is None:
            return xp.zeros(rows, self.levels.dtype)
        return xp.where(np.arange(rows, dtype=np.int32) < self.rows[0, 0], self.outside[0], 0)


@pytree
class Misclassification(Substudy):
    """Readings of 0 and 1.

    Attributes:
        reading, read: (k, m): each reading or 0, and where there is one.
        chances: (2, k, ·) of reading 1 if the truth is 0, and if it is 1.
        log_odds: (k, ·): any other evidence that the truth is 1; ±`CERTAIN` where it is known.
        levels: As in `Validation`.
    """

    reading: AnyArray
    read: AnyArray
    chances: AnyArray
    log_odds: AnyArray
    levels: AnyArray


CERTAIN = 200.0


def find[T](kind: type[T], among: Iterable[object]) -> T | None:
    """The one of this kind, if there is one."""
    return next((each for each in among if isinstance(each, kind)), None)


def merged(substudies: Iterable[Substudy]) -> tuple[Substudy, ...]:
    """One of each kind."""
    kinds: dict[type, Substudy] = {}
    for each in substudies:
        earlier = kinds.get(type(each))
        kinds[type(each)] = each if earlier is None else earlier.beside(each)
    return tuple(kinds.values())
