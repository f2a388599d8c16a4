"""Columns of different kinds, side by side."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import row_labels
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain, read_names, read_table
from ulr_jax.measurement.description import Description, Fault, floats
from ulr_jax.tracing import AnyArray, namespace


class Exact(Uncertain):
    """A plain array among the parts of `Joined`."""

    _leaves = ("value",)
    value: AnyArray

    def __init__(self, value: Any) -> None:
        values = read_table(value, "X")
        names = read_names(None, value, values.shape[-1])
        self._set(value=values, names=names, index=row_labels(value))

    def plain_values(self) -> AnyArray:
        return floats(self.value)

    def describe(self, scaling: Scaling) -> Description:
        return Description()

    def faults(self) -> Iterator[Fault]:
        rule = "finite; to treat NaN as missing, pass Gaussian(X, 0)"
        yield Fault("X", self.value, ~(abs(floats(self.value)) < np.inf), rule)


class Joined(Uncertain):
    """What `join` returns. Column j is column `order[j]` of the parts laid side by side."""

    _leaves = ("parts",)
    _static = ("order", "names")
    parts: tuple[Uncertain, ...]
    order: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[:-1], len(self.order))

    def take_rows(self, rows: Any) -> Self:
        return self._replace(parts=tuple(part.take_rows(rows) for part in self.parts))

    def take_columns(self, columns: np.ndarray) -> Self:
        wanted, order = np.unique(np.array(self.order)[columns], return_inverse=True)
        parts, first = [], 0
        for part in self.parts:
            own = wanted[(wanted >= first) & (wanted < first + part.shape[-1])] - first
            parts += [part.take_columns(own)] if len(own) else []
            first += part.shape[-1]
        return self._replace(parts=tuple(parts), order=tuple(order.tolist()), names=None)


def parts_of(X: Uncertain) -> tuple[tuple[Uncertain, ...], tuple[int, ...]]:
    """The parts and order of `X`, joined or not."""
    return (X.parts, X.order) if isinstance(X, Joined) else ((X,), tuple(range(X.shape[-1])))


def placed_parts(X: Uncertain) -> Iterator[tuple[Uncertain, np.ndarray]]:
    """Each part of `X`, and the positions of its columns in `X`."""
    parts, order = parts_of(X)
    positions, first = np.argsort(order), 0
    for part in parts:
        yield part, positions[first : first + part.shape[1]]
        first += part.shape[1]


def side_by_side(X: Uncertain, tables: list[AnyArray]) -> AnyArray:
    """One array for each part of `X`, joined along the last axis in the order of `X`'s columns."""
    order = list(parts_of(X)[1])
    joined = tables[0] if len(tables) == 1 else namespace(tables).concatenate(tables, axis=-1)
    return joined if order == sorted(order) else joined[..., np.array(order)]


def join(*parts: Any) -> Joined:
    """Puts columns of different kinds side by side. Row labels, if any, must agree.

    Args:
        *parts: Uncertain features, or arrays and data frames of exact ones, with equal numbers of
            rows. If only some have names, the other columns are called x0, x1, ... by position.

    Example:
        >>> from ulr_jax import Gaussian
        >>> join(Gaussian([[1.0], [2.0]], 0.5, names=["dose"]), [[30.0], [40.0]]).columns
        ('dose', 'x1')
    """
    tables = [part if isinstance(part, Uncertain) else Exact(part) for part in parts]
    lengths = [table.shape[-2] for table in tables]
    if len(set(lengths)) != 1:
        raise ValueError(f"join needs parts with equal numbers of rows, got {lengths}")
    flat: list[Uncertain] = []
    order: list[int] = []
    names: list[str] = []
    for table in tables:
        own_parts, own_order = parts_of(table)
        first = len(order)
        flat += own_parts
        order += [first + at for at in own_order]
        names += table.names or [f"x{at}" for at in range(first, len(order))]
    named = any(table.names for table in tables)
    return Joined()._set(
        parts=tuple(flat),
        order=tuple(order),
        index=check_rows(**{f"parts[{at}]": part for at, part in enumerate(parts)}),
        names=read_names(names, None, len(order)) if named else None,
    )
