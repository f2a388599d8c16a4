"""The temporal friend finder: which two entities will be linked in the next period?"""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

from ulr_jax.apps.links import (
    best,
    check_table,
    encode,
    incidence,
    joint_counts,
    present,
    ranked,
    scale_rows,
)
from ulr_jax.apps.periods import Periods, choose_periods
from ulr_jax.apps.ridge import fit_ridge
from ulr_jax.fitting import check_count

MAX_NEIGHBOURS = 500
"""A larger link makes no pairs, and an entity with more neighbours is no one's common one."""
_MOST_EXAMPLES = 100_000
_LEVELS = (1, 2, 4, 8)


class _Timeline:
    """A table's links, period by period."""

    def __init__(self, frame: pd.DataFrame, columns: tuple[Hashable, ...], periods: Periods):
        check_table(frame, *columns)
        link, entity, time = (frame[column] for column in columns)
        self.links = encode(link)[0]
        self.members, self.entities = encode(entity)
        self.periods = periods.number(time)

    def during(self, period: int) -> Any:
        rows = self.periods == period
        ids, links = np.unique(self.links[rows], return_inverse=True)
        matrix = incidence(links, self.members[rows], (len(ids), len(self.entities)))
        return matrix[matrix.sum(axis=1) <= MAX_NEIGHBOURS]


class _History:
    """The periods before a target, latest first, and the pairs within two steps in them."""

    def __init__(self, timeline: _Timeline, target: int, length: int):
        self.links = [timeline.during(target - lag) for lag in range(1, length + 1)]
        self.joint = [joint_counts(matrix) for matrix in self.links]
        self.graph = present(sum(self.joint))
        self.degree = self.graph.sum(axis=1)

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        return sp.triu(self.graph + self._paths(self.graph), 1, format="csr").nonzero()

    def _paths(self, graph: Any, weights: Any = 1.0) -> Any:
        """The common neighbours of each two entities, each counted by its weight."""
        paths = graph @ scale_rows(graph, weights * (self.degree <= MAX_NEIGHBOURS))
        paths.sort_indices()
        return paths

    def features(self, a: np.ndarray, b: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Named columns for the pairs (a, b), one at a time, so that none need be kept."""
        together, periods, close, shared = np.zeros((4, len(a)))
        activity = np.zeros(len(self.degree))
        for lag, (links, joint) in enumerate(zip(self.links, self.joint, strict=True), 1):
            counts = {"joint links": joint[a, b]}
            counts["common neighbours"] = self._paths(present(joint))[a, b]
            for name, count in counts.items():
                for level in _LEVELS:
                    yield f"{name} >= {level}, lag {lag}", count >= level
            decay = 0.5 ** (lag - 1)
            together += decay * counts["joint links"]
            periods += counts["joint links"] > 0
            shared += decay * counts["common neighbours"]
            close += decay * joint_counts(links, 1 / np.maximum(links.sum(axis=1) - 1, 1))[a, b]
            activity += decay * links.sum(axis=0)
        less, more = np.minimum(activity[a], activity[b]), np.maximum(activity[a], activity[b])
        degree = np.maximum(self.degree, 2)
        yield "linked before", together > 0
        yield "log periods linked", np.log1p(periods)
        yield "log decayed joint links", np.log1p(together)
        yield "log decayed joint links, small ones first", np.log1p(close)
        yield "joint share of the smaller activity", together / np.maximum(less, 1e-30)
        yield "joint share of the larger activity", together / np.maximum(more, 1e-30)
        yield "log resource allocation", np.log1p(self._paths(self.graph, 1 / degree)[a, b])
        yield "log neighbours, fewer", np.log1p(np.minimum(self.degree[a], self.degree[b]))
        yield "log neighbours, more", np.log1p(np.maximum(self.degree[a], self.degree[b]))
        # These mean one thing for old friends and another for strangers.
        for name, count in {
            "decayed common neighbours": shared,
            "Adamic-Adar": self._paths(self.graph, 1 / np.log(degree))[a, b],
            "activity, smaller": less,
            "activity, larger": more,
        }.items():
            yield f"log {name}", np.log1p(count)
            yield f"log {name}, if linked before", np.log1p(count) * (together > 0)


@dataclasses.dataclass(frozen=True, eq=False)
class FriendFinder:
    """A model of which pairs are linked in a period, from the periods before it.

    Attributes:
        coef, intercept: The model, with its features' names.
        columns: The names of the link, entity and time columns.
        periods: How times become periods.
        history: How many periods the features look back.
    """

    coef: pd.Series = dataclasses.field(repr=False)
    intercept: float
    columns: tuple[Hashable, ...]
    periods: Periods
    history: int

    def predict(
        self, frame: pd.DataFrame, k: int | None = 10, *, new_only: bool = False
    ) -> pd.Series:
        """The `k` pairs likeliest to be linked in the period after the table's last.

        Args:
            frame: The links so far: the training table, or another with the same columns.
            k: How many; None for all pairs within two steps of each other.
            new_only: Leave out pairs that were linked in the last `history` periods.

        Returns:
            Probabilities indexed by the two entities, best first.
        """
        entities, a, b, chances = self._score(frame, new_only, None)
        order = best(chances, k)
        names = [entities[a[order]], entities[b[order]].rename("friend")]
        return pd.Series(chances[order], pd.MultiIndex.from_arrays(names), name="probability")

    def friends(
        self, frame: pd.DataFrame, entity: Hashable, k: int | None = 10, *, new_only: bool = False
    ) -> pd.Series:
        """`predict` for one entity, indexed by the other. An unseen entity has no candidates."""
        entities, a, b, chances = self._score(frame, new_only, [entity])
        return ranked(chances, entities[a + b - entities.get_indexer([entity])], k, "probability")

    def _score(
        self, frame: pd.DataFrame, new_only: bool, involving: list[Hashable] | None
    ) -> tuple[pd.Index, np.ndarray, np.ndarray, np.ndarray]:
        timeline = _Timeline(frame, self.columns, self.periods)
        past = _History(timeline, timeline.periods.max() + 1, self.history)
        a, b = past.candidates()
        if involving is not None:
            wanted = timeline.entities.isin(involving)
            a, b = (side[wanted[a] | wanted[b]] for side in (a, b))
        if new_only and len(a):
            a, b = (side[past.graph[a, b] == 0] for side in (a, b))
        logits = np.full(len(a), self.intercept)
        for name, column in past.features(a, b) if len(a) else ():
            logits += self.coef[name] * column
        return timeline.entities, a, b, expit(logits)


def fit(
    frame: pd.DataFrame,
    *,
    link: Hashable,
    entity: Hashable,
    time: Hashable,
    period: Any = None,
    history: int = 5,
    targets: int = 5,
    C: float = 1.0,
) -> FriendFinder:
    """Learns to predict each of the table's last periods from the ones before it.

    Args:
        frame: A row for each entity of each link.
        link: The column of link ids.
        entity: The column of entities.
        time: A column of dates, ISO text or numbers.
        period: A pandas frequency such as "M" for dates, or a width for numbers. By default
            chosen from the times.
        history: How many periods the features look back.
        targets: How many of the last periods to learn from.
        C: The inverse ridge strength.
    """
    check_count("history", history, 1)
    check_count("targets", targets, 1)
    check_table(frame, link, entity, time)
    periods = choose_periods(frame[time], period)
    timeline = _Timeline(frame, (link, entity, time), periods)
    rng, tables, labels, weights = np.random.default_rng(0), [], [], []
    for target in np.unique(timeline.periods)[1:][-targets:]:
        past = _History(timeline, target, history)
        a, b = past.candidates()
        if len(a) == 0:
            continue
        linked = joint_counts(timeline.during(target))[a, b] > 0
        # A sample of each class, weighted back up, bounds the fit's size.
        rate = np.minimum(_MOST_EXAMPLES / np.bincount(linked)[linked.astype(int)], 1)
        kept = rng.random(len(a)) < rate
        tables.append(pd.DataFrame(dict(past.features(a[kept], b[kept])), dtype=np.float32))
        labels.append(linked[kept])
        weights.append(1 / rate[kept])
    if not labels or len(np.unique(np.concatenate(labels))) < 2:
        raise ValueError(
            f"nothing to learn from with periods of {periods.length!r}: the friend finder needs"
            " nearby pairs that were linked in a later period, and others that were not"
        )
    X = pd.concat(tables)
    coef, intercept = fit_ridge(X.to_numpy(), np.concatenate(labels), C, np.concatenate(weights))
    effects = pd.Series(coef, X.columns, name="coef")
    return FriendFinder(effects, intercept, (link, entity, time), periods, history)
