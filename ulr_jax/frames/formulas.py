"""Columns computed from others, and conditions on rows.

Model files hold these formulas, so they are interpreted here and never run as Python.
"""

import ast
import contextlib
import functools
import json
import keyword
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from ulr_jax.data import formulas as trees
from ulr_jax.frames import cells, censoring

type Formulas = Sequence[tuple[str, str]]

_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS = {"abs": np.abs, "exp": np.exp, "log": np.log, "log10": np.log10, "sqrt": np.sqrt}


@contextlib.contextmanager
def _parsed(formula: str) -> Iterator[ast.expr]:
    try:
        with np.errstate(all="ignore"):
            yield ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, RecursionError, OverflowError):
        raise ValueError(
            f"the formula {formula!r} may hold only numbers, column names (quoted if need be),"
            f" + - * / **, {', '.join(_FUNCTIONS)}, the comparisons == != < <= > >= and in, and"
            " the words and, or, not"
        ) from None


class _QuotedNames(ast.NodeTransformer):
    """Quoted text is a column's name, unless a column is tested for being equal to it."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Name(node.value) if isinstance(node.value, str) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 or type(node.ops[0]) in _COMPARISONS:
            return self.generic_visit(node)
        return ast.Compare(self.visit(node.left), node.ops, node.comparators)


def as_tree(formula: str) -> ast.expr:
    """The formula's syntax, with a name for each column."""
    with _parsed(formula) as tree:
        return _QuotedNames().visit(tree)


def names_in(formula: str) -> list[str]:
    """The columns that a formula reads, as it spells them."""
    return list(dict.fromkeys(trees.names_in(as_tree(formula))))


def quoted(source: str | float) -> str:
    """A column's name, or a number, as a formula takes it."""
    bare = not isinstance(source, str) or (source.isidentifier() and not keyword.iskeyword(source))
    return str(source) if bare else json.dumps(source, ensure_ascii=False)


def needed_for(names: Iterable[str], formulas: Formulas) -> Formulas:
    """The formulas behind these columns. A table for prediction may lack what others read."""
    wanted, needed = set(map(cells.fold, names)), []
    for name, formula in reversed(formulas):
        if cells.fold(name) in wanted:
            needed.append((name, formula))
            wanted.update(map(cells.fold, names_in(formula)))
    return needed[::-1]


def with_formulas(frame: pd.DataFrame, formulas: Formulas, training: bool = False) -> pd.DataFrame:
    """The frame with a column for each formula."""
    frame = frame.copy(deep=False)
    for name, formula in formulas:
        evaluator = _Evaluator(frame, training)
        with _parsed(formula) as tree:
            values = evaluator.value(tree)
        if (bad := ~evaluator.gaps & ~np.isfinite(values)).any():
            raise ValueError(f"row {frame.index[bad.argmax()]}: {name} = {formula} is not finite")
        frame[name] = values
    return frame


def condition(frame: pd.DataFrame, formula: str, training: bool) -> np.ndarray:
    """1 where the condition holds, 0 where it fails, and NaN where an empty cell leaves it open."""
    with _parsed(formula) as tree:
        return _Evaluator(frame, training).truth(tree)


def _choices(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]


def _text(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _all(truths: Iterable[np.ndarray]) -> np.ndarray:
    """One false condition settles it, even if others are open."""
    return functools.reduce(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), truths)


def _any(truths: Iterable[np.ndarray]) -> np.ndarray:
    return 1 - _all(1 - truth for truth in truths)


def _compare(compare: np.ufunc, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right))


class _Evaluator:
    """Gives a node's float64 value in each row.

    In `training`, text that no cell holds is taken for a typing error and refused.
    """

    def __init__(self, frame: pd.DataFrame, training: bool) -> None:
        self.frame, self.training = frame, training
        self.gaps = np.zeros(len(frame), bool)

    def column(self, name: str) -> pd.Series:
        column = self.frame[cells.find(self.frame, name)]
        self.gaps |= column.isna().to_numpy()
        return column

    def value(self, node: ast.expr) -> np.ndarray:
        match node:
            case ast.Constant(int() | float() as number):
                return np.full(len(self.frame), float(number))
            case ast.Name(name) | ast.Constant(str() as name):
                column = self.column(name)
                inexact = censoring.marks_limit(column) | cells.matching(column, cells.PLUS_MINUS)
                cause = (
                    "is uncertain, and a defined column takes only exact ones. To make it a term of"
                    " the model, add formula='.', and pass the columns' terms to fit"
                )
                cells.refuse(column, inexact, cause)
                return cells.numbers(column)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](self.value(left), self.value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self.value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - self.truth(operand)
            case ast.BoolOp(operator, operands):
                return (_all if isinstance(operator, ast.And) else _any)(map(self.truth, operands))
            case ast.Compare(left, operators, rights):
                return _all(map(self.comparison, [left, *rights], operators, rights))
        raise SyntaxError

    def truth(self, node: ast.expr) -> np.ndarray:
        values = self.value(node)
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise ValueError(f"{ast.unparse(node)} is not true or false: compare it, as in x > 0")
        return values

    def comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> np.ndarray:
        if type(operator) in _COMPARISONS:
            return _compare(_COMPARISONS[type(operator)], self.value(left), self.value(right))
        choices = _choices(right) if isinstance(operator, ast.In | ast.NotIn) else [right]
        if isinstance(operator, ast.Is | ast.IsNot) or not choices:
            raise SyntaxError
        equal = _any(self.equal(left, choice) for choice in choices)
        return equal if isinstance(operator, ast.Eq | ast.In) else 1 - equal

    def equal(self, left: ast.expr, right: ast.expr) -> np.ndarray:
        """Quoted text is a column's name on the left, and a cell's value on the right."""
        if (text := _text(right)) is None:
            if isinstance(right, ast.Name):
                try:
                    cells.find(self.frame, right.id)
                except ValueError as error:
                    raise ValueError(f"text needs quotes, as in '{right.id}': {error}") from None
            return _compare(np.equal, self.value(left), self.value(right))
        name = left.id if isinstance(left, ast.Name) else _text(left)
        if name is None:
            raise SyntaxError
        column = self.column(name)
        found = cells.among(column, [cells.spelling(text)])
        if cells.case_matters(text):
            found &= (column.astype(object).map(cells.spelling) == text).to_numpy()
        if self.training and not found.any():
            held = cells.listing(list(map(cells.spelling, column.dropna().unique()[:13])))
            raise ValueError(f"column {column.name!r} never holds {text!r}, only {held}")
        return np.where(column.isna(), np.nan, found)
