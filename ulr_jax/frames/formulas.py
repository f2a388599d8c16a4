"""Columns computed from others. Model files hold these formulas, so they are only arithmetic."""

import ast
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_FUNCTIONS = {"abs": np.abs, "exp": np.exp, "log": np.log, "log10": np.log10, "sqrt": np.sqrt}


def with_formulas(
    frame: pd.DataFrame, formulas: Iterable[tuple[str, str]]
) -> tuple[pd.DataFrame, set[str]]:
    """The frame with text names and a column for each formula; and the columns that those read."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"expected a pandas DataFrame, got {type(frame).__name__}")
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        raise ValueError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    used: set[str] = set()
    for name, formula in formulas:
        sources: set[str] = set()
        try:
            with np.errstate(all="ignore"):
                values = _evaluate(ast.parse(formula.strip(), mode="eval").body, frame, sources)
        except (SyntaxError, RecursionError, OverflowError):
            raise ValueError(
                f"the formula {formula!r} may hold only numbers, column names (quoted if need"
                f" be), + - * / ** and {', '.join(_FUNCTIONS)}"
            ) from None
        column = pd.Series(values, frame.index, name=name)
        complete = frame[list(sources)].notna().all(axis=1)
        if (bad := complete & ~np.isfinite(column)).any():
            raise ValueError(f"row {bad.idxmax()}: {name} = {formula} is not finite")
        frame[name] = column
        used |= sources - {name}
    return frame, used


def _evaluate(node: ast.expr, frame: pd.DataFrame, sources: set[str]) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name) | ast.Constant(str() as name):
            sources.add(name := cells.find(frame, name))
            return cells.numbers(frame[name])
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            function, operands = _OPERATORS[type(operator)], [left, right]
        case ast.UnaryOp(ast.USub(), operand):
            function, operands = np.negative, [operand]
        case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
            function, operands = _FUNCTIONS[name], [operand]
        case _:
            raise SyntaxError
    return function(*(_evaluate(operand, frame, sources) for operand in operands))
