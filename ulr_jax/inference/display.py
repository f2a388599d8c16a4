"""Results as text, data frames, HTML, Markdown and LaTeX. Only the text needs no pandas."""

import dataclasses
import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ulr_jax.selection.tables import html_table
from ulr_jax.tracing import AnyArray, is_concrete

Columns = dict[str, np.ndarray]
Cells = dict[str, list[str]]

_SMALLEST_P = 1e-30


class Tabular:
    """A result that is a table. A subclass is a pytree, and gives `_columns`."""

    def _columns(self) -> Columns:
        raise NotImplementedError

    def _is_single(self) -> bool:
        return is_concrete(self)

    def _require_single(self) -> None:
        if not self._is_single():
            raise ValueError("this table is traced or a batch: read its arrays instead")

    def _shown(self) -> Columns:
        """The columns to print."""
        return self._columns()

    def _for_print(self) -> Cells:
        """The cells to export."""
        return _texts(self._shown())

    def _above(self) -> list[str]:
        return []

    def _below(self) -> list[str]:
        return []

    def to_frame(self) -> Any:
        """A pandas table of the numbers."""
        import pandas as pd

        self._require_single()
        return pd.DataFrame(self._columns())

    def to_markdown(self) -> str:
        """The rounded table and its notes, as Markdown. pandas needs tabulate for this."""
        import pandas as pd

        self._require_single()
        cells = pd.DataFrame(self._for_print()).map(_plain_markdown)
        table = cells.to_markdown(index=False, disable_numparse=True)
        above, below = (map(_plain_markdown, lines) for lines in (self._above(), self._below()))
        return "\n\n".join([*above, table, *below]) + "\n"

    def to_latex(self) -> str:
        """The rounded table for booktabs, and its notes as comments. pandas needs Jinja2."""
        import pandas as pd

        self._require_single()
        table = pd.DataFrame(self._for_print()).to_latex(index=False, escape=True)
        # pandas leaves these, which LaTeX would set as other signs or read as options of \\.
        for sign, name in (("<", "less"), (">", "greater"), ("|", "bar")):
            table = table.replace(sign, rf"\text{name}{{}}")
        table = re.sub(r"(?m)^[\[*]", r"{\g<0>}", table)
        return table + "".join(f"% {line}\n" for line in (*self._above(), *self._below()))

    def __repr__(self) -> str:
        if not self._is_single():
            first = dataclasses.fields(self)[0].name  # type: ignore[arg-type]
            return f"{type(self).__name__}({first}={getattr(self, first)!r}, ...)"
        columns, padded = self._shown(), list[list[str]]()
        for name, texts in _texts(columns).items():
            width = max(map(len, [name, *texts]))
            align = ">" if padded and columns[name].dtype.kind in "iuf" else "<"
            padded.append([f"{text:{align}{width}}" for text in (name, *texts)])
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([*self._above(), *lines, *self._below()])

    def _repr_html_(self) -> str | None:
        import pandas as pd

        if not self._is_single():
            return None
        below = "".join(f"<p>{html.escape(line)}</p>" for line in self._below())
        return html_table(pd.DataFrame(_texts(self._shown())), " ".join(self._above())) + below


def labelled(
    title: str, names: Sequence[str], arrays: dict[str, AnyArray], outer: str = "target"
) -> Columns:
    """Arrays of shape (n,) or (K, n) as flat columns, after those that label their rows."""
    shape = np.shape(next(iter(arrays.values())))
    places = np.indices(shape).reshape(len(shape), -1)
    columns = {outer: places[0]} if len(shape) == 2 else {}
    columns[title] = np.array(names, object)[places[-1]]
    for name, array in arrays.items():
        array = np.broadcast_to(array, shape).ravel()
        columns[name] = array.astype(float) if array.dtype.kind == "f" else array
    return columns


def _texts(columns: Columns) -> Cells:
    def cells(name: str, values: np.ndarray) -> Iterable[str]:
        if values.dtype.kind != "f":
            return (printable(str(value)) for value in values)
        return map(p_value_text if name == "p_value" else number_text, values)

    return {name: list(cells(name, values)) for name, values in columns.items()}


def number_text(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.4g}"


def p_value_text(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"<{_SMALLEST_P}" if value < _SMALLEST_P else f"{value:.2g}"


def ratio_text(*logs: float) -> str:
    """A ratio and its interval, from their logarithms."""
    if np.isnan(logs).any() or (logs[1], logs[2]) == (-np.inf, np.inf):
        return "no interval"
    # Ratios close to one need more digits to differ from it.
    digits = int(np.clip(2 - np.floor(np.log10(max(logs[2] - logs[1], 1e-9))), 3, 6))
    with np.errstate(over="ignore"):
        ratio, low, high = (f"{value:#.{digits}g}".rstrip(".") for value in np.exp(logs))
    return f"{ratio} ({low} to {high})"


def printable(name: str) -> str:
    """Keeps line breaks and terminal codes in a name from acting."""
    return name if name.isprintable() else repr(name)


def _plain_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(text, quote=False))
