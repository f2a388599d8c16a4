"""Terms that a formula states. They are all data, so they can be saved."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import Self

import jax
import numpy as np

from ulr_jax.terms import statistics
from ulr_jax.terms.base import Group, Step, Terms
from ulr_jax.terms.expressions import (
    LOGARITHMS,
    PARTIAL,
    STATISTICS,
    STEPS,
    Evaluator,
    Node,
    degree,
    features_in,
    walk,
)
from ulr_jax.tracing import AnyArray, namespace, static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Formula(Terms):
    """What `building.build` makes of a formula.

    Attributes:
        text: As the user wrote it.
        nodes: The expression of each term.
        grouped: Each term of the formula, with its columns.
        trends: For each jump, how far a row is from it, and a smooth term that it may stand for.
        knots: For each spline and each cut that has learned knots, its name and their nodes.
        categories: (feature, labels, values) for each feature that codes a category.
        texts: (name, labels) for each column of text, whose codes are positions among them.
        places: Of the features among the columns of the training table.
        width: That table's.
        learned: The values of `statistics`; None until `learn`.
    """

    sharp = False

    text: str = static()
    nodes: tuple[Node, ...] = static()
    grouped: tuple[Group, ...] = static()
    trends: tuple[tuple[Node, Node], ...] = static()
    knots: tuple[tuple[str, tuple[Node, ...]], ...] = static()
    categories: tuple[tuple[int, tuple[str, ...], tuple[float, ...]], ...] = static()
    texts: tuple[tuple[str, tuple[str, ...]], ...] = static()
    places: tuple[int, ...] = static()
    width: int = static()
    learned: AnyArray | None = None

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    @property
    def statistics(self) -> list[Node]:
        return [node for node in walk(self.nodes, statistics=True) if node[0] in STATISTICS]

    def _evaluator(self, x: Sequence[AnyArray], step: Step | None = None) -> Evaluator:
        if self.learned is None:
            return Evaluator(x, {}, step)
        learned = self.learned.astype(x[0].dtype)
        return Evaluator(x, {node: learned[at] for at, node in enumerate(self.statistics)}, step)

    def _evaluate(self, x: Sequence[AnyArray], step: Step | None) -> list[AnyArray]:
        return list(map(self._evaluator(x, step), self.nodes))

    def knot_values(self) -> dict[str, np.ndarray]:
        """The learned knots and cut points of a concrete formula, by the name of their factor."""
        value = jax.device_get(self)._evaluator([np.zeros(0)])
        return {name: np.array(list(map(value, nodes))) for name, nodes in self.knots}

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.grouped

    @property
    def uses(self) -> np.ndarray:
        features = np.arange(len(self.features))
        return np.array([np.isin(features, list(features_in(node))) for node in self.nodes])

    @property
    def copies(self) -> dict[int, int]:
        bare = {at: node[1] for at, node in enumerate(self.nodes) if node[0] == "column"}
        return bare if self.intervention is None else {}

    @property
    def partial(self) -> bool:
        def is_whole_power(node: Node) -> bool:
            return node[0] == "power" and node[2][0] == "number" and node[2][1] in range(100)

        return any(node[0] in PARTIAL and not is_whole_power(node) for node in walk(self.nodes))

    def curved(self, features: Sequence[int]) -> tuple[int, ...]:
        linear = [at for at in features if all(degree(node, [at]) <= 1 for node in self.nodes)]
        # A product is linear in either factor, given the other.
        while products := [node for node in self.nodes if degree(node, linear) > 1]:
            shared = (at for node in products for at in sorted(features_in(node)) if at in linear)
            linear.remove(collections.Counter(shared).most_common(1)[0][0])
        return tuple(at for at in features if at not in linear)

    def _arguments_of(self, operations: Collection[str]) -> set[int]:
        calls = (node for node in walk(self.nodes) if node[0] in operations)
        return {node[1][1] for node in calls if node[1][0] == "column"}

    def stepped(self) -> Collection[int]:
        return features_in(*(node for node in walk(self.nodes) if node[0] in STEPS))

    def with_trends(self) -> "Formula | None":
        uncertain = {*self.normal, *self.drawn}
        added = tuple(node for gap, node in self.trends if features_in(gap) & uncertain)
        names = (*self.names, *["trend"] * len(added))
        return dataclasses.replace(self, nodes=self.nodes + added, names=names) if added else None

    def compared(self) -> Collection[int]:
        """The features that are tested for equality."""
        return features_in(*(node for node in walk(self.nodes) if node[0] == "equal"))

    def logged(self) -> Collection[int]:
        return self._arguments_of(LOGARITHMS)

    def positive(self) -> Collection[int]:
        return self._arguments_of((*LOGARITHMS, "sqrt"))

    def levels(self) -> dict[int, dict[str, float]]:
        return {at: dict(zip(*levels, strict=True)) for at, *levels in self.categories}

    @property
    def unlearned(self) -> Collection[int]:
        operands = (node[1] for node in self.statistics)
        return () if self.learned is not None else features_in(*operands)

    def learn(self, x: Sequence[AnyArray], weights: AnyArray) -> Self:
        if not self.unlearned:
            return self
        value, nodes = Evaluator(x, {}), self.statistics
        ranked: dict[tuple[Node, bool], statistics.Ranked] = {}
        with np.errstate(all="ignore"):
            for node in nodes:
                operation, operand, *options = node
                if operation == "quantile":
                    key = (operand, options[1])
                    if key not in ranked:
                        ranked[key] = statistics.Ranked(value(operand), weights, options[1])
                    value.known[node] = ranked[key].quantile(options[0])
                else:
                    statistic = statistics.mean if operation == "mean" else statistics.sd
                    value.known[node] = statistic(value(operand), weights, *options)
        learned = list(map(value, nodes))
        return dataclasses.replace(self, learned=namespace(learned).stack(learned))
