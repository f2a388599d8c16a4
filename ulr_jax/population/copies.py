"""How many independent rows a table of whole counts is worth.

A weight of 2 is the row twice. But a row that is there twice may be two subjects whose rounded
readings agree, or one subject who was copied, or stands for others in a survey. Copies are no new
evidence of the population's shape, and a mixture would give each its own component. The labels
tell the two apart: rows that tie by chance often differ in their label, and copies never do.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import branch, constant
from ulr_jax.tracing import AnyArray, namespace

_CAUTION = 10.0  # Rows that tie also agree in their labels more often than any two rows do.


def distinct_rows(values: AnyArray, labels: AnyArray, counts: AnyArray) -> AnyArray:
    """The total of (m,) `counts` less the copies, for (m, d) features and (T, m) labels."""
    xp, total, counted = namespace(values, labels, counts), counts.sum(), counts > 0
    values, labels, counts = constant((values, xp.where(counted[None], labels, 0), counts))
    keys = _hashes(values)

    def copies() -> AnyArray:
        order = xp.argsort(keys)
        group = xp.cumsum(keys[order] != xp.roll(keys[order], 1), dtype=np.int32) % len(keys)
        shares = counts / counts.sum()
        sums = _group_sums(xp.concatenate([shares[None], shares[None] * labels])[:, order], group)
        # The chances that two draws tie; that they tie and differ in a label; and that they differ.
        tied, mixed = dot(sums[0], sums[0]), (sums[1:] * (sums[:1] - sums[1:])).sum()
        rates = dot(labels, shares)
        by_chance = _CAUTION * mixed / xp.maximum(dot(rates, 1 - rates), 1e-9)
        # A few large groups with one label each must not pass for all that there is.
        least = (sums[0] > 0).sum().astype(counts.dtype) / 4
        return xp.maximum(xp.minimum(tied - by_chance, 1 / least) * counts.sum(), 1)

    ordered = np.sort(keys[counted]) if xp is np else None
    repeated = ordered is None or (ordered[1:] == ordered[:-1]).any()
    times = branch(np.bool_(repeated or (counts > 1).any()), copies, xp.ones((), counts.dtype))
    # Among many rows, a few hashes agree by accident.
    return total / xp.where(times > 1.05, times, 1)


def _hashes(values: AnyArray) -> AnyArray:
    """(m,) integers, which are equal for equal rows."""
    xp, count = namespace(values), values.shape[1]
    single = values.astype(np.float32)
    bits = single.view(np.uint32)
    # Round numbers differ only in their high bits, which a product would lose.
    bits = (bits ^ (bits >> np.uint32(16))) * np.uint32(2654435769)
    odd = (np.arange(count, dtype=np.uint32) * np.uint32(2246822519)) << np.uint32(1) | np.uint32(1)
    return xp.dot(bits ^ (bits >> np.uint32(15)), odd)


def _group_sums(arrays: AnyArray, group: AnyArray) -> AnyArray:
    """Of (n, m) arrays, over the rows of each of up to m groups."""
    if namespace(arrays, group) is jnp:
        return jax.ops.segment_sum(arrays.T, group, len(group)).T
    return np.array([np.bincount(group, array, len(group)) for array in arrays], arrays.dtype)
