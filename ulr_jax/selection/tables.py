"""Arrays of results as pandas tables. pandas loads only when one is asked for."""

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray

if TYPE_CHECKING:
    import pandas as pd


def axis_labels(values: AnyArray) -> list[float]:
    """Numbers as they were typed: 0.05, not the float32 nearest to it."""
    return [float(str(value)) for value in np.asarray(values)]


def penalty_axes(l1: AnyArray, l2: AnyArray) -> dict[str, Iterable[object]]:
    """The leading axes that vector penalties add."""
    given = {"l1": l1, "l2": l2}
    return {name: axis_labels(values) for name, values in given.items() if np.ndim(values)}


def long_frame(axes: dict[str, Iterable[object]], columns: dict[str, AnyArray]) -> "pd.DataFrame":
    """One row for each combination of the axes' labels. Statuses appear by name."""
    import pandas as pd

    index = pd.MultiIndex.from_product([list(labels) for labels in axes.values()], names=list(axes))
    data: dict[str, Any] = {name: np.asarray(array).ravel() for name, array in columns.items()}
    if "status" in data:
        data["status"] = pd.Categorical.from_codes(data["status"], [kind.name for kind in Status])
    return pd.DataFrame(data, index).reset_index()


def html_table(frame: "pd.DataFrame", caption: str = "") -> str:
    """A table for a notebook. Text in it stays text."""
    table = frame.to_html(index=False, float_format="{:.4g}".format, max_rows=60, border=0)
    return f"<p>{html.escape(caption)}</p>{table}" if caption else table
