"""Any library's table as a pandas one, and its missing-value codes as empty cells."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.stable.v2.typing import IntoDataFrame

from ulr_jax.frames import cells

type Table = pd.DataFrame | IntoDataFrame
# (column, code), where the column "{}" stands for all.
type Codes = tuple[tuple[str, str], ...]


def as_pandas(table: Table) -> pd.DataFrame:
    """A pandas, polars or pyarrow table, with names that are distinct text. The index is kept."""
    if not isinstance(table, pd.DataFrame):
        try:
            wrapped = nw.from_native(table, eager_only=True)
        except TypeError:
            raise ValueError(
                f"expected a pandas, polars or pyarrow table, got {type(table).__name__}."
                " Collect a lazy one first"
            ) from None
        return pd.DataFrame({name: _pandas_column(wrapped[name]) for name in wrapped.columns})
    if table.columns.nlevels > 1:
        raise ValueError("the columns have several levels of names: give each a single name")
    frame = table.rename(columns=str)
    if frame.columns.has_duplicates:
        raise ValueError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    return frame


def _pandas_column(series: nw.Series[Any]) -> pd.Series:
    """Not `to_pandas`, which needs pyarrow for polars, and rounds integers that have gaps."""
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return pd.Series(series.to_numpy())
    values = pd.Series(series.to_list(), dtype=object)
    if series.dtype not in (nw.Categorical, nw.Enum):
        return values
    # Unordered categories are stored as they were first seen, which means nothing.
    order = series.cat.get_categories().to_list() if nw.is_ordered_categorical(series) else None
    return pd.Series(pd.Categorical(values, order))


def missing_codes(frame: pd.DataFrame, missing: Any) -> Codes:
    """The `missing` option, checked against the training table."""
    by_column = missing if isinstance(missing, Mapping) else {"{}": missing}
    return tuple(
        (name if name == "{}" else cells.find(frame, name), cells.spelling(code))
        for name, codes in by_column.items()
        for code in cells.listed(codes)
    )


def without_codes(frame: pd.DataFrame, missing: Codes, subject: str | None) -> pd.DataFrame:
    """Empties the cells that hold a code. A subject may be numbered 999, and keeps its number."""
    if not missing:
        return frame
    frame = frame.copy(deep=False)
    for name in frame.columns:
        scopes = {cells.fold(name)}
        if subject is None or cells.fold(subject) not in scopes:
            scopes.add("{}")
        codes = [code for scope, code in missing if cells.fold(scope) in scopes]
        if codes and np.any(coded := cells.among(frame[name], codes)):
            frame[name] = frame[name].mask(coded)
    return frame
