"""Effects on the scale of risk: averages over rows, with intervals by the delta method.

Each is a function of `_average_risk`: the mean probability, were some true features set to given
values in every row while the others stay as they are.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import match_columns, predict_proba, shaped, with_centred
from ulr_jax.inference.display import Columns, Tabular, labelled
from ulr_jax.inference.distributions import critical_value, exp, module_for, product
from ulr_jax.inference.table import Summary
from ulr_jax.inference.terms import terms_of
from ulr_jax.programs import eager
from ulr_jax.status import Status
from ulr_jax.terms import Intervention
from ulr_jax.tracing import AnyArray, inner, is_concrete, map_in_blocks, pytree, static

_BLOCK_CELLS = 2**20


@pytree
class Effects(Tabular):
    """What `marginal_effects` returns. Each array has an entry for each of `names`.

    Attributes:
        effect, se, low, high: The average change in risk.
        ratio, ratio_low, ratio_high: The ratio of average risks; NaN unless `discrete`.
        discrete: Whether the feature is an indicator, so that `effect` is a risk difference.
        per: The step that each other effect is for.
        level: The intervals' coverage.
        names: The features'; or for a formula's category, each level's but the reference's.
    """

    effect: AnyArray
    se: AnyArray
    low: AnyArray
    high: AnyArray
    ratio: AnyArray
    ratio_low: AnyArray
    ratio_high: AnyArray
    discrete: AnyArray
    per: AnyArray
    level: AnyArray
    names: tuple[str, ...] = static()

    __repr__ = Tabular.__repr__

    def _is_single(self) -> bool:
        return super()._is_single() and self.effect.ndim == 1

    def _columns(self) -> Columns:
        shown = ("effect", "se", "low", "high", "ratio", "ratio_low", "ratio_high")
        changes = np.where(self.discrete, "0 to 1", [f"per {step:.4g}" for step in self.per])
        columns = {"change": changes} | {name: getattr(self, name) for name in shown}
        return labelled("feature", self.names, columns)

    def _shown(self) -> Columns:
        ratios = np.any(self.discrete)
        return {name: c for name, c in self._columns().items() if ratios or "ratio" not in name}

    def _above(self) -> list[str]:
        return [f"Average changes in risk, with {100 * float(self.level):.4g}% intervals"]


class Curve(NamedTuple):
    """What `risk_curve` returns: the average risk at each value, and its interval."""

    risk: AnyArray
    low: AnyArray
    high: AnyArray


@follows_its_data
def marginal_effects(table: Summary, X: Any, *, weights: Any = None, offset: Any = None) -> Effects:
    """How much each feature changes the risk, on average over the rows of `X`.

    For a feature that held only 0 and 1 in training, it is the difference and the ratio of the
    average risks with every row at 1 and at 0; a category's level is compared with its reference.
    For any other, it is the risk's derivative, through all the terms, times the table's `per`; or
    if a term jumps with the feature, the change in risk when `per` is added to it. Uncertain
    features are averaged over their posterior, so these are effects of the true values.

    Args:
        table: The summary of a binary model.
        X: The rows to average over, which are taken as given; usually the training rows.
        weights: Their weights.
        offset: Their offset, if the model has one.

    Example:
        >>> from ulr_jax import fit, summary
        >>> X, y, weights = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> table = summary(fit(X, y, weights=weights), X, y, weights=weights)
        >>> effects = marginal_effects(table, X, weights=weights)
        >>> [round(float(x[0]), 3) for x in (effects.effect, effects.se, effects.ratio)]
        [0.5, 0.097, 3.0]
    """
    risk, block = _average_risk(table, X, weights, offset)
    slopes, by_slopes = (_slopes if table.model.terms is None else _slopes_of_terms)(table, risk)
    xp = module_for(table, slopes)
    rows = _rows(table)
    own = np.array([row.feature for row in rows])
    per = xp.asarray(table.feature_steps)[own].astype(slopes.dtype)
    effect, changes = per * xp.asarray(slopes)[own], per[None] * xp.asarray(by_slopes)[:, own]
    log_ratio, log_changes = xp.full_like(effect, np.nan), xp.zeros_like(changes)

    coded, jumps = (np.array([getattr(row, kind) for row in rows]) for kind in ("coded", "jumps"))
    discrete = xp.asarray(table.binary)[own] | coded
    compared = np.flatnonzero(discrete | jumps) if xp is np else np.arange(len(rows))
    if len(compared):
        chosen = own[compared, None] == np.arange(len(table.features))[None]
        held = _siblings(table)[own[compared]] & discrete[compared, None]
        ends = np.array([rows[at].ends for at in compared], per.dtype).T
        ends = xp.where(discrete[compared][None], ends, xp.stack([per, 0 * per])[:, compared])
        values = xp.where(chosen[None], ends[..., None], 0).reshape(2 * len(compared), -1)
        risks, by_risks = _scenarios(table, risk, xp.concatenate([held, held]), values, block)
        # The other rows take the first one's numbers, which `where` drops.
        first = np.searchsorted(compared, np.arange(len(rows))) % len(compared)
        on, off = risks[first], risks[first + len(compared)]
        by_on, by_off = by_risks[first].T, by_risks[first + len(compared)].T
        effect = xp.where(discrete | jumps, on - off, effect)
        changes = xp.where((discrete | jumps)[None], by_on - by_off, changes)
        log_ratio = xp.where(discrete, xp.log(on) - xp.log(off), np.nan)
        log_changes = by_on / on[None] - by_off / off[None]

    unknown = _without_error(table)[own]
    se, log_se = (xp.where(unknown, np.nan, _length(part.T)) for part in (changes, log_changes))
    z = critical_value(table.level)
    ratios = (exp(log_ratio), exp(log_ratio - z * log_se), exp(log_ratio + z * log_se))
    interval, names = (effect - z * se, effect + z * se), tuple(row.name for row in rows)
    return Effects(effect, se, *interval, *ratios, discrete, per, table.level, names)


class _Row(NamedTuple):
    """One effect: that of a feature, or of one level of the category that it codes."""

    name: str
    feature: int
    jumps: bool = False
    coded: bool = False
    ends: tuple[float, float] = (1, 0)


def _rows(table: Summary) -> list[_Row]:
    terms, rows = table.model.terms, []
    levels, stepped = ({}, ()) if terms is None else (terms.levels(), terms.stepped())
    for at, name in enumerate(table.features):
        if at not in levels:
            rows.append(_Row(name, at, jumps=at in stepped))
            continue
        (_, base), *others = levels[at].items()
        rows += [_Row(f"{name}={level}", at, False, True, (code, base)) for level, code in others]
    return rows


def _slopes(table: Summary, risk: "Risk") -> tuple[AnyArray, AnyArray]:
    """The risk's derivative by each feature, (d,), and how each of the table's changes moves it."""
    count = len(table.features)
    nothing = np.zeros(count, bool), np.zeros(count, table.coef.dtype)

    def mean_density(coef: Array, centred: Array) -> Array:
        ones = jnp.ones_like(centred)
        return jax.jvp(lambda at: risk(coef, at, *nothing), (centred,), (ones,))[1]

    # Moving a true feature moves each row's logit as the intercept does, times its coefficient.
    density, by_density = _linearised(table, mean_density)
    xp = module_for(table, density)
    density, by_density, by_coef = map(xp.asarray, (density, by_density, table.changes.coef))
    return table.coef * density, by_coef * density + by_density[:, None] * table.coef[None]


def _slopes_of_terms(table: Summary, risk: "Risk") -> tuple[AnyArray, AnyArray]:
    """As `_slopes`."""
    free = np.zeros(len(table.features), bool)

    def moved(shifts: Array) -> tuple[Array, Array]:
        return _linearised(table, lambda coef, centred: risk(coef, centred, free, shifts))

    return jax.jacfwd(moved)(jnp.zeros(len(free), table.coef.dtype))


def _without_error(table: Summary) -> AnyArray:
    """(d,): the features of which some term has no standard error."""
    unknown, terms = module_for(table).isnan(table.se), table.model.terms
    return unknown if terms is None else (unknown[:, None] & terms.uses).any(axis=0)


@follows_its_data
def risk_curve(
    table: Summary, X: Any, feature: str, values: Any, *, weights: Any = None, offset: Any = None
) -> Curve:
    """The dose-response curve: the average risk, were every row's true `feature` at each value.

    Args:
        table: The summary of a binary model.
        X: The rows to average over, with their other features.
        feature: Its name.
        values: (n,) values of it.
        weights: The rows' weights.
        offset: Their offset, if the model has one.

    Returns:
        (risk, low, high), each of shape (n,). The intervals are Wald's on the log odds.
    """
    risk, block = _average_risk(table, X, weights, offset)
    column, values = column_of(table, feature), shaped("values", values, [(None,)])
    if not len(values) or (is_concrete(values) and not np.isfinite(values).all()):
        raise ValueError(f"values must be one or more finite numbers, got {values}")
    xp, count = module_for(values), len(table.features)
    held = np.tile(_siblings(table)[column], (len(values), 1))
    settings = xp.where((np.arange(count) == column)[None], values[:, None], 0)
    risks, changes = _scenarios(table, risk, held, settings, block)
    xp = module_for(table, risks)
    with np.errstate(all="ignore"):
        se = xp.where(_without_error(table)[column], np.nan, _length(changes))
        margin = xp.where(se == 0, 0, critical_value(table.level) * se / (risks * (1 - risks)))
        log_odds = xp.log(risks) - xp.log1p(-risks)
        low, high = (1 / (1 + exp(-log_odds + sign * margin)) for sign in (1, -1))
    return Curve(risks, low, high)


def check_table(table: Summary) -> None:
    """Refuses what has no effects to give."""
    if not isinstance(table, Summary):
        raise ValueError(f"pass what summary returns, not a {type(table).__name__}")
    if table.coef.ndim != 1:
        raise ValueError("effects need one binary model: for a class, fit y == that class")
    if is_concrete(table) and table.status != Status.CONVERGED:
        raise ValueError(f"this summary has no errors to give effects. {' '.join(table.notes)}")


def column_of(table: Summary, feature: str) -> int:
    names = table.features
    if feature not in names:
        raise ValueError(f"the model has no feature {feature!r}; it has {list(names[:20])}")
    return names.index(feature)


Risk = Callable[[Array, Array, AnyArray, AnyArray], Array]
"""From the coefficients, the centred intercept, which features are set, and their values, to the
average risk. Without terms, values count from the scaling's centre; with them, a value is added to
a feature that is not set."""


def _average_risk(table: Summary, X: Any, weights: Any, offset: Any) -> tuple[Risk, int]:
    """That function for these rows, and how many of its values to compute at a time."""
    check_table(table)
    model = table.model
    X = match_columns(model, X, weights=weights, offset=offset)
    rows = len(predict_proba(model, X, offset=offset))  # Bad input is explained here.
    weights = np.ones(rows) if weights is None else shaped("weights", weights, [(rows,)])
    if is_concrete(weights) and not (np.all((weights >= 0) & (weights < np.inf)) and weights.any()):
        raise ValueError("X needs a row to average over, and weights must be finite, not negative")
    shares = (weights / weights.sum()).astype(table.coef.dtype)

    def risk(coef: Array, centred: Array, held: AnyArray, distances: AnyArray) -> Array:
        if model.terms is not None:
            terms = dataclasses.replace(model.terms, intervention=Intervention(held, distances))
            moved = dataclasses.replace(model, spec=dataclasses.replace(model.spec, terms=terms))
            return inner(
                shares, predict_proba(with_centred(moved, coef, centred), X, offset=offset)
            )
        # A feature with one value in every row is part of the intercept.
        centred += inner(coef, jnp.where(held, distances, 0))
        fixed = with_centred(model, jnp.where(held, 0, coef), centred)
        return inner(shares, predict_proba(fixed, X, offset=offset))

    return risk, max(1, _BLOCK_CELLS // rows)


def _siblings(table: Summary) -> np.ndarray:
    """(d, d): row j marks the columns that must be set along with j, such as its category's."""
    together = np.zeros((len(table.features),) * 2, bool)
    for term in table.terms if table.model.terms is None else terms_of(table.features, None):
        together[np.ix_(term.columns, term.columns)] = True
    return together


def _linearised(table: Summary, function: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
    """The value at the fit, and its change along each of the table's `changes`."""
    point = (jnp.asarray(table.model.coef), jnp.asarray(table.model.centred_intercept))
    value, (by_coef, by_centred) = jax.value_and_grad(function, (0, 1))(*point)
    changes = table.changes
    return value, product(changes.coef, by_coef) + changes.centred_intercept * by_centred


def _scenarios(
    table: Summary, risk: Risk, held: AnyArray, values: AnyArray, block: int
) -> tuple[AnyArray, AnyArray]:
    """`_linearised` for each row of `held` and `values`, both (n, d)."""
    scaling = table.model.scaling
    if table.model.terms is None:
        # On the host this keeps the digits of values that lie far from zero.
        values = values - scaling.centre[None] - scaling.centre_low[None]
    distances = values.astype(table.coef.dtype)

    def one(setting: tuple[AnyArray, AnyArray]) -> tuple[Array, Array]:
        return _linearised(table, lambda coef, centred: risk(coef, centred, *setting))

    if not eager():
        return map_in_blocks(one, (held, distances), block)
    # A loop of JAX's own would be compiled anew at every call.
    blocks = [slice(at, at + block) for at in range(0, len(held), block)]
    results = [jax.vmap(one)((held[part], distances[part])) for part in blocks]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _length(rows: AnyArray) -> AnyArray:
    return module_for(rows).sqrt((rows * rows).sum(axis=-1))
