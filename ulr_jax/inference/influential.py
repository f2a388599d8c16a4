"""Rows that by themselves move a coefficient by more than its standard error.

Two screens propose rows, and a refit without them decides. One looks at single rows. The other
looks for cells far from the rest of their column, such as an undeclared −999: several of those
mask each other, since the fit hardly moves while any of them is left.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ulr_jax.inference.checks import Surface

_MOST_REFITS = 8  # For each screen.
_SUSPECT_MOVE = 0.6  # The screen's estimate is rough, so it errs towards a refit.
_GAP = 4.0
_RINGS = 0.6 ** np.arange(256)


class Influence(NamedTuple):
    """Rows that decide a coefficient.

    Attributes:
        rows: Their positions in the data.
        labels: Their labels in the data's index; their positions if it has none.
        coef: The coefficients without them; NaN if the classes are then separated.
        column: The feature in which they lie far from all other rows; or None.
        values: The distinct readings that they have there; or None.
    """

    rows: np.ndarray
    labels: np.ndarray
    coef: np.ndarray
    column: int | None = None
    values: np.ndarray | None = None


Refit = Callable[[np.ndarray], np.ndarray | None]
"""From rows' counts to the coefficients: NaN if separated, and None for any other failure."""


def influential_rows(
    coef: np.ndarray,
    se: np.ndarray,
    surface: Surface,
    readings: np.ndarray | None,
    counts: np.ndarray,
    sampled: bool,
    refit: Refit,
) -> Iterator[Influence]:
    """Far-out cells column by column, and then single rows. Their labels are their positions.

    Args:
        coef: The coefficients.
        se: Their standard errors; NaN where there is none.
        surface: The fit's.
        readings: (m, d), if the features are dense.
        counts: The rows' weights.
        sampled: Whether those are sampling weights. If not, one observation has a weight of 1.
        refit: See `Refit`.
    """

    def without(rows: np.ndarray, amounts: np.ndarray) -> np.ndarray | None:
        left = counts.copy()
        left[rows] -= amounts[rows]
        other = refit(left)
        decided = other is not None and (np.isnan(other).any() or (abs(other - coef) > se).any())
        return other if decided else None

    named: set[int] = set()
    for column, rows, values in _far_cells(readings, counts > 0)[:_MOST_REFITS]:
        if not named.issuperset(rows) and (other := without(rows, counts)) is not None:
            named.update(rows)
            yield Influence(rows, rows, other, column, values)

    rows, moves = (
        np.asarray(part).reshape(*se.shape[:-1], se.shape[-1] + 1, -1)[..., :-1, :]
        for part in (surface.suspects, surface.moves)
    )
    moves = np.where(np.isnan(se)[..., None], 0, moves).ravel()
    order = np.argsort(-moves)[: np.count_nonzero(moves > _SUSPECT_MOVE)]
    suspects = [row for row in dict.fromkeys(rows.ravel()[order]) if row not in named]
    for rows in np.array(suspects[:_MOST_REFITS], int)[:, None]:
        if (other := without(rows, counts if sampled else np.minimum(counts, 1))) is not None:
            yield Influence(rows, rows, other)


def _far_cells(
    readings: np.ndarray | None, counted: np.ndarray
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """(column, rows, values) for the cells beyond a wide gap, the widest gap first.

    They are over `_GAP` times as far from the median as any other cell, and are the minority
    both of the cells and of the distinct values.
    """
    found = []
    for column, values in enumerate(() if readings is None else readings.T):
        values = np.where(counted, values, np.nan)
        present = np.sort(values)[: np.count_nonzero(values == values)].astype(float)
        if not len(present):
            continue
        centre = present[len(present) // 2]
        if not _has_outer_gap(present, centre):
            continue
        distances = abs(present - centre)
        steps = np.unique(distances)
        gaps = steps[2:] / steps[1:-1]
        for at in np.flatnonzero(gaps > _GAP) + 2:
            far = distances >= steps[at]
            if 2 * at >= len(steps) and 2 * np.count_nonzero(far) < len(far):
                rows = np.flatnonzero(abs(values.astype(float) - centre) >= steps[at])
                found.append((gaps[at - 2], column, rows, np.unique(present[far])))
                break
    return [each[1:] for each in sorted(found, key=lambda each: -each[0])]


def _has_outer_gap(ordered: np.ndarray, centre: float) -> bool:
    """Whether a ring around the nearer half of the values is empty. Any wide gap holds one."""
    radii = max(centre - ordered[0], ordered[-1] - centre) * _RINGS
    inside = ordered.searchsorted(centre + radii, "right") - ordered.searchsorted(centre - radii)
    return bool(np.any((inside[:-1] == inside[1:]) & (2 * inside[1:] > len(ordered))))
