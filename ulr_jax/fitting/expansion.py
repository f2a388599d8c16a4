"""All that a fit knows of terms: from `terms=` and the features to the design.

Exact features become a plain matrix of their terms at once. Uncertain ones keep their own scaling
and population, and become a `Design` once they have a posterior.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax.data.tables import as_frame, column_names, numbered_features
from ulr_jax.fitting import correction
from ulr_jax.fitting.options import check_count
from ulr_jax.fitting.spec import Spec
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import Scaling, apply_scaling
from ulr_jax.matrices.sparse import as_sparse
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.description import FAR, surely_none
from ulr_jax.measurement.posterior import Posterior
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Misclassification, find
from ulr_jax.measurement.values import plain_values
from ulr_jax.population import Population
from ulr_jax.programs import stage
from ulr_jax.terms import Design, Formula, Terms, design
from ulr_jax.terms.building import build
from ulr_jax.terms.columns import select
from ulr_jax.terms.function import Function
from ulr_jax.terms.integration import Integral, Plan, Rows
from ulr_jax.terms.marginals import Support
from ulr_jax.terms.quadrature import MAX_POINTS
from ulr_jax.tracing import AnyArray, as_array, inner, is_concrete, namespace, pytree

LEAST_DEFINED = 0.9
"""Of the true values, the share for which the terms must be defined."""
_COARSE = 4  # In scaled units.


def read_terms(terms: Any, points: Any, X: Any) -> tuple[Terms | None, Any, bool]:
    """What `terms=` states; the columns of `X` that it uses; and whether it has an intercept."""
    if terms is None:
        if points is not None:
            raise ValueError("points= is for terms=")
        return None, X, True
    if as_sparse(X) is not None:
        raise ValueError("terms need dense features: compute them, or pass X.toarray()")
    intercept, frame = True, as_frame(X, "X")
    shape = (X if isinstance(X, Uncertain) else as_array(X, "X") if frame is None else frame).shape
    if len(shape) != 2:
        return None, X, True  # The check of X's shape says what is wrong.
    if isinstance(terms, str):
        terms, intercept = build(terms, X, shape[1], _plain)
    elif callable(terms):
        terms = Function.of(terms, column_names(X) or numbered_features(shape[1]))
    elif not isinstance(terms, Terms):
        raise ValueError(f"terms must be a formula or a function of one row, got {terms!r}")
    if points is not None:
        if check_count("points", points, 4) > MAX_POINTS:
            raise ValueError(f"points must be at most {MAX_POINTS:,}, got {points:,}")
        terms = dataclasses.replace(terms, points=int(points))
    return terms, used_columns(terms, X), intercept


def _plain(X: Any) -> AnyArray:
    return plain_values(X, fill=False) if isinstance(X, Uncertain) else as_array(X, "X")


def used_columns(terms: Terms | None, X: Any) -> Any:
    if not isinstance(terms, Formula):
        return X
    return select(X, terms.features, terms.places, terms.width, dict(terms.texts))


def learned(terms: Terms, values: AnyArray, weights: AnyArray | None) -> Terms:
    """With the knots and centres of (m, d) exact features, unless it has them."""
    if not terms.unlearned:
        return terms
    xp = namespace(terms, values, weights)
    x = [own[None] for own in terms.columns_of(xp.asarray(values))]
    weights = xp.ones(len(values)) if weights is None else xp.asarray(weights)
    return terms.learn(x, weights.astype(x[0].dtype)[None])


def coarse(scaling: Scaling) -> Scaling:
    """With a round centre, 0 if that is near, from which float32 gives a feature back whole."""
    xp, step = namespace(scaling), _COARSE / scaling.scale
    centre = xp.trunc(scaling.centre / step) * step
    return Scaling(centre, xp.zeros_like(centre), scaling.scale)


def paired(terms: Terms, readings: Readings) -> tuple[Terms, Readings]:
    """Each, having learned what it needs of the other. Call this outside any stage."""
    scattered = {int(at) for part in readings.spreads for at in part.index}
    drawn = () if readings.deviations is None else tuple(map(int, readings.deviations.index))
    misread = find(Misclassification, readings.substudies)
    normal = tuple(sorted(scattered.union(readings.noisy, misread.columns if misread else ())))
    if isinstance(terms, Formula) and is_concrete(readings):
        for at in set(terms.compared()).intersection(normal):
            raise ValueError(
                f"{terms.features[at]!r} has errors or missing cells, so it cannot be a category or"
                " be tested for equality: use it as a number, or cut it into bins"
            )
    logged = tuple(sorted(set(terms.logged()).intersection(readings.noisy)))
    curved = tuple(at for at in readings.noisy if at not in logged and terms.curved([at]))
    terms = dataclasses.replace(terms, normal=normal, drawn=drawn)
    return terms, dataclasses.replace(readings, logged=logged, curved=curved)


@pytree
class Unexpanded:
    """Exact (m, d) features, for fits that must each learn their terms' knots."""

    values: AnyArray
    terms: Terms

    def expand(self, scaling: Scaling, counts: AnyArray) -> DenseMatrix:
        terms = learned(self.terms, self.values, counts)
        return DenseMatrix(apply_scaling(terms.design(self.values), scaling))


def of_scaled(terms: Terms, scaling: Scaling, features: DenseMatrix) -> DenseMatrix:
    """The terms in their `scaling`, of exact features that are in their own."""
    assert terms.scaling is not None
    values = features.values / terms.scaling.scale[None] + terms.scaling.centre[None]
    return DenseMatrix(apply_scaling(terms.design(values), scaling))


def true_terms(
    spec: Spec,
    scaling: Scaling,
    readings: Readings,
    population: Population,
    targets: AnyArray | None = None,
    counts: AnyArray | None = None,
) -> Design:
    """Each row's terms, in `scaling`. Knots that are yet to be learned need the rows' `counts`."""
    terms = spec.terms
    assert terms is not None

    def posed(terms: Terms, plan: Plan) -> tuple[Posterior, tuple[Support, ...]]:
        posterior = correction.true_features(readings, population, targets, counts, plan.curved)
        return posterior, tuple(_support(terms, readings, population, at) for at in plan.curved)

    plan = Plan.of(terms, not spec.likelihood.joint, readings.sharded)
    inputs = posed(terms, plan)
    if terms.unlearned:
        # Knots need the spread of their features, even of one that the terms are linear in.
        curved = tuple(at for at in terms.normal if at in plan.curved or at in terms.unlearned)
        own = plan._replace(curved=curved, linear=tuple(set(plan.linear) - set(curved)))
        terms = _learn(
            terms, scaling, *(inputs if own == plan else posed(terms, own)), counts, plan=own
        )
    return _design(terms, scaling, *inputs, plan=plan)


@stage
def share_defined(design: Design, counts: AnyArray) -> AnyArray:
    """The share of the counted rows' true values at which the terms are defined."""
    return inner(design.defined, counts) / counts.sum()


def _support(terms: Terms, readings: Readings, population: Population, at: int) -> Support:
    assert terms.scaling is not None
    xp, scales = namespace(readings, population), population.basis.scale
    scale = None if surely_none(scales.bent[at]) else jax.tree.map(lambda field: field[at], scales)

    def even(values: AnyArray) -> AnyArray:
        return values if scale is None else scale.forward(values)[0]

    zero = -terms.scaling.centre[at] * terms.scaling.scale[at]
    zero, known, ends = even(zero) if at in terms.positive() else None, None, None
    if at in readings.noisy:
        rank = readings.noisy.index(at)
        exact, bounded = readings.sd[rank] == 0, np.False_
        if readings.ends is not None:
            own = readings.ends[:, rank]
            finite, far = abs(own) < FAR, np.array([[-FAR], [FAR]], own.dtype)
            ends = xp.where(exact[None] & finite, even(xp.where(finite, own, 0)), far)
            bounded = finite.any(axis=0)
        if scale is not None:
            known = xp.where(exact & ~bounded, readings.values[:, at], np.nan)
    elif scale is not None:
        known = readings.values[:, at]
    return Support(scale, known, zero, ends)


def _integral(
    terms: Terms, scaling: Scaling, posterior: Posterior, supports: tuple[Support, ...], plan: Plan
) -> Integral:
    terms, scaling, posterior, supports = jax.tree.map(
        jnp.asarray, (terms, scaling, posterior, supports)
    )
    return Integral(Rows.of(posterior, plan, supports), terms, scaling, plan)


@stage(static=("plan",))
def _learn(
    terms: Terms,
    scaling: Scaling,
    posterior: Posterior,
    supports: tuple[Support, ...],
    counts: AnyArray,
    plan: Plan,
) -> Terms:
    return design.learn(_integral(terms, scaling, posterior, supports, plan), counts)


@stage(static=("plan",))
def _design(
    terms: Terms, scaling: Scaling, posterior: Posterior, supports: tuple[Support, ...], plan: Plan
) -> Design:
    return Design.of(_integral(terms, scaling, posterior, supports, plan))
