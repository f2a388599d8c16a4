"""What summaries and bootstraps share: the level, and their tables' rows."""

import enum
from typing import Any

import jax.numpy as jnp
import numpy as np

from ulr_jax.fitting import INTERCEPT, Model, feature_labels, shaped
from ulr_jax.tracing import AnyArray, is_concrete, working_dtype


class Flag(enum.IntEnum):
    """Why a coefficient has no standard error."""

    NONE = 0
    CONSTANT = 1
    """Its column does not vary."""
    LEFT_OUT = 2
    """Held at zero by `penalty_factor`, by `intercept=False`, or as the reference class."""
    ZERO = 3
    """Set to zero by the L1 penalty."""
    NOT_IDENTIFIED = 4
    """Its column is a combination of others, so the data fix only their joint effect."""
    SEPARATED = 5
    """Its column separates the classes."""
    NO_SIGNAL = 6
    """Its column's errors leave nothing to learn from."""


def check_level(level: Any) -> AnyArray:
    if level is None:
        raise ValueError("level must be a number between 0 and 1, such as 0.95, got None")
    level = shaped("level", level, [()])
    if is_concrete(level) and not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level}")
    return level.astype(working_dtype())


def table_axes(model: Model) -> dict[str, Any]:
    """The axes of a table with one row for each coefficient and intercept."""
    features = {"feature": [*feature_labels(model), INTERCEPT]}
    outcome = model.spec.outcome
    if outcome == "binary":
        return features
    return {
        "target" if outcome == "multilabel" else "class": range(model.coef.shape[-2])
    } | features


def with_intercept(per_feature: AnyArray, intercept: AnyArray) -> AnyArray:
    xp = np if is_concrete(per_feature, intercept) else jnp
    return xp.concatenate([xp.asarray(per_feature), xp.asarray(intercept)[..., None]], axis=-1)
