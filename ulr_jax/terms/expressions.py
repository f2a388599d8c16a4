"""A formula's arithmetic as nested tuples, which can be hashed, saved and evaluated on arrays.

A node is an operation's name followed by its arguments: `("log", ("column", 2))`. Statistics such
as `("quantile", node, 0.5, False)` are learned from the training rows.
"""

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.measurement.description import safe_sqrt
from ulr_jax.terms import splines
from ulr_jax.terms.base import Step
from ulr_jax.tracing import AnyArray, namespace

type Node = tuple[Any, ...]

LOGARITHMS = ("log", "log2", "log10")
FUNCTIONS = (*LOGARITHMS, "log1p", "sqrt", "exp", "abs", "sin", "cos", "tanh")
STATISTICS = ("quantile", "mean", "sd")
STEPS = ("above", "equal")
PARTIAL = (*LOGARITHMS, "log1p", "sqrt", "divide", "power", "require")
"""The operations that can give NaN or infinity."""
_ARRAY_FUNCTIONS = (*FUNCTIONS, "add", "subtract", "multiply", "divide", "maximum", "minimum")
# Numbers this close are equal, so that a cell of 0.1 in float32 is not above a cut at 0.1.
_TIE = 2 * float(np.finfo(np.float32).eps)


def number(value: float) -> Node:
    return ("number", float(value))


def combined(operation: str, nodes: Sequence[Node]) -> Node:
    return functools.reduce(lambda left, right: (operation, left, right), nodes)


def walk(nodes: Sequence[Node], statistics: bool = False) -> Iterator[Node]:
    """Each distinct node, after its arguments. Only `statistics` looks inside those."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for argument in node[1:] if statistics or node[0] not in STATISTICS else ():
                yield from visit(argument) if isinstance(argument, tuple) else ()
            yield node

    for node in nodes:
        yield from visit(node)


def features_in(*nodes: Node) -> set[int]:
    return {node[1] for node in walk(nodes) if node[0] == "column"}


def degree(node: Node, features: Collection[int]) -> float:
    """As a polynomial in these features; infinite if it is none."""
    degrees: dict[Node, float] = {}
    for each in walk([node]):
        operation, *arguments = each
        own = [degrees.get(part, 0) for part in arguments if isinstance(part, tuple)]
        if operation == "column":
            degrees[each] = arguments[0] in features
        elif operation in STATISTICS or not any(own):
            degrees[each] = 0
        elif operation in ("add", "subtract") or (operation == "divide" and not own[1]):
            degrees[each] = max(own)
        else:
            degrees[each] = sum(own) if operation == "multiply" else math.inf
    return degrees[node]


class Evaluator:
    """Gives a node's value, computing each node once.

    Args:
        x: An array for each feature, all of one shape.
        known: The values of the statistics.
        step: See `Step`; None for the indicator itself.
    """

    def __init__(
        self, x: Sequence[AnyArray], known: dict[Node, Any], step: Step | None = None
    ) -> None:
        self.x, self.known, self.step, self.xp = (
            x,
            dict(known),
            step,
            namespace(x, [*known.values()]),
        )

    def __call__(self, node: Node) -> Any:
        if node not in self.known:
            arguments = [self(part) if isinstance(part, tuple) else part for part in node[1:]]
            self.known[node] = self._apply(node[0], arguments)
        return self.known[node]

    def _apply(self, operation: str, arguments: list[Any]) -> Any:
        xp, call = self.xp, list[Any]([operation, *arguments])
        match call:
            case "number", value:
                return value
            case "column", at:
                return self.x[at]
            case "item", values, at:
                return values[at]
            case "spline", x, *knots:
                return splines.natural_spline(x, knots)
            case "centred", basis, *means:
                return splines.centred(basis, means)
            case "any", *conditions:
                return sum(conditions)
            case "require", value, condition:
                return xp.where(condition > 0, value, np.nan)
            case "power", base, float() as power if power.is_integer():
                return xp.asarray(base) ** int(power)
            case "power", base, power:
                return xp.power(base, power)
            case "sqrt", value:
                return xp.where(value >= 0, safe_sqrt(value), np.nan)
            case (("above" | "equal"), left, right):
                return self._compare(operation, left, right)
            case name, *values if name in _ARRAY_FUNCTIONS:
                return getattr(xp, name)(*values)
        raise ValueError(f"unknown operation {operation!r} in a formula")

    def _compare(self, operation: str, left: Any, right: Any) -> AnyArray:
        xp, gap = self.xp, self.xp.subtract(left, right)
        tie = xp.minimum(_TIE * xp.minimum(abs(left), abs(right)), 0.25)
        if operation == "equal":
            holds = (abs(gap) <= tie).astype(gap.dtype)
        else:
            holds = (gap > tie).astype(gap.dtype) if self.step is None else self.step(gap - tie)
        return xp.where(gap == gap, holds, np.nan)
