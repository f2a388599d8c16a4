"""The functions that a formula may call, from their syntax trees to expressions."""

import ast
import difflib
import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ulr_jax.data.formulas import spelled
from ulr_jax.terms.expressions import (
    FUNCTIONS,
    Evaluator,
    Node,
    combined,
    features_in,
    number,
    walk,
)

MAX_LEVELS, MAX_KNOTS = 1000, 30
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.BitAnd: "multiply",
    ast.BitOr: "maximum",
    ast.And: "multiply",
    ast.Or: "maximum",
}
_PAIRWISE = {"maximum": "maximum", "pmax": "maximum", "minimum": "minimum", "pmin": "minimum"}
_ONE = number(1)


class Factor(NamedTuple):
    """The named columns of one factor of a term.

    Attributes:
        complete: Whether they sum to one, so that the first is left out beside a constant.
        reference: The level that the first stands for.
        knots: Those that are learned.
        gap: For bins, how far the operand is past the middle cut.
    """

    name: str
    columns: dict[str, Node]
    complete: bool = False
    reference: str | None = None
    knots: tuple[Node, ...] = ()
    gap: Node | None = None

    @property
    def gaps(self) -> list[Node]:
        """For each way in which the factor jumps, how far a row is from the jump."""
        steps = (node for node in walk(list(self.columns.values())) if node[0] == "above")
        return [self.gap] if self.gap else [("subtract", *node[1:]) for node in steps]


def _not(node: Node) -> Node:
    return ("subtract", _ONE, node)


def _spelling(level: Any) -> str:
    return level if isinstance(level, str) else f"{level:.10g}"


class Factors:
    """Reads factors over these features.

    Args:
        features: Their names.
        indicators: For each category that is coded by columns `name=level`, their positions.
        texts: For each feature that codes a column of text, its levels.
        values: Gives a feature's distinct values, if they are concrete.
    """

    def __init__(
        self,
        features: Sequence[str],
        indicators: dict[str, tuple[int, ...]],
        texts: dict[str, tuple[str, ...]],
        values: Callable[[int], np.ndarray | None],
    ) -> None:
        self.features, self.indicators, self.texts = list(features), indicators, texts
        self.values = values
        self.categories: dict[int, tuple[tuple[str, ...], tuple[float, ...]]] = {}

    def read(self, tree: ast.expr) -> Factor:
        name = spelled(tree)
        match tree:
            case ast.Name(column) if self._is_category(column):
                return self._category(name, tree)
            case ast.Call(ast.Name(function), [operand, *others], keywords) if function in _SHAPES:
                try:
                    options = {
                        str(k.arg).replace(".", "_"): self._literal(k.value) for k in keywords
                    }
                    reader = functools.partial(getattr(self, _SHAPES[function]), name, operand)
                    return reader(*map(self._literal, others), **options)
                except (TypeError, AttributeError):
                    raise ValueError(
                        f"{name} cannot be read. Write it as {_FORMS[_SHAPES[function]]}"
                    ) from None
        return Factor(name, {name: self.value(tree)})

    def _is_category(self, name: str) -> bool:
        return name in self.texts or (name in self.indicators and name not in self.features)

    def _literal(self, tree: ast.expr) -> Any:
        match tree:
            case ast.List(items) | ast.Tuple(items):
                return list(map(self._literal, items))
            case ast.Constant(value):
                return value
            case ast.Call(ast.Name("Treatment" | "contr.treatment"), levels, keywords):
                chosen = [*levels, *(each.value for each in keywords)]
                return self._literal(*chosen) if chosen else None
        if (node := self.value(tree))[0] != "number":
            raise TypeError
        return node[1]

    def value(self, tree: ast.expr) -> Node:
        """The expression of one number for each row. Constants are folded."""
        node = self._value(tree)
        if features_in(node):
            return node
        with np.errstate(all="ignore"):
            return number(Evaluator([], {})(node))

    def _value(self, tree: ast.expr) -> Node:
        value = self.value
        match tree:
            case ast.Constant(int() | float() as constant):
                return number(constant)
            case ast.Name(name) if self._is_category(name):
                raise ValueError(
                    f"{name!r} is a category, and has no value to compute with: multiply by it"
                    f" with a colon, or compare it, as in I({name} == 'level')"
                )
            case ast.Name(name):
                return ("column", self.features.index(name))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return (_OPERATORS[type(operator)], value(left), value(right))
            case ast.BoolOp(operator, operands):
                return combined(_OPERATORS[type(operator)], list(map(value, operands)))
            case ast.UnaryOp(ast.USub(), operand):
                return ("subtract", number(0), value(operand))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return _not(value(operand))
            case ast.UnaryOp(ast.UAdd(), operand) | ast.Call(ast.Name("I"), [operand]):
                return value(operand)
            case ast.Compare(left, operators, rights):
                return combined(
                    "multiply", list(map(self._compare, [left, *rights], operators, rights))
                )
            case ast.Call(ast.Name(name), [operand], []) if name in FUNCTIONS:
                return (name, value(operand))
            case ast.Call(ast.Name(name), [left, right], []) if name in _PAIRWISE:
                return (_PAIRWISE[name], value(left), value(right))
            case ast.Call(ast.Name("center" | "scale" | "standardize" as name), [operand], []):
                x = value(operand)
                centred = ("subtract", x, ("mean", x))
                # R's scale divides by the sample's sd, and statsmodels' standardize does not.
                return (
                    centred
                    if name == "center"
                    else ("divide", centred, ("sd", x, int(name == "scale")))
                )
        known = [*FUNCTIONS, *_PAIRWISE, "center", "scale", "standardize"]
        called = spelled(tree.func) if isinstance(tree, ast.Call) else ""
        hint = _INSTEAD.get(called) or "".join(
            f"Did you mean {name}? "
            for name in difflib.get_close_matches(called, known, 1)
            if name != called
        )
        raise ValueError(
            f"a formula cannot hold {spelled(tree)}. {hint}It takes + - * / **, comparisons, and"
            f" {', '.join(known)}; and as whole factors, {', '.join(_SHAPES)}. For anything else,"
            " pass a function as terms="
        )

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Node:
        if isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            choices = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
            equal = combined("maximum", [number(0), *(self._equal(left, each) for each in choices)])
            return equal if isinstance(operator, ast.Eq | ast.In) else _not(equal)
        if isinstance(operator, ast.Is | ast.IsNot):
            raise ValueError("a formula compares with ==, not with is")
        pair = (self.value(left), self.value(right))
        above = ("above", *(pair if isinstance(operator, ast.Gt | ast.LtE) else pair[::-1]))
        return above if isinstance(operator, ast.Gt | ast.Lt) else _not(above)

    def _equal(self, left: ast.expr, right: ast.expr) -> Node:
        if not (isinstance(left, ast.Name) and self._is_category(left.id)):
            return ("equal", self.value(left), self.value(right))
        levels, level = self._category(left.id, left).columns, _spelling(self._literal(right))
        if f"{left.id}={level}" not in levels:
            raise ValueError(f"there is no {left.id}={level}, only {', '.join(list(levels)[:12])}")
        return levels[f"{left.id}={level}"]

    def _named(self, name: str, operand: ast.expr, /, **options: Any) -> Factor:
        label = str(options.pop("name", name))
        if options:
            raise TypeError
        return Factor(label, {label: self.value(operand)})

    def _category(
        self, _: str, operand: ast.expr, reference: Any = None, *, levels: Any = None
    ) -> Factor:
        name = operand.id  # type: ignore[attr-defined]
        if name not in self.features:
            if reference is not None or levels is not None:
                raise ValueError(
                    f"{name!r} is coded already: choose its reference with the columns"
                )
            others = {self.features[at]: ("column", at) for at in self.indicators[name]}
            first = _not(combined("add", list(others.values())))
            return Factor(name, {f"{name}=(reference)": first} | others, complete=True)
        at = self.features.index(name)
        if name in self.texts:
            coded = {label: float(code) for code, label in enumerate(self.texts[name])}
        elif (values := self.values(at) if levels is None else levels) is None:
            raise ValueError(f"under a trace, list the levels: C({name}, levels=[0, 1, 2])")
        else:
            coded = {_spelling(value): float(value) for value in values}
        labels = list(coded) if levels is None else list(map(_spelling, levels))
        first_labels = [] if reference is None else [_spelling(reference)]
        if unknown := [label for label in (*first_labels, *labels) if label not in coded]:
            raise ValueError(f"{name!r} has no level {unknown[0]!r}, only {list(coded)[:12]}")
        labels = list(dict.fromkeys([*first_labels, *labels]))
        if not 2 <= len(labels) <= MAX_LEVELS:
            raise ValueError(
                f"a category has 2 to {MAX_LEVELS:,} levels, and {name!r} has {len(labels):,}"
            )
        self.categories.setdefault(at, (tuple(labels), tuple(map(coded.__getitem__, labels))))
        each: list[Node] = [("equal", ("column", at), number(coded[label])) for label in labels]
        # A value that is none of the levels must not pass for the reference.
        each[1] = ("require", each[1], ("any", *each))
        columns = {f"{name}={label}": node for label, node in zip(labels, each, strict=True)}
        return Factor(name, columns, True, labels[0])

    def _cr(
        self,
        name: str,
        operand: ast.expr,
        df: Any = None,
        knots: Any = None,
        lower_bound: Any = None,
        upper_bound: Any = None,
        constraints: Any = None,
    ) -> Factor:
        if constraints not in (None, "center"):
            raise TypeError
        count = df and df + (constraints is not None)
        spline, own = self._spline(name, operand, count, knots, (lower_bound, upper_bound), True)
        size = len(spline) - 2
        if constraints:
            means = (("mean", ("item", spline, at)) for at in range(size))
            spline, size = ("centred", spline, *means), size - 1
        columns = {f"{name}[{at}]": ("item", spline, at) for at in range(size)}
        return Factor(name, columns, complete=not constraints, knots=own)

    def _ns(
        self, name: str, operand: ast.expr, df: Any = None, knots: Any = None, bounds: Any = None
    ) -> Factor:
        spline, own = self._spline(
            name, operand, df and df + 1, knots, bounds or (None, None), False
        )
        columns = {f"{name}[{at}]": ("item", spline, at) for at in range(1, len(spline) - 2)}
        return Factor(name, columns, knots=own)

    def _spline(
        self, name: str, operand: ast.expr, count: Any, inner: Any, bounds: Any, distinct: bool
    ) -> tuple[Node, tuple[Node, ...]]:
        """A spline's node, and its knots if any of them is learned."""
        x, (lower, upper) = self.value(operand), bounds
        if (count is None) == (inner is None) or (inner is None and (lower, upper) != (None, None)):
            raise ValueError(f"{name} needs either df, or knots with or without bounds")
        inner = inner if inner is None or isinstance(inner, list) else [inner]
        count = count if inner is None else len(inner) + 2
        if count not in range(2, MAX_KNOTS + 1):
            raise ValueError(f"a spline has 2 to {MAX_KNOTS} knots, and {name} would have {count}")
        given = [lower, *([None] * (int(count) - 2) if inner is None else sorted(inner)), upper]
        knots = tuple(
            ("quantile", x, at / (count - 1), distinct) if knot is None else number(knot)
            for at, knot in enumerate(given)
        )
        return ("spline", x, *knots), knots if None in given else ()

    def _cut(self, name: str, operand: ast.expr, breaks: Any, right: Any = True) -> Factor:
        x = self.value(operand)
        if not isinstance(breaks, list):
            low, high = (("quantile", x, end, False) for end in (0.0, 1.0))
            span = ("subtract", high, low)
            cuts = [("add", low, ("multiply", span, number(s))) for s in _shares(name, breaks)]
            return _bins(name, x, cuts, right, learned=True)
        if not 3 <= len(breaks) <= MAX_LEVELS or any(a >= b for a, b in pairwise(breaks)):
            raise ValueError(
                f"the breaks of {name} must rise, and include both ends: [-inf, 0, 5, inf]"
            )
        low, *inner, high = map(number, breaks)
        beyond = [("above", *pair) for pair in ((low, x), (x, high))]
        outside = [
            node
            for node, end in zip(beyond, breaks[:: len(breaks) - 1], strict=True)
            if abs(end) < np.inf
        ]
        x = ("require", x, _not(combined("add", outside))) if outside else x
        brackets = "(]" if right else "[)"
        labels = [f"{brackets[0]}{a:.10g}, {b:.10g}{brackets[1]}" for a, b in pairwise(breaks)]
        return _bins(f"cut({spelled(operand)})", x, inner, right, labels)

    def _qcut(self, name: str, operand: ast.expr, q: Any) -> Factor:
        x = self.value(operand)
        shares = [s for s in sorted(q) if 0 < s < 1] if isinstance(q, list) else _shares(name, q)
        return _bins(name, x, [("quantile", x, s, False) for s in shares], True, learned=True)


def _shares(name: str, count: Any) -> list[float]:
    if count not in range(2, MAX_KNOTS + 1):
        raise ValueError(f"{name} must have 2 to {MAX_KNOTS} bins")
    return [at / count for at in range(1, int(count))]


def _bins(
    name: str,
    x: Node,
    cuts: Sequence[Node],
    right: bool,
    labels: Sequence[str] = (),
    learned: bool = False,
) -> Factor:
    past = [("above", x, cut) if right else _not(("above", cut, x)) for cut in cuts]
    bins = [("subtract", *pair) for pair in pairwise([_ONE, *past, number(0)])]
    labels = labels or [str(at + 1) for at in range(len(bins))]
    columns = {f"{name}={label}": node for label, node in zip(labels, bins, strict=True)}
    gap = ("subtract", x, cuts[len(cuts) // 2])
    return Factor(name, columns, True, labels[0], tuple(cuts) if learned else (), gap)


_SHAPES = {
    "I": "_named",
    "C": "_category",
    "factor": "_category",
    "as.factor": "_category",
    "cr": "_cr",
    "ns": "_ns",
    "cut": "_cut",
    "qcut": "_qcut",
}
_FORMS = {
    "_named": "I(a * b), or I(a * b, name='product')",
    "_category": "C(column), C(column, reference=2) or C(column, levels=[2, 1, 3])",
    "_cr": "cr(x, df=4), cr(x, df=4, constraints='center') or cr(x, knots=[1, 2], lower_bound=0)",
    "_ns": "ns(x, df=3), ns(x, knots=[1, 2]) or ns(x, knots=[1, 2], bounds=[0, 5])",
    "_cut": "cut(x, [-inf, 0, 5, inf]), or cut(x, 4) for bins of equal width",
    "_qcut": "qcut(x, 4) or qcut(x, [0.1, 0.9])",
}
_INSTEAD = {
    "poly": "Write x + I(x**2). ",
    "bs": "For a spline, write cr(x, df=4). ",
    "offset": "An offset is an option of the fit. ",
}
