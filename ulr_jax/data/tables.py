"""Takes one argument apart: its numbers, its column names and its row labels.

pandas, polars and pyarrow are read through narwhals, which loads only once a table is seen.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from narwhals.stable.v2 import DataFrame

type Names = tuple[str, ...] | None
type RowLabels = Any
"""A pandas `Index`, or None. polars and pyarrow do not label their rows."""


class Labelled:
    """A table of the project's own, which keeps the labels of the data frames it was made from."""

    names: Names
    index: RowLabels = None


def as_frame(value: Any, name: str) -> "DataFrame[Any] | None":
    """A data frame of any library behind one interface; None for anything else."""
    if isinstance(value, list) and value and hasattr(type(value[0]), "iloc") and value[0].ndim == 1:
        value = sys.modules["pandas"].DataFrame(value)  # Rows of a frame, each with its names.
    if not hasattr(type(value), "columns") or isinstance(value, Labelled):
        return None
    import narwhals.stable.v2 as nw
    from narwhals.exceptions import DuplicateError

    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(value, arrow.RecordBatch):
        value = arrow.Table.from_batches([value])
    try:
        frame = nw.from_native(value, pass_through=True)
    except DuplicateError as error:
        reason = " ".join(str(error).split())
        raise ValueError(f"{name} repeats a column's name: rename or drop one. {reason}") from None
    if not isinstance(frame, nw.DataFrame):
        remedy = f"{name}.collect()" if hasattr(value, "collect") else "an array"
        raise ValueError(
            f"{name} must be a table of pandas, polars or pyarrow that is in memory, got"
            f" {type(value).__name__}: pass {remedy}"
        )
    return frame


def row_labels(value: Any) -> RowLabels:
    """The index of a pandas frame or series, or of uncertain features made from one."""
    return value.index if isinstance(value, Labelled) or hasattr(type(value), "iloc") else None


def numbered(count: int) -> tuple[str, ...]:
    """The labels that pandas gives to columns without any."""
    return tuple(map(str, range(count)))


def numbered_features(count: int) -> tuple[str, ...]:
    """What results call features that have no names."""
    return tuple(f"x{at}" for at in range(count))


def column_labels(table: Any, name: str = "X") -> Names:
    """The labels of a table's columns, as text."""
    if isinstance(table, Labelled):
        return table.names
    frame = as_frame(table, name)
    return None if frame is None else tuple(map(str, frame.columns))


def column_names(table: Any, name: str = "X") -> Names:
    """`column_labels`, unless they only number the columns."""
    labels = column_labels(table, name)
    unnamed = labels is None or (
        not isinstance(table, Labelled) and labels == numbered(len(labels))
    )
    return None if unnamed else labels


def take_columns(table: Any, names: Sequence[str]) -> Any:
    """A table of the same kind, with the columns that have these `column_labels`."""
    frame = as_frame(table, "X")
    if frame is None:
        return table[list(names)]
    place = {str(label): at for at, label in enumerate(frame.columns)}
    return frame[:, [place[name] for name in names]].to_native()


def check_numeric(frame: "DataFrame[Any]", name: str) -> set[Any]:
    """Refuses columns that are not quantities, whatever their codes. Returns the others' types."""
    import narwhals.stable.v2 as nw

    schema = frame.schema
    for label, dtype in schema.items():
        if dtype in (nw.Categorical, nw.Enum, nw.String):
            held = "text" if dtype == nw.String else "categories"
            raise ValueError(
                f"{name} must be an array of numbers, but its column {label!r} holds {held}."
                " ulr_jax.frames.describe turns categories into indicator columns; if these are"
                " quantities, convert the column to floats"
            )
        if dtype.is_temporal():
            raise ValueError(
                f"{name} must be an array of numbers, but its column {label!r} holds times: convert"
                " it to a number in the unit that you want, such as days since the start"
            )
        if str(label).startswith("__index_level_"):
            raise ValueError(
                f"{name} has the column {label!r}, in which pyarrow stored pandas' row labels:"
                f" pass {name}.to_pandas(), or drop that column"
            )
    return set(schema.values())


def to_numbers(value: Any, name: str) -> np.ndarray:
    """Anything array-like as a NumPy array, with NaN for each library's mark of a missing cell."""
    if type(value) is np.ndarray and value.dtype != object:
        return value
    frame = as_frame(value, name)
    if frame is not None and len(check_numeric(frame, name)) > 1:
        # Together, booleans or nullable columns would make every cell a Python object.
        columns = [
            to_numbers(column.to_native(), f"column {column.name!r} of {name}")
            for column in frame.iter_columns()
        ]
        return np.array(columns).T
    try:
        array = _with_mask(value) if frame is None else frame.to_numpy()
        if isinstance(array, np.ma.MaskedArray):
            if not np.ma.is_masked(array):
                return to_numbers(np.asarray(array), name)
            array = np.where(array.mask, np.nan, array.data)
        return _from_objects(array) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


def _with_mask(value: Any) -> np.ndarray:
    """`np.asarray`, which would show what lies behind a mask, also that of a row in a list."""
    listed = isinstance(value, list | tuple)
    kinds = set(map(type, value)) if listed else {type(value)}
    if listed and any(hasattr(kind, "columns") for kind in kinds):
        raise ValueError(
            "a list of tables would lose their labels. Put their rows and columns in one order,"
            " and pass np.stack(tables, axis=-1) for draws or repeated readings"
        )
    masked = any(issubclass(kind, np.ma.MaskedArray) for kind in kinds)
    return np.ma.asarray(value) if masked else np.asarray(value)


def _from_objects(array: np.ndarray) -> np.ndarray:
    try:
        return array.astype(float)
    except TypeError:
        return np.where(_missing(array), np.nan, array).astype(float)


def read_ids(values: Any, name: str, what: str = "label") -> np.ndarray:
    """Labels of any type, such as classes or subjects, of which none may be missing."""
    ids = _with_mask(values)
    missing = np.ma.getmaskarray(ids) | _missing(np.asarray(ids))
    if missing.any():
        row = np.argwhere(np.atleast_1d(missing))[0, 0]
        raise ValueError(f"{name} has no {what} at row {row}: fill it in, or drop that row")
    return np.asarray(ids)


def _missing(cells: np.ndarray) -> np.ndarray:
    """Marks None, NaN, NaT and pandas' NA, which does not compare to a bool."""
    if cells.dtype != object:
        return cells != cells
    same = (one is not None and one == one for one in cells.ravel().tolist())
    present = [isinstance(flag, bool | np.bool_) and flag for flag in same]
    return ~np.array(present, bool).reshape(cells.shape)
