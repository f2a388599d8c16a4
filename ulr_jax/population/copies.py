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
_SLOTS = 512  # Of sharded rows, which cannot be sorted, this many groups are looked at.


def distinct_rows(
    values: AnyArray, labels: AnyArray, counts: AnyArray, sharded: bool = False
) -> AnyArray:
    """The total of (m,) `counts` less the copies, for (m, d) features and (T, m) labels."""
    xp, total, counted = namespace(values, labels, counts), counts.sum(), counts > 0
    values, labels, counts = constant((values, xp.where(counted[None], labels, 0), counts))
    keys = _hashes(values)

    def copies() -> AnyArray:
        shares = counts / counts.sum()
        each = xp.concatenate([shares[None], shares[None] * labels])
        sums = _sampled_sums(each, keys) if sharded else _group_sums(each, keys)
        seen = sums[0].sum()
        # The chances that two draws tie; that they tie and differ in a label; and that they differ.
        tied, mixed = dot(sums[0], sums[0]) / seen, (sums[1:] * (sums[:1] - sums[1:])).sum() / seen
        rates = dot(labels, shares)
        by_chance = _CAUTION * mixed / xp.maximum(dot(rates, 1 - rates), 1e-9)
        # A few large groups with one label each must not pass for all that there is.
        least = (sums[0] > 0).sum().astype(counts.dtype) / seen / 4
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


def _sampled_sums(arrays: AnyArray, keys: AnyArray) -> AnyArray:
    """`_group_sums` for a random sample of the groups: in each slot, that with the least key."""
    counted, slot = arrays[0] > 0, (keys % np.uint32(_SLOTS)).astype(np.int32)
    least = jax.ops.segment_min(jnp.where(counted, keys, ~np.uint32(0)), slot, _SLOTS)
    return jax.ops.segment_sum(jnp.where((keys == least[slot])[None], arrays, 0).T, slot, _SLOTS).T


def _group_sums(arrays: AnyArray, keys: AnyArray) -> AnyArray:
    """Of (n, m) arrays, over each of up to m groups of rows with equal keys."""
    xp = namespace(arrays, keys)
    order = xp.argsort(keys)
    group = xp.cumsum(keys[order] != xp.roll(keys[order], 1), dtype=np.int32) % len(keys)
    arrays = arrays[:, order]
    if xp is jnp:
        return jax.ops.segment_sum(arrays.T, group, len(group)).T
    return np.array([np.bincount(group, array, len(group)) for array in arrays], arrays.dtype)
