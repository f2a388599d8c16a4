"""Rows without a label, which are an outside validation study."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ulr_jax.measurement import Gaussian, Uncertain, Validated
from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.joined import Exact, Joined, parts_of
from ulr_jax.tracing import AnyArray, as_array, is_concrete, namespace, working_dtype


def set_aside(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """If X has `Validated` columns, moves the weights of the rows whose label is NaN into them.

    Those rows then have no weight, and another row's label. A second call changes nothing.
    """
    parts = parts_of(X)[0] if isinstance(X, Uncertain) else ()
    validated = [part for part in parts if isinstance(part, Validated)]
    if not validated or any(part.outside is not None for part in validated):
        return X, y, weights
    labels = as_array(y, "y")
    given = np.ones(len(X), working_dtype()) if weights is None else as_array(weights, "weights")
    floating = jnp.issubdtype(labels.dtype, jnp.floating)
    if not floating or labels.shape[:1] != (len(X),) or given.shape != (len(X),):
        return X, y, weights  # Wrong shapes are reported where the arguments are read.
    absent = (labels != labels).reshape(len(X), -1).all(axis=1)
    if surely_none(absent):
        return X, y, weights
    xp, known = namespace(labels, given), False
    for part in validated:
        known = ((part.truth == part.truth) & (part.reading == part.reading)).any(axis=1) | known
    if is_concrete(absent, known) and (useless := np.asarray(absent & ~known)).any():
        raise ValueError(
            f"y holds nan at row {useless.argmax()}, which has no truth beside a reading and so is"
            " no outside validation row: give it a label, or drop it"
        )
    # A bad weight stays where it is, to be reported.
    outside = xp.where(absent & (given >= 0) & (given < np.inf), given, 0)

    def marked(part: Uncertain) -> Uncertain:
        if isinstance(part, Validated):
            return part._replace(outside=xp.broadcast_to(outside[:, None], part.shape))
        if isinstance(part, Exact) and is_concrete(part, absent):
            # An outside study need not have the other columns.
            gaps = np.isnan(np.asarray(part.value, float)).any(axis=1)
            if gaps.any() and not (gaps & ~np.asarray(absent)).any():
                return Gaussian(part.value, 0)
        return part

    X = X._replace(parts=tuple(map(marked, parts))) if isinstance(X, Joined) else marked(X)
    return X, _filled(labels, absent), given - outside


def _filled(labels: AnyArray, absent: AnyArray) -> AnyArray:
    rows = absent.reshape(-1, *[1] * (labels.ndim - 1))
    return namespace(labels).where(rows, labels[absent.argmin()][None], labels)
