"""What all kinds of uncertain feature share: a shape, names, and selection of rows and columns."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import Labelled, Names, column_labels, column_names
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.description import Description, Fault
from ulr_jax.measurement.substudies import Substudy
from ulr_jax.tracing import AnyArray, as_array, is_concrete, namespace


class Uncertain(Labelled):
    """An (m, d) table of features that are not known exactly, and a pytree.

    `X[rows]` takes a slice, a mask or indices; `X[["a", "b"]]` takes columns by name. Arrays keep
    their own precision. Values are checked by the function that uses them.

    `index` holds the row labels of the pandas frames that it was made from, to check against those
    of y. It is no part of the pytree, so other rows compile nothing, and JAX's functions drop it.

    A kind of reading is a subclass with `plain_values`, `describe` and `faults`.
    """

    point_methods: ClassVar[tuple[str, ...] | None] = None
    """Without `samples`, the paper's methods that give `plain_values`; None for all."""

    _leaves: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]] = ("names",)

    def __init_subclass__(cls) -> None:
        # JAX rebuilds pytrees around arbitrary leaves, so that must bypass the constructor.
        def flatten(self: Uncertain) -> tuple[list[Any], tuple[Any, ...]]:
            leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in cls._leaves]
            return leaves, tuple(getattr(self, name) for name in cls._static)

        def unflatten(static: tuple[Any, ...], leaves: Iterable[Any]) -> Uncertain:
            fields = zip(cls._leaves + cls._static, (*leaves, *static), strict=True)
            return object.__new__(cls)._set(**dict(fields))

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, **fields: Any) -> Self:
        self.__dict__.update(fields)
        return self

    def _replace(self, **fields: Any) -> Self:
        return object.__new__(type(self))._set(**(self.__dict__ | fields))

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError(f"{type(self).__name__} is not a plain array: it would lose its errors")

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, features), after any leading axes that are there for `jax.vmap`."""
        return getattr(self, self._leaves[0]).shape

    @property
    def columns(self) -> Names:
        return self.names

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Self:
        if isinstance(index, str):
            index = [index]
        if isinstance(index, list) and index and all(isinstance(name, str) for name in index):
            absent = [name for name in index if name not in (self.names or ())]
            if absent or self.names is None:
                raise KeyError(f"no columns {absent} among {self.names}")
            position = {name: at for at, name in enumerate(self.names)}
            taken = self.take_columns(np.array([position[name] for name in index]))
            return taken._replace(names=read_names(index, None, len(index)), index=self.index)
        if isinstance(index, tuple):
            # scikit-learn's splitters ask for X[rows, ...].
            whole = (
                part is ... or (isinstance(part, slice) and part == slice(None))
                for part in index[1:]
            )
            if len(index) != 2 or not all(whole):
                raise TypeError("select rows with X[rows], and columns with X[list_of_names]")
            index = index[0]
        rows = index
        if not isinstance(index, slice):
            rows = as_array(index, "rows").reshape(-1)
            rows = rows if rows.size else rows.astype(int)
            if rows.dtype == bool:
                check_rows(X=self, mask=index)
        taken = self.take_rows(rows)
        if self.index is None or not is_concrete(rows):
            return taken._replace(index=None)
        return taken._replace(
            index=self.index[rows if isinstance(rows, slice) else np.asarray(rows)]
        )

    @property
    def classical(self) -> bool:
        """Whether each cell is the truth plus independent noise, as SIMEX needs."""
        return True

    @property
    def samples(self) -> AnyArray | None:
        """(m, d, n) values for the paper's methods to reduce, if there are any."""
        return None

    def plain_values(self) -> AnyArray:
        """(m, d): what a fit that ignores the errors takes; NaN where a cell is missing."""
        raise NotImplementedError

    def centres(self) -> AnyArray:
        """(m, d): the values that `describe` gives the errors of."""
        return self.plain_values()

    def landmarks(self, centres: AnyArray) -> AnyArray:
        """(m, d): values that show where the true ones lie, for the scaling."""
        return centres

    def widths(self) -> AnyArray | None:
        """(1 or m, d): about how far each centre may be from the truth, if that is stated."""
        return None

    def describe(self, scaling: Scaling) -> Description:
        """The errors of `centres`, in the units of `scaling`."""
        raise NotImplementedError

    def substudy(self, scaling: Scaling, columns: tuple[int, ...], width: int) -> Substudy | None:
        """What a fit learns more of the errors from, if these are the `columns` among `width`."""
        return None

    def faults(self) -> Iterator[Fault]:
        """The rules that the values must keep, each with the cells that break it."""
        raise NotImplementedError

    def take_rows(self, rows: Any) -> Self:
        return jax.tree.map(lambda leaf: pick(leaf, rows), self)

    def take_columns(self, columns: np.ndarray) -> Self:
        """The columns at these positions, without names."""
        return jax.tree.map(lambda leaf: leaf[:, columns], self)._replace(names=None)

    def __repr__(self) -> str:
        fields = ((name, getattr(self, name)) for name in self._leaves + self._static)
        shown = (
            f"{name}=<{value.dtype}{list(value.shape)}>"
            if getattr(value, "ndim", 0)
            else f"{name}={value!r}"
            for name, value in fields
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def pick(array: AnyArray, rows: Any) -> AnyArray:
    return (array if is_concrete(rows) else jnp.asarray(array))[rows]


def per_cell(value: Any, name: str, shape: tuple[int, ...]) -> AnyArray:
    """A scalar, (d,) or (m, d) argument, for each cell."""
    array, shapes = as_array(value, name), ((), shape[-1:], shape)
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {expected}, got {array.shape}")
    return namespace(array).broadcast_to(array, shape)


def read_names(names: Sequence[str] | None, table: Any, count: int) -> Names:
    """The given names, or else those of `table`."""
    own = column_names(table)
    names = own if names is None else names
    if names is None:
        return None
    names = (names,) if isinstance(names, str) else tuple(names)
    if len(names) != count or not all(isinstance(name, str) for name in names):
        raise ValueError(f"names must be {count} strings, one for each column, got {names}")
    if len(set(names)) < count:
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"names must differ, but {repeated!r} is there twice")
    if own and any(old != new and new in own for old, new in zip(own, names, strict=True)):
        raise ValueError(
            f"names {names} would rename the columns {own} to one another: leave names out, and"
            " select the columns in the order that you want"
        )
    return tuple(map(str, names))


def read_table(table: Any, name: str, axes: tuple[str, ...] = ("rows", "features")) -> AnyArray:
    """`table` as an array with these last axes."""
    array = as_array(table, name)
    if array.ndim < len(axes) or 0 in array.shape[1 - len(axes) :]:
        column = ".to_frame()" if hasattr(table, "to_frame") else "[:, None]"
        column = ".to_numpy()[:, None]" if column_labels(table, name) else column
        hint = f"; for one feature, pass {name}{column}" if array.ndim == len(axes) - 1 else ""
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), got {array.shape}{hint}")
    return array
