"""Reads a model formula, such as `y ~ dose * sex + log(age)`, into syntax trees.

formulaic expands the operators between terms, and Python's parser reads what is inside a term.
Nothing is evaluated.
"""

import ast
import keyword
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_TERMS = 2_000
_MAX_LENGTH = 50_000
QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_CONSTANTS = {"inf": math.inf, "Inf": math.inf, "pi": math.pi, "TRUE": True, "FALSE": False}


class Parsed(NamedTuple):
    """A formula's label, if it has one, and its terms: each a product of factors."""

    label: str | None
    intercept: bool
    terms: tuple[tuple[ast.expr, ...], ...]

    @property
    def columns(self) -> list[str]:
        """The names that the terms read."""
        names = (name for term in self.terms for factor in term for name in names_in(factor))
        return list(dict.fromkeys(names))

    def __str__(self) -> str:
        """The right-hand side, which `parse` reads back."""
        terms = " + ".join(":".join(map(_as_factor, term)) for term in self.terms)
        return terms if self.intercept else f"0 + {terms}"


def parse(formula: str, columns: Sequence[str]) -> Parsed:
    """Main effects come before products, and `.` stands for all `columns` but the label."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    if len(formula) > _MAX_LENGTH:
        raise ValueError(f"a formula may have at most {_MAX_LENGTH:,} characters")
    # R's power is Python's exclusive or, which binds less tightly than a sum.
    text = re.sub(rf"({QUOTED})|\^", lambda found: found[1] or "**", formula)
    parser = DefaultFormulaParser()
    context = {"__formulaic_variables_available__": list(columns)}
    try:
        if _most_terms(parser.get_ast(text, context=context), len(columns)) > 50 * MAX_TERMS:
            raise ValueError(f"the formula has too many terms; the limit is {MAX_TERMS:,}")
        found = parser.get_terms(text, context=context)
        sides = (found.lhs, found.rhs) if hasattr(found, "rhs") else ((), found.root)
        if any(isinstance(side, tuple) and side for side in sides):
            raise SyntaxError("it has parts separated by |")
        left, right = ([[_tree(f) for f in term.factors] for term in side] for side in sides)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        cause = str(getattr(error, "msg", error)).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"the formula {formula!r} cannot be read: {cause}. Write terms as in"
            " 'a * b + I(a**2) + log(c)', with `backticks` around unusual names"
        ) from None
    if left and not (len(left) == len(left[0]) == 1 and isinstance(left[0][0], ast.Name)):
        raise ValueError(f"left of ~, the formula {formula!r} must name one column")
    terms = [tuple(term) for term in right if list(map(ast.unparse, term)) != ["1"]]
    if constant := [factor for term in terms for factor in term if not names_in(factor)]:
        raise ValueError(f"the formula's {spelled(constant[0])} uses no column")
    if not terms:
        raise ValueError(f"the formula {formula!r} has no terms")
    label = names_in(left[0][0])[0] if left else None
    return Parsed(label, len(terms) < len(right), tuple(sorted(terms, key=len)))


def _most_terms(node: Any, columns: int) -> float:
    """A bound on what formulaic would expand, which `a * b * c * ...` doubles with each name."""
    if not hasattr(node, "operator"):
        return 1
    symbol, counts = node.operator.symbol, [_most_terms(each, columns) for each in node.args]
    if symbol == "**":
        base, power = node.args
        if not hasattr(base, "operator"):
            raise ValueError(
                f"in a formula, {base}**{power} is only {base}: for a power, write"
                f" I({base}**{power})"
            )
        return counts[0] ** min(int(str(power)), 20) if str(power).isdecimal() else 1
    if symbol == ".":
        return columns
    return sum(counts) + (math.prod(counts) if symbol in ("*", ":", "/", "in") else 0)


def _tree(factor: Any) -> ast.expr:
    if factor.eval_method.value == "lookup":
        return ast.Name(factor.expr)
    text = re.sub(QUOTED, lambda m: f"Q({m[0][1:-1]!r})" if m[0][0] == "`" else m[0], factor.expr)
    tree = _Spellings().visit(ast.parse(text, mode="eval").body)
    return tree if isinstance(tree, ast.Call | ast.Constant) else call("I", tree)


def call(name: str, argument: ast.expr, /, **options: str) -> ast.Call:
    keywords = [ast.keyword(key, ast.Constant(value)) for key, value in options.items()]
    return ast.Call(ast.Name(name), [argument], keywords)


class _Spellings(ast.NodeTransformer):
    """Brings R's and statsmodels' spellings to one: `np.log`, `Q("a b")`, `c(1, 2)`, `Inf`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self.visit(ast.Name(re.sub(r"^(np|numpy|jnp)\.", "", ast.unparse(node))))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str() as name)], []):
                return ast.Name(name)
            case ast.Call(ast.Name("c"), items, []):
                return ast.List(items)
        return node


def names_in(tree: ast.AST) -> list[str]:
    """The columns that a factor reads."""
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return [node.id for node in names if id(node) not in called]


def renamed(tree: ast.expr, replace: dict[str, ast.expr]) -> ast.expr:
    """A copy with these trees in place of the columns of those names."""

    def copy(node: Any) -> Any:
        if isinstance(node, ast.Name):
            return replace.get(node.id, node)
        if isinstance(node, list):
            return list(map(copy, node))
        if not isinstance(node, ast.AST):
            return node
        fields = {name: v if name == "func" else copy(v) for name, v in ast.iter_fields(node)}
        return type(node)(**fields)

    return copy(tree)


def spelled(tree: ast.expr) -> str:
    """A factor as results name it."""
    return ast.unparse(tree).replace("1e309", "inf")


def _as_factor(tree: ast.expr) -> str:
    def is_plain(name: str) -> bool:
        return name.isidentifier() and not keyword.iskeyword(name) and name not in _CONSTANTS

    quoted = {name: ast.Name(f"`{name}`") for name in names_in(tree) if not is_plain(name)}
    return spelled(renamed(tree, dict[str, ast.expr](quoted)))


def indicator_groups(names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """For each category, the positions of its columns, which are called `name=level`."""
    groups: dict[str, tuple[int, ...]] = {}
    for at, name in enumerate(names):
        # "age>=40" is a condition, and "age=>=40" a level.
        if match := re.match(r"([^=]*[^=<>!])=(?!=)", name):
            groups[match[1]] = (*groups.get(match[1], ()), at)
    return groups
