"""The estimating equations of a fitted population, for standard errors.

Each row has a score for the population's parameters, and the scores sum to zero at the fit. So a
change δc of the rows' counts moves the parameters by information⁻¹ · Σ δcᵢ scoreᵢ. Nothing is
fitted again here, and no iteration is differentiated.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import EstimatedBars, Misclassification, find
from ulr_jax.population.basis import Weights, of_columns, pooled_variance, without_rows
from ulr_jax.population.conditioning import MISSING, Conditional, Evidence, condition
from ulr_jax.population.flexible import Program, Sample, from_roots, loss_of, plan
from ulr_jax.population.instruments.instrument import Instrument, rearranged
from ulr_jax.population.instruments.learning import calibrated, cohort_of, learn_instruments
from ulr_jax.population.instruments.outside import outside_weights, with_growth
from ulr_jax.population.instruments.prevalence import Prevalence, learn_prevalence
from ulr_jax.population.objective import MAX_PARAMETERS, MixtureLoss
from ulr_jax.population.population import Basis, Population, placement
from ulr_jax.population.posterior import continuous_features
from ulr_jax.population.row_algebra import dot, over_rows, product, stretch
from ulr_jax.population.search import ridged
from ulr_jax.population.study import Layout, Local, localise
from ulr_jax.row_blocks import block_size, map_rows
from ulr_jax.tracing import AnyArray, is_concrete, matmul, namespace, pytree, static

FEW_REPEATS = 100
"""With fewer degrees of freedom, an error variance is taken to vary as a chi-square does."""

_MOST_PAIRED = 48  # Past this many columns, the information on the covariance is factored.


@pytree
class Change:
    """A small change of a population, in the coordinates of `layout`."""

    error_variance: AnyArray
    slopes: AnyArray
    covariances: AnyArray
    gates: AnyArray
    layout: Layout = static()
    instruments: tuple[Instrument, ...] = ()

    def applied(self, population: Population) -> Population:
        population = population.with_room(len(self.gates))
        basis, mixture = population.basis, population.mixture
        columns, design = self.layout.places(len(basis.modelled), self.gates.dtype)
        none = mixture.moved(columns, design)
        moved = none.with_components((self.slopes, self.covariances, self.gates))
        sums = map(jnp.add, mixture[:3], moved.moved(columns.T, design.T)[:3])
        variance = basis.error_variance + dot(self.error_variance, columns)
        return dataclasses.replace(
            population,
            basis=basis._replace(error_variance=variance),
            mixture=mixture.with_components(sums),
            instruments=tuple(map(Instrument.changed, population.instruments, self.instruments)),
        )


class Information(NamedTuple):
    """One normal's expected information: sums over the rows, in units of its own root.

    Attributes:
        mean: Of A, (k, k).
        slopes: Of A ⊗ design designᵀ; None where it is taken to be `mean` ⊗ 1.
        pairs: Of the products of A's lower triangle; None where taken to be `mean` ⊗ `mean`.
    """

    mean: AnyArray
    slopes: AnyArray | None
    pairs: AnyArray | None

    @classmethod
    def of(
        cls, root: AnyArray, inverse: AnyArray, design: AnyArray, shares: AnyArray
    ) -> "Information":
        count, width, lower = len(root), len(design), root.T[:, :, None]
        white = product(lower, product(lower, inverse).swapaxes(0, 1))
        if count > _MOST_PAIRED:
            return cls(over_rows(white, shares), None, None)
        packed = white[np.tril_indices(count)]
        weights = shares.sum(keepdims=True) if packed.shape[-1] == 1 else shares
        slopes = None
        if count * width <= MAX_PARAMETERS and packed.shape[-1] > 1:
            each = stretch(packed * shares[None], width, 1) * design[None]
            slopes = dot(each.reshape(-1, len(shares)), design.T).reshape(-1, width, width)
        return cls(over_rows(white, shares), slopes, dot(packed * weights[None], packed.T))

    def inverse(self, root: AnyArray, ridge: AnyArray) -> Callable[..., tuple[AnyArray, AnyArray]]:
        """From (n, k, p) sums of r designᵀ and (n, k, k) of r rᵀ − A, to the changes of the slopes
        and of the covariance. It is its own transpose.
        """
        xp, count = namespace(self, root), len(root)
        first, second = np.tril_indices(count)
        at = np.zeros((count, count), int)
        at[first, second] = at[second, first] = np.arange(len(first))

        def inverted(matrix: AnyArray) -> AnyArray:
            return linalg.inverse(matrix + ridge * xp.eye(len(matrix), dtype=matrix.dtype))

        mean = inverted(self.mean)[None]
        by_slopes = by_pairs = None
        if self.slopes is not None:
            size = count * self.slopes.shape[-1]
            by_slopes = inverted(self.slopes[at].swapaxes(1, 2).reshape(size, size))
        if self.pairs is not None:
            row, column = (first[:, None], second[:, None]), (first[None], second[None])
            straight = self.pairs[at[row[0], column[0]], at[row[1], column[1]]]
            by_pairs = inverted(straight + self.pairs[at[row[0], column[1]], at[row[1], column[0]]])
        twice = np.where(first == second, 2, 1).astype(root.dtype)[None]

        def solve(cross: AnyArray, moments: AnyArray) -> tuple[AnyArray, AnyArray]:
            cross, moments = dot(root.T[None], cross), dot(dot(root.T[None], moments), root[None])
            if by_slopes is None:
                cross = dot(mean, cross)
            else:
                cross = dot(cross.reshape(len(cross), -1), by_slopes).reshape(cross.shape)
            if by_pairs is None:
                moments = dot(dot(mean, moments), mean)
            else:
                moments = (dot(moments[:, first, second], by_pairs) * twice)[:, at]
            return dot(root[None], cross), dot(dot(root[None], moments), root.T[None])

        return solve


def training_view(
    readings: Readings, population: Population, layout: Layout, counts: AnyArray
) -> Local:
    """`localise`, with harmless values in the rows that have no count."""
    values = namespace(readings, counts).where(counts[:, None] > 0, readings.values, 0)
    local = localise(dataclasses.replace(readings, values=values), population, layout)
    return local._replace(evidence=without_rows(local.evidence, counts == 0))


def first_component(local: Local, evidence: Evidence, design: AnyArray) -> Conditional:
    slopes, covariance = local.mixture.slopes[0], local.mixture.covariances[0]
    return condition(dot(slopes, design), covariance[:, :, None], evidence)


def freedom_of(readings: Readings, layout: Layout, weights: Weights) -> AnyArray:
    """(k,): the degrees of freedom of each error variance that has few; infinite for the rest.

    `readings` are not yet calibrated.
    """
    xp, freedom = namespace(readings, weights), np.full((1, 1), np.inf, weights.shares.dtype)
    if readings.scatter is not None:
        pooled = over_rows(readings.scatter[1], weights.shares)[:, None] * weights.independent
        pooled = xp.where((pooled > 0) & (pooled < FEW_REPEATS), pooled, np.inf)
        freedom = rearranged(pooled, readings.noisy, layout.noisy, freedom)
    if (stated := find(EstimatedBars, readings.substudies)) is not None:
        freedom = rearranged(stated.freedom[:, :1], stated.columns, layout.noisy, freedom)
    return xp.broadcast_to(freedom[:, 0], (len(layout.noisy),))


def repeats_of(
    readings: Readings, population: Population, layout: Layout, counts: Array
) -> tuple[Array, Array]:
    """`freedom_of` each column; and its mean error variance over its true one, given the others."""
    known, weights = calibrated(readings, population.instruments), Weights.of(counts)
    local = training_view(known, population, layout, counts)
    sd, shares = local.evidence.sd, weights.shares
    present = (sd < MISSING).astype(sd.dtype)
    noise = over_rows(present * sd * sd, shares) / jnp.maximum(over_rows(present, shares), 1e-9)
    alone = 1 / jnp.maximum(1 - noise, 1e-3)
    given = jnp.diagonal(linalg.inverse(local.mixture.covariances[0]))
    return freedom_of(readings, layout, weights), noise * jnp.where(
        local.form.components > 1, alone, given
    )


def program_for(
    readings: Readings,
    population: Population,
    layout: Layout,
    labels: AnyArray,
    exclusive: bool,
    counts: AnyArray,
) -> Program | None:
    """What `respond` needs to know before it is traced; None if the population is one normal."""
    form = population.form
    no_room = not is_concrete(form) and len(population.mixture.gates) == 1
    if no_room or surely_none(form.flexible):
        return None
    at, labels = np.array(layout.noisy, int), labels[: len(population.label_mean)]
    sample = Sample.of(
        readings, population.basis, layout, labels, Weights.of(counts), form.informative[at]
    )
    mixture = population.mixture.moved(*layout.places(readings.shape[1], counts.dtype))
    program = plan(sample, mixture, form, exclusive, readings.sharded)[1]
    return program._replace(certain=is_concrete(form))


def respond(
    readings: Readings,
    population: Population,
    layout: Layout,
    program: Program | None,
    labels: Array,
    counts: Array,
) -> Callable[[Array, Array], Change]:
    """The linear map to the population's change, from (m,) changes of the counts and from relative
    changes: of the k error variances that have few degrees of freedom, and then of the m weights
    of outside validation rows, if there are any.
    """
    weights, count = Weights.of(counts), len(layout.noisy)
    labels, total = labels[: len(population.label_mean)], counts.sum()
    few = freedom_of(readings, layout, weights) < np.inf
    follow = _follower(
        calibrated(readings, population.instruments), population, layout, program, labels, counts
    )

    def refit(shares: Array, growth: Array) -> Change:
        if not population.instruments:
            return follow(readings, shares, growth, few)
        grown = with_growth(readings, layout.noisy, growth)
        cohort = cohort_of(grown, weights._replace(shares=shares), labels, None)
        learned = learn_instruments(cohort, population.instruments)
        fitted = population.instruments[: len(learned.each)]
        instruments = jax.tree.map(jnp.add, fitted, _infinitesimal(learned.each))
        moved = calibrated(readings, instruments)
        change = follow(moved, shares, growth[:count], few)
        if (binary := find(Misclassification, moved.substudies)) is not None:
            others = _infinitesimal(change).applied(dataclasses.replace(population, instruments=()))
            posterior = continuous_features(moved, others, labels, counts)
            around = find(Prevalence, population.instruments)
            instruments += learn_prevalence(binary, posterior, cohort, learned.emphasis, around)[:1]
        return dataclasses.replace(change, instruments=instruments)

    growth = jnp.zeros(count + len(outside_weights(readings)), counts.dtype)
    linear = jax.linearize(refit, weights.shares, growth)[1]
    return lambda change, growth: linear(change / total, growth)


def _infinitesimal[T](tree: T) -> T:
    """Zeros, with the derivative of `tree`."""
    return jax.tree.map(lambda leaf: leaf - lax.stop_gradient(leaf), tree)


def _follower(
    readings: Readings,
    population: Population,
    layout: Layout,
    program: Program | None,
    labels: Array,
    counts: Array,
) -> Callable[[Readings, Array, Array, Array], Change]:
    """A function whose derivative is the change of the population of calibrated `readings`.

    It takes those readings, the rows' shares, each error variance's growth, and which have few
    degrees of freedom.
    """
    weights, basis, at = Weights.of(counts), population.basis, np.array(layout.noisy, int)
    place = placement(at, readings.shape[1], counts.dtype)
    if not layout.noisy:
        nothing = population.mixture.moved(*layout.places(readings.shape[1], counts.dtype))
        return lambda *_: Change(jnp.zeros(0, counts.dtype), *nothing[:3], layout)

    def with_variance(
        readings: Readings, shares: Array, growth: Array, few: Array
    ) -> tuple[Population, Array]:
        if readings.scatter is None:
            return population, jnp.zeros_like(growth)
        values = jnp.where(counts[None] > 0, readings.values.T[np.array(readings.noisy)], 0)
        pooled = pooled_variance(readings, values, of_columns(basis.scale, readings.noisy), shares)
        pooled = jnp.pad(pooled, (0, len(at) - len(pooled)))
        change = jnp.where(
            few, basis.error_variance[at] * growth, pooled - lax.stop_gradient(pooled)
        )
        moved = basis._replace(error_variance=basis.error_variance + matmul(change, place))
        return dataclasses.replace(population, basis=moved), change

    fitted = training_view(readings, population, layout, counts)
    size = block_size(
        fitted.evidence.numbers_per_row * min(len(fitted.design), 8), readings.sharded
    )

    def one_normal(readings: Readings, population: Population, shares: Array) -> tuple[Array, ...]:
        local, root = (
            training_view(readings, population, layout, counts),
            linalg.cholesky(fitted.mixture.covariances[0]),
        )

        def sums(block: tuple[Evidence, Array], shares: Array) -> tuple[None, tuple[Array, ...]]:
            result = first_component(local, *block)
            weighted = result.pull * shares[None]
            moments = matmul(weighted, result.pull.T) - over_rows(result.inverse, shares)
            return None, (matmul(weighted, block[1].T), moments)

        def information(block: tuple[Evidence, Array], shares: Array) -> tuple[None, Information]:
            return None, Information.of(
                root, first_component(fitted, *block).inverse, block[1], shares
            )

        cross, moments = map_rows(sums, (local.evidence, local.design), shares, size)[1]
        whole = map_rows(information, (fitted.evidence, fitted.design), weights.shares, size)[1]
        steps = whole.inverse(root, 0.1 / weights.total)(cross[None], moments[None])
        padding = ((0, len(fitted.mixture.gates) - 1), (0, 0), (0, 0))
        return *(jnp.pad(step, padding) for step in steps), jnp.zeros_like(fitted.mixture.gates)

    def mixture(now: Readings, population: Population, shares: Array) -> tuple[Array, ...]:
        assert program is not None

        def loss_for(readings: Readings, basis: Basis) -> tuple[MixtureLoss, Array | None]:
            sample = Sample.of(readings, basis, layout, labels, weights, fitted.form.informative)
            return loss_of(sample, fitted.mixture, fitted.form, program)

        loss, picked = loss_for(readings, basis)
        params = loss.pack(loss.base)
        inverse = linalg.inverse(ridged(loss.hessian(params)))
        moved = dataclasses.replace(
            loss, rows=loss_for(now, population.basis)[0].rows, weights=shares * loss.weights.sum()
        )
        gradient = moved.value_and_grad(params)[1]
        step = -matmul(inverse, gradient - lax.stop_gradient(gradient))
        return from_roots(loss.unpack(params + step), loss, picked)[:3]

    def refit(now: Readings, shares: Array, growth: Array, few: Array) -> Change:
        moved, change = with_variance(now, shares, growth, few)
        if program is None or program.certain:
            slopes, covariances, gates = (mixture if program else one_normal)(now, moved, shares)
        else:
            slopes, covariances, gates = lax.cond(
                population.form.flexible, mixture, one_normal, now, moved, shares
            )
        return Change(change, slopes, covariances, gates, layout)

    return refit
