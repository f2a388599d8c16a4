"""The likelihood-ratio test between nested models."""

import numpy as np

from ulr_jax.inference.distributions import chi_square_p_value, module_for, product
from ulr_jax.inference.hypotheses import Tests, wald_statistic
from ulr_jax.inference.table import Summary
from ulr_jax.inference.terms import with_intercept
from ulr_jax.status import Status
from ulr_jax.terms import Formula
from ulr_jax.tracing import AnyArray, is_concrete

_HOLD = "fit the reduced model to the same X, with penalty_factor=inf for the features to drop"


def likelihood_ratio(full: Summary, reduced: Summary) -> Tests:
    """Tests whether a model fits better than one that is nested in it, on the same rows.

    The statistic is twice the difference in log-likelihood. With uncertain features or sandwich
    errors it is scaled by the ratio of two Wald statistics for the dropped coefficients: that from
    the full table's covariance, over that from the likelihood alone.

    Args:
        full: The larger model's summary.
        reduced: The smaller one's. With uncertain features it must keep every column, since each
            tells of the others' true values: hold those to drop at zero with `penalty_factor=inf`.

    Returns:
        `Tests` with one test. It is NaN unless both fits converged.

    Raises:
        ValueError: If the two are plainly not nested, or have no likelihoods to compare.

    Example:
        >>> from ulr_jax import fit, summary
        >>> X, y, weights = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> fits = [fit(X, y, weights=weights, penalty_factor=[f]) for f in (1, np.inf)]
        >>> test = likelihood_ratio(*(summary(model, X, y, weights=weights) for model in fits))
        >>> round(float(test.statistic[0]), 2), int(test.df[0])
        (20.93, 1)
    """
    _check_comparable(full, reduced)
    xp = module_for(full, reduced)
    statistic = 2 * (full.log_likelihood - reduced.log_likelihood)
    df = xp.round(full.parameters - reduced.parameters).astype(np.int32)
    sound = (full.status == Status.CONVERGED) & (reduced.status == Status.CONVERGED)
    sound &= ~(full.penalised | reduced.penalised)
    slack = 0.01 + 1e-5 * abs(full.log_likelihood)
    if xp is np and np.any(sound & ((df <= 0) | (statistic < -slack))):
        raise ValueError(
            "the second model is not nested in the first, which must have more parameters and fit"
            f" no worse: they have {reduced.parameters} and {full.parameters} parameters, and"
            f" log-likelihoods of {reduced.log_likelihood} and {full.log_likelihood}"
        )
    if full.model.population is not None or full.kind != "model-based":
        statistic = statistic * _scaling(full, reduced, df)
    elif not is_concrete(full.sampled):
        sound &= ~full.sampled
    statistic = xp.where(sound, xp.maximum(statistic, 0), np.nan)[..., None]
    df = xp.asarray(df)[..., None]
    p_value = chi_square_p_value(statistic, df)
    return Tests(statistic, df, p_value, xp.ones(df.shape, bool), ("full against reduced",))


def _check_comparable(full: Summary, reduced: Summary) -> None:
    for table in (full, reduced):
        if not isinstance(table, Summary):
            raise ValueError(f"likelihood_ratio takes two summaries, got {type(table).__name__}")
        spec = table.model.spec
        if table.imputations:
            raise ValueError("Rubin's rules give no likelihood: use the full table's tests")
        if spec.firth:
            raise ValueError("Firth's penalty differs between models: use the full table's tests")
        if spec.composite or spec.balanced or spec.class_weight is not None:
            raise ValueError(
                "SIMEX, cuts of uncertain features and class weights give no likelihood: use the"
                " table's tests"
            )
        if is_concrete(table.penalised) and np.any(table.penalised):
            raise ValueError("penalised fits have no likelihood-ratio test: fit without l1 and l2")
    alike = [
        (t.model.method, t.model.spec.outcome, t.kind, t.coef.shape[:-1]) for t in (full, reduced)
    ]
    if alike[0] != alike[1]:
        raise ValueError(f"the summaries must share their method, outcome and errors: {_HOLD}")
    counts = [np.append(t.units, t.events) for t in (full, reduced) if is_concrete(t)]
    if len(counts) == 2 and not np.allclose(counts[0], counts[1], rtol=1e-6):
        raise ValueError("the two models were fitted to different rows: fit both to the same ones")
    if full.model.population is not None and full.features != reduced.features:
        raise ValueError(f"with uncertain features, each column tells of the others: {_HOLD}")


def _scaling(full: Summary, reduced: Summary, df: AnyArray) -> AnyArray:
    xp, factor = module_for(full, reduced), reduced.model.penalty_factor
    named = (
        full.model.feature_names is not None
        or isinstance(full.model.terms, Formula)
        or full.names == reduced.names
    )
    if not (named and set(reduced.names) <= set(full.names)):
        raise ValueError(f"with these errors, the test must know which features differ: {_HOLD}")
    place = {name: at for at, name in enumerate(reduced.names)}
    places = np.array([place.get(name, -1) for name in full.names])
    dropped = xp.broadcast_to(places < 0, full.coef.shape)
    if factor is not None:
        dropped = dropped | xp.broadcast_to(
            xp.asarray(factor)[..., places] == np.inf, dropped.shape
        )
    no_intercept = xp.full(dropped.shape[:-1], not reduced.model.spec.intercept)
    shape = full.covariance.shape[:-1]
    dropped = with_intercept(dropped, no_intercept).reshape(shape)
    values = with_intercept(full.coef, full.intercept.coef).reshape(shape)
    known = dropped & ~xp.isnan(xp.diagonal(full.covariance, axis1=-2, axis2=-1))
    root = xp.nan_to_num(full.likelihood_root)
    whole = wald_statistic(values, full.covariance, known)[0]
    own, rank = wald_statistic(values, product(root, root.mT), known)
    return xp.where(rank == df, xp.where(own > 0, whole, 1) / xp.where(own > 0, own, 1), np.nan)
