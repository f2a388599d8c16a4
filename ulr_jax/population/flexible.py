"""Sets up the fit of a mixture, where one normal is not enough."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.basis import Weights
from ulr_jax.population.component import Setting
from ulr_jax.population.conditioning import Evidence
from ulr_jax.population.counts import count_columns, has_low_counts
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
_SIGNIFICANT = 3.0


class Sample(NamedTuple):
    """The training rows in the coordinates of a `Layout`. `Setting` explains the fields.

    `label_mean` is (T,), and `bars` (p,) marks the rows of the design that hold error bars.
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
        bars = np.repeat([False, True, False], [len(layout.exact), len(layout.barred), 1])
        variance = prior_variance(rows, weights, live)
        logged = np.isin(layout.noisy, readings.logged)[:, None]
        return cls(
            rows,
            weights,
            units_of(basis, layout)._replace(logged=logged if logged.any() else None),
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
        labelled, exclusive, counted: As in `Setting`.
        sharded: Whether the rows are split over devices.
        certain: Whether a fitted population is known to be more than one normal.
    """

    capacity: int
    labelled: bool
    exclusive: bool
    counted: bool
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
    counted = not surely_none(count_columns(sample.units))
    capacity = min(int(capacity), MAX_PARAMETERS)
    return room, Program(capacity, labelled, exclusive and labelled, counted, sharded)


def extend(
    sample: Sample,
    normal: Fitted,
    findings: Findings,
    tol: AnyArray,
    exclusive: bool,
    sharded: bool,
) -> Fitted:
    """The mixture that the findings ask for, if there is room for its parameters."""
    coarse = has_low_counts(sample.units)
    wanted = (findings.shape | findings.joint | coarse) & (sample.live.sum() <= MAX_MIXED_COLUMNS)
    wanted &= sample.weights.independent >= LEAST_MIXED_ROWS
    if surely_none(wanted):
        return normal
    form = normal.form._replace(joint=findings.joint, informative=findings.informative)
    room, program = plan(sample, normal.mixture, form, exclusive, sharded)

    room = namespace(room, wanted).where(wanted, room, 0).astype(np.int32)

    def compute() -> Fitted:
        found = _fit_mixture(sample, normal.mixture, form, room, tol, program=program)
        found = to_host(found) if namespace(sample) is np else found
        return choose(found.form.flexible | coarse, found, normal)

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
    setting = Setting(units, live, least, program.exclusive, program.labelled, program.counted)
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
    # A slope on the bars that chance explains would only add noise, by way of the `tilt`.
    outcome, bars = found.roots.outcome, sample.bars[None]
    clear = bars & (outcome.by_design**2 > _SIGNIFICANT**2 * found.variances.outcome.by_design)
    outcome = outcome._replace(by_design=jnp.where(bars & ~clear.any(), 0, outcome.by_design))
    mixture = from_roots(found.roots._replace(outcome=outcome), loss, picked)
    return Fitted(mixture, form._replace(components=found.components), found.converged)


def _with_starts(sample: Sample, normal: Mixture, exclusive: bool) -> Mixture:
    """The labels begin at their rates."""
    rate = jnp.clip(sample.label_mean, 1e-4, 1 - 1e-4)
    odds = jax.lax.stop_gradient(jnp.log(rate) - (0 if exclusive else jnp.log1p(-rate)))
    by_design = jnp.asarray(normal.outcome.by_design).at[:, -1].set(odds)
    return normal._replace(outcome=normal.outcome._replace(by_design=by_design))
