"""From compressed rows to `Chunks`: with NumPy for a CPU, and traced for anything else."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.matrices.chunks import Chunks
from ulr_jax.matrices.compressed import Compressed, slice_rows
from ulr_jax.matrices.host import aligned_empty, map_in_threads, thread_count
from ulr_jax.programs import stage
from ulr_jax.tracing import on_cpu, round_up

_WIDTHS = (4, 8, 16)
_CHUNK_COST = 2  # The segment sum's cost for each chunk, in slots.
_MAX_BANDS = 4  # Each one costs a pass over all the slots.


class Plan(NamedTuple):
    width: int
    chunks: int


def plan_chunks(lengths: np.ndarray) -> Plan:
    """The cheapest layout for rows of these lengths; for a stack of matrices, one for them all."""
    counts = {width: int((-(-lengths // width)).sum(axis=-1).max()) for width in _WIDTHS}
    width = min(counts, key=lambda width: counts[width] * (width + _CHUNK_COST))
    return Plan(width, max(round_up(counts[width], 16), 1))


def row_lengths(bands: Sequence[Compressed]) -> np.ndarray:
    """Of the matrix that `bands` make, side by side."""
    return functools.reduce(np.add, (np.diff(pointers) for pointers, _, _ in bands))


def cut_on_host(bands: Sequence[Compressed], columns: int, plan: Plan) -> Chunks:
    """Lays out the matrix that `bands` make side by side, in NumPy arrays."""
    lengths = row_lengths(bands)
    counts = -(-lengths // plan.width)
    counts[-1] += plan.chunks - counts.sum()
    runs = [np.diff(pointers) for pointers, _, _ in bands] + [counts * plan.width - lengths]
    labels = np.tile(np.arange(len(runs), dtype=np.uint8), len(lengths))
    source = np.repeat(labels, np.stack(runs, axis=1).ravel()).reshape(plan.chunks, plan.width)

    def fill(field: int) -> np.ndarray | None:
        if bands[0][field] is None:
            return None
        slots = aligned_empty(source.shape, np.asarray(bands[0][field]).dtype)
        slots.fill(columns if field == 1 else 0)
        for label, band in enumerate(bands):
            slots[source == label] = band[field]
        return slots if on_cpu() else slots.T

    indices, values = map_in_threads(fill, (1, 2), min(2, thread_count(source.size)))
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    return Chunks(indices, values, owners, len(lengths), int(on_cpu()))


def transpose_on_host(by_rows: Compressed, columns: int) -> list[Compressed]:
    """The transpose, in one band for each thread. XLA sorts slowly on CPU; SciPy counts."""
    from scipy.sparse import csr_array

    pointers, indices, values = by_rows
    threads = min(thread_count(len(indices)), _MAX_BANDS)
    cuts = np.searchsorted(pointers[:-1], np.linspace(0, len(indices), threads + 1)[1:-1])
    edges = [0, *cuts.tolist(), len(pointers) - 1]

    def transpose(band: int) -> Compressed:
        first, last = edges[band : band + 2]
        starts, places, entries = slice_rows(by_rows, first, last)
        carried = np.ones(len(places), bool) if entries is None else entries
        # Given to the constructor, slices of larger arrays would be copied.
        rows = csr_array((last - first, columns), dtype=carried.dtype)
        rows.indptr, rows.indices, rows.data = starts, places, carried
        flipped = rows.tocsc()
        flipped.indices += first
        return flipped.indptr, flipped.indices, None if values is None else flipped.data

    return map_in_threads(transpose, range(threads), threads)


def cut_on_device(by_rows: Compressed, columns: int, plan: Plan) -> Chunks:
    (pointers, indices, values), (width, count) = by_rows, plan
    ends = jnp.cumsum((jnp.diff(pointers) + (width - 1)) // width)
    row_starts = jnp.zeros(count, jnp.int32).at[ends[:-1]].add(1, mode="drop")
    owners = jnp.cumsum(row_starts, dtype=jnp.int32)
    first_chunk = jnp.pad(ends, (1, 0))[owners]
    starts = pointers[owners] + (jnp.arange(count, dtype=pointers.dtype) - first_chunk) * width
    slot_axis = int(on_cpu())
    starts, stops = lax.optimization_barrier((starts, pointers[owners + 1]))
    slots = jnp.expand_dims(jnp.arange(width, dtype=starts.dtype), 1 - slot_axis)
    positions = jnp.expand_dims(starts, slot_axis) + slots
    used = positions < jnp.expand_dims(stops, slot_axis)

    def fill(entries: Array, padding: int) -> Array:
        return jnp.where(used, entries.at[positions].get(mode="clip"), padding)

    padded_values = None if values is None else fill(values, 0)
    padded_indices = fill(indices, columns).astype(jnp.int32)
    return Chunks(padded_indices, padded_values, owners, len(pointers) - 1, slot_axis)


@stage(static=("columns",))
def transpose_on_device(by_rows: Compressed, columns: int) -> Compressed:
    pointers, indices, values = by_rows
    positions = jnp.arange(len(indices), dtype=jnp.int32)
    keys, order = lax.sort((indices, positions), num_keys=1)
    rows = jnp.cumsum(jnp.zeros_like(positions).at[pointers[1:-1]].add(1, mode="drop"))
    return pointers_of(keys, columns), rows[order], None if values is None else values[order]


def pointers_of(sorted_indices: Array, size: int) -> Array:
    return jnp.searchsorted(
        sorted_indices, jnp.arange(size + 1, dtype=sorted_indices.dtype)
    ).astype(jnp.int32)
