"""A model formula over a table's columns, as one over its features.

A definition that uses an uncertain feature cannot be a column, whose error would be tied to that
feature's. It becomes a term instead, which the fit computes from the true values.
"""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ulr_jax.data.formulas import QUOTED, Parsed, call, names_in, parse, renamed
from ulr_jax.frames import cells, formulas
from ulr_jax.frames.declaring import declared_features
from ulr_jax.frames.features import Feature
from ulr_jax.frames.formulas import Formulas

EVERY_FEATURE = "."


def split_label(formula: str | None, label: str | None) -> tuple[str | None, str | None]:
    """The right-hand side, and the label that either gives."""
    tildes = (
        [] if formula is None else [m for m in re.finditer(f"{QUOTED}|~", formula) if m[0] == "~"]
    )
    if formula is None or not tildes:
        return formula, label
    named = parse(formula, [EVERY_FEATURE]).label
    if None not in (named, label) and cells.fold(named) != cells.fold(label):
        raise ValueError(f"the formula's label is {named!r}, and {label!r} is named too: give one")
    return formula[tildes[0].end() :].strip(), label or named


class Definitions(NamedTuple):
    """`columns` can be computed at once; `terms` are trees over the features, by name."""

    columns: tuple[tuple[str, str], ...]
    terms: dict[str, ast.expr]


def sort_definitions(
    frame: pd.DataFrame,
    definitions: Formulas,
    stated: Mapping[str, Any],
    roles: Iterable[str | None],
    shows_errors: Callable[[str], bool],
) -> Definitions:
    """Which definitions are terms.

    Args:
        frame: The table.
        definitions: (name, formula), in order.
        stated: The options that declare features. What those read must be a column.
        roles: Other names that must be columns, such as the label.
        shows_errors: Whether a column of the table is uncertain without being declared so.
    """
    blanks = {name: 1.0 for name, _ in definitions if name not in frame}
    declared = declared_features(frame.assign(**blanks), stated).values()
    wanted = [*filter(None, roles), *(name for feature in declared for name in feature.columns)]
    needed = formulas.needed_for(wanted, definitions)
    uncertain, known = {feature.name for feature in declared}, [*frame.columns]
    known += [name for name in uncertain if name not in known]
    found = Definitions((), {})
    for name, formula in definitions:
        tree = formulas.as_tree(formula)
        sources = {source: find(known, source) for source in names_in(tree)}
        noisy = (
            s in found.terms or s in uncertain or (s in frame and shows_errors(s))
            for s in sources.values()
        )
        if (name, formula) not in needed and any(noisy):
            trees = {written: found.terms.get(s, ast.Name(s)) for written, s in sources.items()}
            found.terms[name] = renamed(tree, trees)
        else:
            found = found._replace(columns=(*found.columns, (name, formula)))
        known += [name] * (name not in known)
    return found


def find(names: Sequence[str], name: str) -> str:
    """`cells.find`, among names that need not be columns."""
    return cells.find(pd.DataFrame(columns=list(dict.fromkeys(names))), name)


def sources_of(terms: dict[str, ast.expr]) -> set[str]:
    return {name for tree in terms.values() for name in names_in(tree)}


def replaced_columns(terms: dict[str, ast.expr]) -> set[str]:
    """The columns that definitions stand in for. The factors of a product or a power stay."""

    def is_product(tree: ast.expr) -> bool:
        if not isinstance(tree, ast.BinOp):
            return False
        both = names_in(tree.left) and names_in(tree.right)
        return isinstance(tree.op, ast.Pow) or (isinstance(tree.op, ast.Mult) and bool(both))

    kept = {name for tree in terms.values() if is_product(tree) for name in names_in(tree)}
    return sources_of(terms) - kept - terms.keys()


def resolve(
    formula: str,
    default: Callable[[], Sequence[str]],
    known: Sequence[str],
    terms: dict[str, ast.expr],
) -> Parsed:
    """The formula, with each name as the table spells it and each of `terms` written out.

    `default` gives the names that a dot stands for, and is asked only if there is one.
    """
    parsed = parse(formula, [EVERY_FEATURE])
    parsed = parse(formula, default()) if EVERY_FEATURE in parsed.columns else parsed
    own = {written: find(known, written) for written in parsed.columns}
    trees = {written: terms.get(name, ast.Name(name)) for written, name in own.items()}

    def written_out(factor: ast.expr) -> ast.expr:
        if isinstance(factor, ast.Name) and own[factor.id] in terms:
            return call("I", trees[factor.id], name=own[factor.id])
        return renamed(factor, trees)

    return parsed._replace(terms=tuple(tuple(map(written_out, term)) for term in parsed.terms))


def over_features(parsed: Parsed, inputs: Sequence[Feature]) -> str:
    """The formula as `fit` takes it. A test of a category's level becomes one of its columns."""
    categories = {each.name: each for each in inputs if each.kind == "category"}

    class Levels(ast.NodeTransformer):
        def visit_Compare(self, node: ast.Compare) -> ast.AST:
            match node:
                case ast.Compare(
                    ast.Name(name),
                    [ast.Eq() | ast.In() | ast.NotEq() | ast.NotIn() as how],
                    [right],
                ) if name in categories:
                    return _level_test(categories[name], right, isinstance(how, ast.Eq | ast.In))
            return self.generic_visit(node)

    terms = (tuple(Levels().visit(renamed(tree, {})) for tree in term) for term in parsed.terms)
    return str(parsed._replace(terms=tuple(terms)))


def _level_test(feature: Feature, levels: ast.expr, wanted: bool) -> ast.expr:
    """By the levels that have columns: the reference is what the others leave."""
    try:
        listed = cells.listed(ast.literal_eval(levels))
    except ValueError:
        raise ValueError(f"compare {feature.name!r} with a level in quotes") from None
    at = {cells.level_position(feature.name, feature.levels, each, "category") for each in listed}
    flipped = 0 in at
    others = [ast.Constant(x) for place, x in enumerate(feature.levels) if (place in at) != flipped]
    how = ast.In() if wanted != flipped else ast.NotIn()
    return ast.Compare(ast.Name(feature.name), [how], [ast.List(list[ast.expr](others))])
