"""The population model, and what it and a row's readings say of that row's true features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.tracing import matmul, pytree, static
from ulr_jax.uncertainty import conditioning
from ulr_jax.uncertainty.cells import FAR, Block, Cells, columns_of, merge
from ulr_jax.uncertainty.conditioning import Evidence, RowBlocks, diagonal, identity, map_blocks
from ulr_jax.uncertainty.skew import Transform


@pytree
class Population:
    """The distribution of the true features, in the model's scaling: normal, after `transform`.

    Attributes:
        mean: (d,).
        covariance: (d, d).
        transform: For each column in `transformed`, which are those fitted as intervals.
        error_variance: Of one reading, for each column in `replicated`.
        identified: (d,), False where the errors leave nothing to learn of a column.
        converged: Whether the fit of this model reached its optimum.
    """

    mean: Array
    covariance: Array
    transform: Transform
    error_variance: Array
    identified: Array
    converged: Array
    transformed: tuple[int, ...] = static()
    replicated: tuple[int, ...] = static()


class Posterior(NamedTuple):
    """Each row's true features: (m, d) means, and the scatter around them, as in `Cells`."""

    mean: Array
    spreads: tuple[Block, ...]
    deviations: Block | None


def error_sd(cells: Cells, error_variance: Array, replicated: tuple[int, ...]) -> Block | None:
    """`cells.sd`, with the pooled error variance applied to replicates."""
    if cells.scatter is None or cells.sd is None:
        return cells.sd
    unknown = [column for column in cells.scatter.columns if column not in replicated]
    if unknown:
        raise ValueError(
            f"the model was not fitted to replicates of column {unknown[0]}, so it has no error"
            " variance for them: pass Gaussian(mean, sd)"
        )
    at = np.array([cells.sd.columns.index(column) for column in cells.scatter.columns])
    variance = error_variance[np.array([replicated.index(c) for c in cells.scatter.columns])]
    pooled = jnp.sqrt(jnp.maximum(variance, 1e-24))
    factor = jnp.ones(len(cells.sd.columns), pooled.dtype).at[at].set(pooled)
    sd = cells.sd.array
    return Block(jnp.where(sd < FAR, sd * factor[:, None], FAR), cells.sd.columns)


def _take(block: Block, columns: list[int]) -> Block:
    at = np.array([block.columns.index(column) for column in columns], int)
    return Block(block.array[..., at, :], tuple(columns))


def gather_evidence(
    cells: Cells, sd: Block | None, transform: Transform, transformed: tuple[int, ...]
) -> tuple[Evidence | None, tuple[int, ...], Transform]:
    """The evidence where the population is normal, its columns, and its intervals' transform."""
    values, dtype = cells.values.T, cells.values.dtype
    errors, intervals = columns_of(sd), [] if cells.ends is None else [cells.ends]
    for column in transformed:
        # New rows may give such a column as a reading. It becomes an interval of the same sd.
        if column not in columns_of(cells.ends):
            half = 3**0.5 * _take(sd, [column]).array if sd and column in errors else 0
            value = values[column][None]
            span = jnp.clip(jnp.stack([value - half, value + half]), -FAR, FAR)
            intervals.append(Block(span, (column,)))
    ends = merge(intervals)
    bounded = columns_of(ends)
    readings = [column for column in errors if column not in bounded]
    noisy = (*readings, *bounded)
    # A column that was not fitted as intervals takes the identity, appended here.
    at = np.array([transformed.index(c) if c in transformed else -1 for c in bounded], int)
    padded = (
        jnp.append(field, jnp.asarray(neutral, dtype))
        for field, neutral in zip(transform, (0, 1, 0), strict=True)
    )
    transform = Transform(*(field[at][None, :, None] for field in padded))
    if not noisy:
        return None, noisy, transform

    blocks = [] if sd is None else [_take(sd, readings)]
    merged = merge([*blocks, Block(jnp.zeros((len(bounded), 1), dtype), bounded)])
    assert merged is not None
    evidence = Evidence(values[np.array(noisy)], merged.array, None, None)
    if ends is not None:
        first = len(readings)
        normal = transform.forward(jnp.concatenate([ends.array, evidence.values[None, first:]]))
        evidence = evidence._replace(
            values=evidence.values.at[first:].set(normal[2]), ends=normal[:2]
        )
    if cells.correlations:
        precision = conditioning.invert(conditioning.embed(cells.correlations, noisy, dtype))
        unit = lax.rsqrt(diagonal(precision))
        coupling = precision * unit[:, None] * unit[None] * (1 - identity(len(noisy), dtype))
        evidence = evidence._replace(sd=evidence.sd * unit, coupling=coupling)
    return evidence, noisy, transform


def exact_columns(cells: Cells, noisy: tuple[int, ...]) -> np.ndarray:
    return np.setdiff1d(np.arange(cells.shape[1]), np.array(noisy, int))


def row_blocks(cells: Cells, evidence: Evidence) -> RowBlocks:
    if cells.sharded:  # Blocks would cut across the devices' shares.
        return RowBlocks(cells.shape[0], 1, cells.shape[0])
    noisy = len(evidence.values)
    shared = evidence.sd.shape[-1] == 1 and evidence.ends is None
    return RowBlocks.plan(cells.shape[0], noisy if shared else noisy * max(noisy, 8))


def posterior(cells: Cells, population: Population) -> Posterior:
    """Each row's true features, given its own readings and errors."""
    cells = jax.tree.map(jnp.asarray, cells)
    sd = error_sd(cells, population.error_variance, population.replicated)
    evidence, noisy, transform = gather_evidence(
        cells, sd, population.transform, population.transformed
    )
    if evidence is None:
        return Posterior(cells.values, cells.spreads, cells.deviations)

    exact, at = exact_columns(cells, noisy), np.array(noisy)
    order, count = np.concatenate([exact, at]), len(exact)
    root = linalg.inverse_root(population.covariance[np.ix_(order, order)])
    precision = matmul(root[count:, count:].T, root[count:, count:])
    prior = jnp.broadcast_to(population.mean[at][:, None], evidence.values.shape)
    if count:
        slopes = -matmul(linalg.general_inverse(root[count:, count:]), root[count:, :count]).T
        prior += matmul(cells.values[:, exact] - population.mean[exact][None], slopes).T

    def one_block(block: tuple[Array, Evidence]) -> tuple[Array, Array]:
        shift, covariance, marginals = conditioning.condition(block[0], precision, block[1])
        mean = block[0] + shift
        if marginals is None:
            return mean, covariance
        # Back in the features' own units, intervals keep their correlations.
        first = len(mean) - len(marginals.anchor)
        true_mean, variance = marginals.moments(transform.backward(marginals.nodes))
        ratio = jnp.sqrt((variance + 1e-12) / (diagonal(covariance)[first:] + 1e-12))
        ratio = jnp.ones_like(mean).at[first:].set(ratio)
        return mean.at[first:].set(true_mean), covariance * ratio[:, None] * ratio[None]

    blocks = row_blocks(cells, evidence)
    mean, covariance = blocks.gather(map_blocks(one_block, blocks.split((prior, evidence))))
    if evidence.ends is not None:
        first = len(at) - evidence.ends.shape[1]
        known = evidence.ends[0] == evidence.ends[1]
        mean = mean.at[first:].set(jnp.where(known, cells.values.T[at[first:]], mean[first:]))
    mean = jnp.concatenate([cells.values.T[exact], mean])[np.argsort(order)].T
    return Posterior(mean, (Block(covariance, noisy), *cells.spreads), cells.deviations)
