"""Choosing a table's rows. Each function also gives a note that counts what it left out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, features, formulas
from ulr_jax.frames.columns import Columns
from ulr_jax.frames.observations import Observations


def rows_where(
    frame: pd.DataFrame, columns: Columns, where: str, training: bool
) -> tuple[pd.DataFrame, str]:
    """The rows in which a condition holds. It may use the defined columns."""
    truth = formulas.condition(columns.computed(frame, formulas.names_in(where)), where, training)
    kept, undecided = truth == 1, np.isnan(truth).sum()
    if not kept.any():
        raise ValueError(f"there is no row where {where}")
    note = f"Kept {kept.sum():,} of {len(frame):,} rows, where {where}."
    if undecided:
        note += f" In {undecided:,} of the others, a cell that this needs is empty."
    return frame[kept], note


def complete_rows(
    frame: pd.DataFrame, columns: Columns, others: Sequence[str | float] = ()
) -> tuple[pd.DataFrame, str]:
    """The rows that lack no feature and none of `others`. A subject is kept or dropped whole.

    The first of `others` is the label. An outside validation study needs neither it nor a feature.
    """
    computed = columns.computed(frame, [*columns.sources, *others, columns.subject])
    kept = np.ones(len(frame), bool)
    counts = {}
    if columns.subject is not None:
        kept = computed[cells.find(computed, columns.subject)].notna().to_numpy(copy=True)
        counts[columns.subject] = int((~kept).sum())
    table = Observations(computed[kept], columns.subject)
    gaps = {str(name): table.lacking([name]) for name in others}
    outside = columns.outside_rows(table, str(others[0]) if others else None)
    for name in list(gaps)[:1]:
        gaps[name] = gaps[name] & ~outside
    for feature in columns.inputs:
        gaps[feature.name] = features.incomplete(feature, table, columns.allow_missing) & ~outside
    counts |= {name: int(rows.sum()) for name, rows in gaps.items()}
    kept[kept.copy()] = ~np.any(list(gaps.values()), axis=0)

    worst = sorted(filter(counts.__getitem__, counts), key=lambda name: -counts[name])
    causes = ", ".join(f"{name} in {counts[name]:,}" for name in worst[:5])
    causes = f" Missing: {causes}{', ...' if len(worst) > 5 else '.'}" if worst else ""
    if not kept.any():
        raise ValueError(f"every row is incomplete.{causes}")
    dropped = len(frame) - kept.sum()
    return frame[kept], f"Dropped {dropped:,} of {len(frame):,} rows as incomplete.{causes}"
