"""Takes from a table the columns that a formula names, with codes in place of text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulr_jax.data.tables import as_frame, column_names, read_ids, take_columns
from ulr_jax.measurement.container import Uncertain
from ulr_jax.tracing import as_array


def _texts(X: Any, names: Sequence[str]) -> dict[str, Any]:
    """The columns of text or categories among these, as narwhals' series."""
    if (frame := as_frame(X, "X")) is None:
        return {}
    import narwhals.stable.v2 as nw

    kinds = (nw.String, nw.Categorical, nw.Enum)
    return {
        str(c.name): c for c in frame.iter_columns() if str(c.name) in names and c.dtype in kinds
    }


def _cells(column: Any) -> np.ndarray:
    return read_ids(np.array(column.to_list(), object), f"column {column.name!r}", "level").astype(
        str
    )


def text_levels(X: Any, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each text column's levels: in the order of its categories if it has any, or else sorted."""
    levels = {}
    for name, column in _texts(X, names).items():
        seen = np.unique(_cells(column)).tolist()
        order = seen if str(column.dtype) == "String" else map(str, column.cat.get_categories())
        levels[name] = tuple(level for level in order if level in seen)
    return levels


def select(
    X: Any,
    names: Sequence[str],
    places: Sequence[int],
    width: int,
    texts: Mapping[str, Sequence[str]],
) -> Any:
    """The columns with these names; or, of `width` unnamed ones, those at these places.

    What it returns passes through it unchanged.
    """
    present = column_names(X)
    if present is None or not set(names) <= set(present):
        if present is not None or hasattr(X, "tocsr"):
            return X  # The caller says what is wrong with it.
        X = X if isinstance(X, Uncertain) else as_array(X, "X")
        if X.shape[1:] != (width,) or width == len(places):
            return X
        return (
            X.take_columns(np.array(places)) if isinstance(X, Uncertain) else X[:, np.array(places)]
        )
    X = X if present == tuple(names) else take_columns(X, names)
    for name, column in _texts(X, list(texts)).items():
        import narwhals.stable.v2 as nw

        found, codes = np.unique(_cells(column), return_inverse=True)
        if unknown := [level for level in found.tolist() if level not in texts[name]]:
            raise ValueError(
                f"column {name!r} holds {unknown[0]!r}, which is not among the model's levels,"
                f" {list(texts[name][:12])}"
            )
        codes = np.array([texts[name].index(level) for level in found], float)[codes]
        coded = nw.new_series(column.name, codes, backend=column.implementation)
        X = nw.from_native(X, eager_only=True).with_columns(coded).to_native()
    return X
