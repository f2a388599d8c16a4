"""From the text of a formula and a table's columns to a `Formula`."""

import ast
import difflib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.data.formulas import MAX_TERMS, Parsed, indicator_groups, parse
from ulr_jax.data.tables import column_names, numbered_features
from ulr_jax.terms.base import Group
from ulr_jax.terms.columns import select, text_levels
from ulr_jax.terms.expressions import Node, combined
from ulr_jax.terms.factors import Factor, Factors
from ulr_jax.terms.formula import Formula
from ulr_jax.tracing import AnyArray, is_concrete


def build(text: str, X: Any, width: int, plain: Callable[[Any], AnyArray]) -> tuple[Formula, bool]:
    """The formula over the columns of `X` that it names, and whether it has an intercept.

    `plain` gives the (m, d) numbers of a table like `X`, in which to find a category's levels.
    """
    names = column_names(X) or numbered_features(width)
    groups = indicator_groups(names)
    owner = {names[at]: name for name, columns in groups.items() for at in columns}
    parsed = parse(text, list(dict.fromkeys(owner.get(name, name) for name in names)))
    used = set(parsed.columns)
    for name in used - {*names, *groups}:
        close = difflib.get_close_matches(name, [*names, *groups], 1)
        hint = f"did you mean {close[0]!r}?" if close else f"X has {list(names[:20])}"
        raise ValueError(f"the formula names {name!r}, which is no column of X: {hint}")
    if parsed.label in used:
        raise ValueError(f"{parsed.label!r} cannot be both the label and a feature")
    places = tuple(at for at, name in enumerate(names) if name in used or owner.get(name) in used)
    features = tuple(names[at] for at in places)
    texts = text_levels(X, features)

    def values(at: int) -> np.ndarray | None:
        column = plain(select(X, features, places, width, texts))[:, at]
        return np.unique(column[column == column]) if is_concrete(column) else None

    factors = Factors(features, indicator_groups(features), texts, values)
    trees = {ast.dump(tree): tree for term in parsed.terms for tree in term}
    read = {key: factors.read(tree) for key, tree in trees.items()}
    columns, grouped = _expand(parsed, read)
    return Formula(
        text=text,
        features=features,
        names=tuple(columns),
        nodes=tuple(columns.values()),
        grouped=tuple(grouped),
        trends=tuple(dict.fromkeys(_trends(parsed, read))),
        knots=tuple((factor.name, factor.knots) for factor in read.values() if factor.knots),
        categories=tuple((at, *levels) for at, levels in factors.categories.items()),
        texts=tuple(texts.items()),
        places=places,
        width=width,
    ), parsed.intercept


def _expand(parsed: Parsed, read: dict[str, Factor]) -> tuple[dict[str, Node], list[Group]]:
    """The columns of each term in turn.

    A term that holds categories spans, with them, every product that leaves some of them out. Each
    such product that no earlier term spans adds its columns, with the references left out.
    """
    spanned: set[frozenset[str]] = {frozenset()} if parsed.intercept else set()
    columns: dict[str, Node] = {}
    groups = []
    for term in parsed.terms:
        keys, first = list(map(ast.dump, term)), len(columns)
        optional = [key for key in keys if read[key].complete]
        if math.prod(len(read[key].columns) for key in keys) + first > MAX_TERMS:
            raise ValueError(f"the formula has too many terms; the limit is {MAX_TERMS:,}")
        missing = [frozenset(keys) - gone for gone in _subsets(optional)][::-1]
        missing = [part for part in missing if part not in spanned]
        spanned.update(missing)
        for part, whole in _merged(missing, optional):
            each = (
                list(read[key].columns.items())[key in set(optional) - whole :]
                for key in keys
                if key in part
            )
            # The first factor changes fastest, as in R and statsmodels.
            for product in itertools.product(*reversed(list(each))):
                names, nodes = zip(*reversed(product), strict=True)
                if (name := ":".join(names)) in columns:
                    raise ValueError(f"two terms of the formula are both called {name!r}")
                columns[name] = combined("multiply", nodes)
        alone = len(keys) == 1 and len(columns) - first < len(read[keys[0]].columns)
        name, own = ":".join(read[key].name for key in keys), tuple(range(first, len(columns)))
        groups += [Group(name, own, read[keys[0]].reference if alone else None)] if own else []
    return columns, groups


def _trends(parsed: Parsed, read: dict[str, Factor]) -> Iterator[tuple[Node, Node]]:
    """For each jump, a line through it and a bend at it, times the rest of its term."""
    for term in parsed.terms:
        factors = [read[ast.dump(tree)] for tree in term]
        for factor in factors:
            others = [each.columns.values() for each in factors if each is not factor]
            for gap, *rest in itertools.product(factor.gaps, *others):
                for trend in (gap, ("abs", gap)):
                    yield gap, combined("multiply", [trend, *rest])


def _subsets(items: Sequence[str]) -> Iterable[frozenset[str]]:
    sizes = range(len(items) + 1)
    return (frozenset(chosen) for size in sizes for chosen in itertools.combinations(items, size))


def _merged(
    parts: Sequence[frozenset[str]], optional: Sequence[str]
) -> list[tuple[frozenset[str], frozenset[str]]]:
    """The products, each with those of its factors that keep their reference level.

    A product, together with the same times a category's contrasts, is that product times all the
    category's levels: so `x:g` alone gives a slope for each level.
    """
    merged = [(part, frozenset[str]()) for part in parts]
    for key in optional:
        for part, whole in list(merged):
            if key not in part and (part | {key}, whole) in merged:
                merged.remove((part, whole))
                merged[merged.index((part | {key}, whole))] = (part | {key}, whole | {key})
    return merged
