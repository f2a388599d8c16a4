"""What estimating the population adds to a fit's variance.

The population's equations and the coefficients' are stacked in one sandwich (Carroll, Ruppert,
Stefanski and Crainiceanu, 2006). The stack is triangular, so a row acts on the
coefficients in two ways: through its own score, and through the population. This is the second.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax import population as populations
from ulr_jax.fitting import Task, TrainingSet, correct, for_each_target, labels_of, training_set
from ulr_jax.inference.influence import Indirect, block_size, equations_of
from ulr_jax.inference.units import Units, signs
from ulr_jax.measurement.substudies import EstimatedBars, find
from ulr_jax.population import Change, Choices, Layout, Lever, Population, Program, SmallNormal
from ulr_jax.population.instruments.outside import outside_sizes, outside_weights
from ulr_jax.programs import eager, stage
from ulr_jax.tracing import AnyArray, is_concrete, map_in_blocks, matmul

_FIRST_SPARE_SIGN = 2**30  # Beyond any row's.


class Repeats(NamedTuple):
    """For each noisy column: what `population.repeats_of` gives."""

    freedom: AnyArray
    noise_ratio: AnyArray


class Through(NamedTuple):
    """The population's part in a summary. `changes` go with the probes of `Indirect.moves`."""

    indirect: Indirect
    changes: Change
    repeats: Repeats | None


def through_population(
    task: Task, corrected: Task, population: Population, params: AnyArray, units: Units
) -> Through | None:
    """For a task, the same after `correct`, and its fit. None if no column is noisy."""
    readings, labels = task.features, labels_of(task.targets)
    on_host = eager(task, population, params, units)
    if is_concrete(population):
        population = jax.tree.map(np.asarray, population).trimmed()
    readings = populations.with_instruments(readings, population)
    layout = populations.layout_for(readings, population)
    if not (layout.noisy or population.instruments):
        return None
    if on_host:
        readings, labels, units = jax.tree.map(np.asarray, (readings, labels, units))
    spec = task.spec
    binary = spec.method == "latent" and not spec.likelihood.joint and spec.terms is None
    if on_host and binary and populations.is_small_normal(readings, population, layout):
        return _on_host(
            SmallNormal(readings, population, layout, units.counts), corrected, params, units
        )
    with np.errstate(all="ignore"):
        program = populations.program_for(
            readings, population, layout, labels, spec.likelihood.exclusive, units.counts
        )
    return _staged(task, population, params, units, layout, program, population.choices())


def _equations(corrected: Task, params: Array) -> Array:
    """(P,) or, with separate targets, (T · P,)."""

    def one(own: Task, training: TrainingSet, params: Array) -> Array:
        return equations_of(own, training, params)[0]

    return for_each_target(corrected, training_set(corrected), one, params).ravel()


def _by_target(task: Task, array: AnyArray) -> AnyArray:
    if not task.spec.likelihood.separate:
        return array
    return array.reshape(len(task.targets), task.shape[1] + 1, array.shape[-1])


def _on_host(normal: SmallNormal, corrected: Task, params: AnyArray, units: Units) -> Through:
    count, width = corrected.features.posterior.placement.shape
    lever = normal.lever(count, width + 1 if count == width else len(normal.local.design))
    *derivatives, probes = jax.tree.map(np.asarray, _by_prior(corrected, lever, params, units))
    rows = normal.pull(*derivatives)
    parts = (rows, rows[:, :0], rows @ probes.T)
    return Through(
        Indirect(*(_by_target(corrected, part) for part in parts)), normal.push(probes), None
    )


@stage
def _by_prior(corrected: Task, lever: Lever, params: Array, units: Units) -> tuple[Array, ...]:
    """The equations' derivatives by the prior's slopes and covariance; and the probes."""

    def equations(slopes: Array, change: Array) -> Array:
        posterior = populations.nudged(corrected.features.posterior, lever, slopes, change)
        features = dataclasses.replace(corrected.features, posterior=posterior)
        return _equations(dataclasses.replace(corrected, features=features), params)

    count, dtype = len(lever.pull), params.dtype
    zeros = jnp.zeros((count, len(lever.design)), dtype), jnp.zeros((count, count), dtype)
    return *jax.jacrev(equations, (0, 1))(*zeros), units.probes()


@stage(static=("layout", "program", "choices"))
def _staged(
    task: Task,
    population: Population,
    params: Array,
    units: Units,
    layout: Layout,
    program: Program | None,
    choices: Choices | None,
) -> Through:
    population = population.knowing(choices)
    readings, labels, counts = task.features, labels_of(task.targets), units.counts
    respond = populations.respond(readings, population, layout, program, labels, counts)
    repeats, sd = None, jnp.zeros(len(layout.noisy), counts.dtype)
    stated = find(EstimatedBars, readings.substudies)
    if layout.noisy and (readings.scatter is not None or stated is not None):
        repeats = Repeats(*populations.repeats_of(readings, population, layout, counts))
        sd = jnp.sqrt(2 / repeats.freedom)
    if len(outside := outside_weights(readings)):
        sizes = outside_sizes(outside, units.strata is not None)
        sd = jnp.concatenate([sd, jnp.where(outside > 0, sizes**-0.5, 0)])
    growth = jnp.zeros_like(sd)
    none = jax.tree.map(jnp.zeros_like, jax.eval_shape(respond, counts, growth))

    def equations(change: Change) -> Array:
        return _equations(correct(task, counts, change.applied(population))[0], params)

    by_change, by_counts = (
        jax.vjp(equations, none)[1],
        jax.linear_transpose(respond, counts, growth),
    )
    eye = jnp.eye(params.size, dtype=counts.dtype)
    # A direction holds each row's covariance once for every component that there is room for.
    block = max(1, block_size(task, params) // len(population.mixture.gates))
    rows, by_growth = map_in_blocks(lambda unit: by_counts(by_change(unit)[0]), eye, block)

    probes = units.probes()
    spare = jnp.zeros((len(probes), len(growth)), counts.dtype)
    if repeats is not None or len(outside):
        by_growth, spare = (
            by_growth * sd[None],
            signs(_FIRST_SPARE_SIGN + np.arange(len(growth)), counts.dtype),
        )
        changes = map_in_blocks(lambda pair: respond(*pair), (probes, spare * sd[None]), block)
    else:
        by_growth, spare = by_growth[:, :0], spare[:, :0]
        changes = map_in_blocks(lambda probe: respond(probe, growth), probes, block)
    moves = matmul(rows, probes.T) + matmul(by_growth, spare.T)
    return Through(
        Indirect(*(_by_target(task, part) for part in (rows, by_growth, moves))), changes, repeats
    )
