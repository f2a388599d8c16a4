"""The first pass over blocks of rows: it checks them, counts them and keeps a sample."""

from typing import NamedTuple

import numpy as np

from ulr_jax.streaming.blocks import RowBlock, Source, check_block, read_blocks

_SAMPLE_CELLS = 2**22
_MAX_LABELS = 1024


class Survey(NamedTuple):
    """What the first pass finds. `sample` is uniform over rows, plus a row of each label."""

    sample: RowBlock
    rows: int
    total: float


def survey_blocks(source: Source) -> Survey:
    rng = np.random.default_rng(0)
    kept: list[tuple[np.ndarray, ...]] = []
    seen = np.zeros(0)
    rows, total, cutoff, names = 0, 0.0, 1.0, None
    for block in read_blocks(source):
        check_block(block, rows)
        rows, total, names = rows + len(block.y), total + block.weights.sum(), block.names
        size = int(np.clip(_SAMPLE_CELLS // block.X.shape[1], 256, 2**15))
        ticket = rng.random(len(block.y))
        # Labels are settled on the sample, so it gets a row of each.
        labels, where = np.unique(block.y, return_index=True)
        new = np.flatnonzero(~np.isin(labels, seen))[: _MAX_LABELS - len(seen)]
        ticket[where[new]], seen = -1, np.append(seen, labels[new])
        chosen = ticket < cutoff
        kept.append(tuple(array[chosen] for array in (*block[:3], ticket)))
        if sum(len(part[3]) for part in kept) > 2 * size:
            merged = tuple(map(np.concatenate, zip(*kept, strict=True)))
            cutoff = max(np.partition(merged[3], size)[size], 0)
            kept = [tuple(array[merged[3] < cutoff] for array in merged)]
    if not rows:
        raise ValueError("the source has no rows")
    X, y, weights, _ = map(np.concatenate, zip(*kept, strict=True))
    return Survey(RowBlock(X, y, weights, names), rows, float(total))
