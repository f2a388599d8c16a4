"""An interval for each predicted probability."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import (
    Model,
    match_columns,
    predict_logit,
    predict_proba,
    require_memory,
    shaped,
    with_centred,
)
from ulr_jax.inference.bootstrapping import Bootstrap, percentiles
from ulr_jax.inference.table import Summary
from ulr_jax.inference.terms import check_level
from ulr_jax.matrices.sparse import SparseMatrix
from ulr_jax.population import Change
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, is_concrete

_BLOCK_CELLS = 2**24


@follows_its_data
def predict_interval(
    fitted: Summary | Bootstrap, X: Any, *, offset: Any = None, level: Any = None
) -> tuple[AnyArray, AnyArray]:
    """A confidence interval for each of `predict_proba`'s probabilities.

    It shows how well the training data fix that probability, for a row with these readings and
    error bars.

    Args:
        fitted: A `Summary`, for Wald intervals on the log odds; or a `Bootstrap`, for percentiles.
        X: As in `predict_proba`.
        offset: As in `predict_proba`.
        level: The coverage; by default the summary's, or 0.95.

    Returns:
        (low, high), each in the shape of `predict_proba`'s result.

    Example:
        >>> from ulr_jax import fit, summary
        >>> X, y, weights = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> table = summary(fit(X, y, weights=weights), X, y, weights=weights)
        >>> [round(float(end[0]), 2) for end in predict_interval(table, [[1]])]
        [0.59, 0.86]
    """
    if isinstance(fitted, Summary):
        return _wald(fitted, X, offset, check_level(fitted.level if level is None else level))
    if isinstance(fitted, Bootstrap):
        return _percentile(fitted.models, X, offset, check_level(0.95 if level is None else level))
    raise ValueError(
        "predict_interval takes what summary or bootstrap returns, since a model alone does not"
        f" know its errors; got {type(fitted).__name__}"
    )


def _cells_per_row(model: Model) -> int:
    classes = model.coef.size // model.coef.shape[-1]
    return classes * (model.coef.shape[-1] if model.population is not None else 1)


def _wald(table: Summary, X: Any, offset: Any, level: AnyArray) -> tuple[Array, Array]:
    model, changes = table.model, table.changes
    if model.spec.likelihood.exclusive and model.spec.likelihood.separate:
        raise ValueError(
            f"multiclass={model.spec.outcome!r} combines separate models, whose joint errors"
            " a summary lacks: pass a bootstrap"
        )
    if is_concrete(table.status) and np.all(np.asarray(table.status) != Status.CONVERGED):
        raise ValueError(f"this summary has no errors to predict with. {' '.join(table.notes)}")
    X = match_columns(model, X, offset=offset)
    logits = predict_logit(model, X, offset=offset)

    def log_odds(coef: Array, intercept: Array, change: Change | None) -> Array:
        moved = with_centred(model, coef, intercept)
        if change is not None and model.population is not None:
            moved = dataclasses.replace(moved, population=change.applied(model.population))
        return _against_the_rest(predict_logit(moved, X, offset=offset), model)

    def change(*tangents: Any) -> Array:
        point = (model.coef, model.centred_intercept, jax.tree.map(jnp.zeros_like, tangents[2]))
        return jax.jvp(log_odds, jax.tree.map(jnp.asarray, point), tangents)[1]

    count = len(changes.coef)
    population = jax.tree.map(
        lambda leaf: jnp.pad(leaf, [(count - len(leaf), 0)] + [(0, 0)] * (leaf.ndim - 1)),
        changes.population,
    )
    tangents = (changes.coef, changes.centred_intercept, population)
    block = max(1, _BLOCK_CELLS // max(1, len(logits) * _cells_per_row(model)))
    variance = jnp.zeros_like(logits)
    for first in range(0, count, block):
        part = jax.tree.map(lambda leaf, first=first: leaf[first : first + block], tangents)
        variance += jnp.square(jax.vmap(change)(*part)).sum(axis=0)
    centre, margin = _against_the_rest(logits, model), -ndtri((1 - level) / 2) * jnp.sqrt(variance)
    return jax.nn.sigmoid(centre - margin), jax.nn.sigmoid(centre + margin)


def _against_the_rest(logits: Array, model: Model) -> Array:
    """The log odds of each predicted probability."""
    if not model.spec.likelihood.joint:
        return logits
    top = jax.nn.one_hot(logits.argmax(axis=1), logits.shape[1], dtype=bool)
    others = jax.nn.logsumexp(jnp.where(top, -jnp.inf, logits), axis=1, keepdims=True)
    # Only the likeliest class can have a probability too close to one for log(1 − p).
    log_p = jnp.where(top, -1, jax.nn.log_softmax(logits, axis=1))
    return jnp.where(top, logits - others, log_p - jnp.log1p(-jnp.exp(log_p)))


def _percentile(models: Model, X: Any, offset: Any, level: AnyArray) -> tuple[AnyArray, AnyArray]:
    status = models.status
    usable = (status != Status.INVALID_INPUT).reshape(len(status), -1).all(axis=1)
    model = models[usable.argmax()]
    by_rows = X.tocsr() if hasattr(X, "tocsr") else None
    X = match_columns(model, X, offset=offset)
    predict_proba(model, X, offset=offset)  # Bad input is explained here, outside `vmap`.
    rows = X.shape[0]
    offset = shaped("offset", offset, [(rows,), (rows, *model.coef.shape[:-1])])
    if model.spec.outcome != "multilabel":
        status = jnp.where(usable, Status.CONVERGED, Status.INVALID_INPUT)
    else:
        status = status[:, None, :]

    def interval(X: Any, offset: AnyArray | None) -> tuple[AnyArray, AnyArray]:
        def one(coef: Array, intercept: Array, population: Any) -> Array:
            # The scaling stays outside the batch, so float64 rows are centred before they narrow.
            draw = dataclasses.replace(with_centred(model, coef, intercept), population=population)
            return predict_proba(draw, X, offset=offset)

        drawn = jax.vmap(one)(models.coef, models.centred_intercept, models.population)
        return percentiles(drawn, status, level)

    block = max(1, _BLOCK_CELLS // (len(status) * _cells_per_row(model)))
    if rows <= block or (isinstance(X, SparseMatrix) and by_rows is None):
        require_memory({"pass a SciPy matrix, or fewer rows at a time": 2 * len(status) * rows})
        return interval(X, offset)
    source = X if by_rows is None else by_rows
    parts = [
        interval(source[at : at + block], None if offset is None else offset[at : at + block])
        for at in range(0, rows, block)
    ]
    xp = np if is_concrete(parts) else jnp
    return xp.concatenate([low for low, _ in parts]), xp.concatenate([high for _, high in parts])
