"""Sets up the fit of a mixture, where one normal is not enough."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.basis import Weights
from ulr_jax.population.conditioning import Evidence
from ulr_jax.population.mixture import Setting
from ulr_jax.population.normal import prior_variance
from ulr_jax.population.objective import MAX_PARAMETERS, MixtureLoss, ranks
from ulr_jax.population.population import Basis, Form, Mixture
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import branch, choose, to_host
from ulr_jax.population.screening import Findings
from ulr_jax.population.search import search
from ulr_jax.population.study import Layout, Rows, Units, training_rows, units_of, varying_rows
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, is_concrete, matmul, namespace

MAX_MIXED_COLUMNS = 32
"""With more noisy columns than this, the population is one normal."""

LEAST_MIXED_ROWS = 100
"""Likewise with fewer rows than this, whose shape is mostly chance."""

_MOST_INDEPENDENT = 2.0**22


class Sample(NamedTuple):
    """The training rows in the coordinates of a `Layout`. `Setting` explains the fields.

    Here `bars` is (k, p), with a one for the row of the design that holds each column's bar.
    """

    rows: Rows
    weights: Weights
    units: Units
    label_mean: AnyArray
    live: AnyArray
    bars: AnyArray
    prior_variance: AnyArray

    @classmethod
    def of(
        cls,
        readings: Readings,
        basis: Basis,
        layout: Layout,
        labels: AnyArray,
        weights: Weights,
        informative: AnyArray,
    ) -> "Sample":
        labels = namespace(labels, weights).where(weights.shares[None] > 0, labels, 0)
        rows = training_rows(readings, basis, layout, labels, weights.shares, informative)
        live = basis.modelled[np.array(layout.noisy, int)]
        owners = [-1] * len(layout.exact) + [*layout.barred, -1]
        bars = np.equal.outer(np.array(layout.noisy, int), owners).astype(weights.shares.dtype)
        variance = prior_variance(rows, weights, live)
        return cls(
            rows,
            weights,
            units_of(basis, layout),
            dot(labels, weights.shares),
            live,
            bars,
            variance,
        )


class Fitted(NamedTuple):
    mixture: Mixture
    form: Form
    converged: AnyArray


class Program(NamedTuple):
    """What a mixture's compiled program depends on, besides shapes.

    Attributes:
        capacity: The most parameters that it may need.
        labelled, exclusive: As in `Setting`.
        sharded: Whether the rows are split over devices.
        certain: Whether a fitted population is known to be more than one normal.
    """

    capacity: int
    labelled: bool
    exclusive: bool
    sharded: bool
    certain: bool = False


def plan(
    sample: Sample, mixture: Mixture, form: Form, exclusive: bool, sharded: bool
) -> tuple[AnyArray, Program]:
    """How many components there are parameters for, and the program to fit them."""
    counts = np.arange(1, len(mixture.gates) + 1, dtype=np.int32)[:, None]

    def needed(joint: AnyArray, live: AnyArray, varying: AnyArray) -> AnyArray:
        return (ranks(mixture, joint, live, varying)[None] <= counts).sum(axis=1)

    sizes = needed(form.joint, sample.live, varying_rows(sample.rows.design, sample.weights.shares))
    room = (sizes <= MAX_PARAMETERS).sum().astype(np.int32)
    if is_concrete(sizes):
        capacity = sizes[max(room, 1) - 1]
    else:
        capacity = needed(
            np.True_, *(np.ones(len(x), bool) for x in (sample.live, sample.rows.design))
        )[-1]
    labelled = len(sample.label_mean) > 0 and not surely_none(form.joint)
    return room, Program(
        min(int(capacity), MAX_PARAMETERS), labelled, exclusive and labelled, sharded
    )


def extend(
    sample: Sample,
    normal: Fitted,
    findings: Findings,
    tol: AnyArray,
    exclusive: bool,
    sharded: bool,
) -> Fitted:
    """The mixture that the findings ask for, if there is room for its parameters."""
    wanted = (findings.shape | findings.joint) & (sample.live.sum() <= MAX_MIXED_COLUMNS)
    wanted &= sample.weights.independent >= LEAST_MIXED_ROWS
    if surely_none(wanted):
        return normal
    form = normal.form._replace(joint=findings.joint, informative=findings.informative)
    room, program = plan(sample, normal.mixture, form, exclusive, sharded)

    room = namespace(room, wanted).where(wanted, room, 0).astype(np.int32)

    def compute() -> Fitted:
        found = _fit_mixture(sample, normal.mixture, form, room, tol, program=program)
        found = to_host(found) if namespace(sample) is np else found
        return choose(found.form.flexible, found, normal)

    return branch(room > 0, compute, normal)


def loss_of(
    sample: Sample, mixture: Mixture, form: Form, program: Program
) -> tuple[MixtureLoss, AnyArray | None]:
    """The loss around `mixture`; and its columns' `placement`, if it leaves some out."""
    rows, picked = sample.rows, None
    per_column = (sample.units, sample.live, sample.prior_variance)
    if len(sample.live) > MAX_MIXED_COLUMNS:
        # Under a trace, most of these columns may yet be exact.
        at, dtype = jnp.argsort(~sample.live, stable=True)[:MAX_MIXED_COLUMNS], rows.design.dtype
        picked = jax.nn.one_hot(at, len(sample.live), dtype=dtype)
        values, sd, correlation, ends = rows.evidence
        correlation = None if correlation is None else correlation[at][:, at]
        ends = None if ends is None else ends[:, at]
        rows = rows._replace(evidence=Evidence(values[at], sd[at], correlation, ends))
        per_column = jax.tree.map(lambda leaf: jnp.asarray(leaf)[at], per_column)
        mixture = mixture.moved(picked, jnp.eye(len(rows.design), dtype=dtype))
    units, live, variance = per_column
    least = _least_variance(rows.evidence, sample.weights.shares)
    setting = Setting(
        units,
        sample.label_mean,
        live,
        least,
        sample.bars.sum(axis=0) > 0,
        program.exclusive,
        program.labelled,
    )
    weights = sample.weights.shares * jnp.minimum(sample.weights.independent, _MOST_INDEPENDENT)
    rest = mixture.covariances - jnp.diag(least)[None]
    room = linalg.eigh(rest)[0][:, :1, None] > 0
    roots = mixture._replace(
        covariances=linalg.cholesky(jnp.where(room, rest, mixture.covariances))
    )
    loss = MixtureLoss.of(
        rows, weights, form, setting, roots, variance, program.capacity, program.sharded
    )
    return loss, picked


def _least_variance(evidence: Evidence, shares: AnyArray) -> AnyArray:
    """A component would shrink for ever onto exact values that tie. Far within an interval's width
    it cannot be seen, and expectation propagation would flatter it.
    """
    least = jnp.full(len(evidence.values), 1e-5, shares.dtype)
    if evidence.ends is None:
        return least
    width = jnp.where(evidence.bounded, evidence.ends[1] - evidence.ends[0], 0)
    # With one column of intervals it is exact, and a sharp peak in a narrow bin may be real.
    several = (matmul(evidence.bounded.astype(shares.dtype), shares) > 0).sum() > 1
    narrow = jnp.where(several, 0.015, 0.004) * jnp.minimum(width, 1) ** 2
    return least + matmul(jnp.where(width > 4, 0.04, narrow), shares)


def from_roots(roots: Mixture, loss: MixtureLoss, picked: AnyArray | None) -> Mixture:
    """The inverse of what `loss_of` does to a mixture."""
    lower = jnp.tril(roots.covariances)
    mixture = roots._replace(
        covariances=matmul(lower, lower.mT) + jnp.diag(loss.setting.least_variance)[None]
    )
    if picked is None:
        return mixture
    return mixture.moved(picked.T, jnp.eye(roots.gates.shape[-1], dtype=lower.dtype))


@stage(static=("program",))
def _fit_mixture(
    sample: Sample, normal: Mixture, form: Form, room: AnyArray, tol: AnyArray, program: Program
) -> Fitted:
    loss, picked = loss_of(sample, _with_starts(sample, normal, program.exclusive), form, program)
    found = search(loss, room, tol)
    informative = form.informative & (matmul(sample.bars, found.dropped.astype(tol.dtype)) == 0)
    form = form._replace(components=found.components, informative=informative)
    return Fitted(from_roots(found.roots, loss, picked), form, found.converged)


def _with_starts(sample: Sample, normal: Mixture, exclusive: bool) -> Mixture:
    """The labels begin at their rates. A bar that mostly follows the label begins without it."""
    rate, design = jnp.clip(sample.label_mean, 1e-4, 1 - 1e-4), sample.rows.design
    odds = jnp.log(rate) - (0 if exclusive else jnp.log1p(-rate))
    deviations = (sample.rows.labels - rate[:, None]) * sample.weights.shares[None]
    variance = (rate if exclusive else rate * (1 - rate))[:, None]
    slopes = matmul(deviations, design.T) / variance
    mostly = (sample.bars.sum(axis=0) > 0) & (matmul(variance[:, 0], slopes * slopes) > 0.3)
    odds, by_label = jax.lax.stop_gradient((odds, jnp.where(mostly[None], slopes, 0)))
    outcome = normal.outcome._replace(
        by_design=jnp.asarray(normal.outcome.by_design).at[:, -1].set(odds)
    )
    return normal._replace(outcome=outcome, by_label=by_label)
