"""Group labels, such as subjects, that tie rows together."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulr_jax.data.tables import read_ids
from ulr_jax.tracing import AnyArray, is_concrete


def read_groups(groups: Any, rows: int) -> AnyArray | None:
    """Concrete labels of any type as integers from 0; traced ones as they are."""
    if groups is None:
        return None
    if not isinstance(groups, jax.Array) or is_concrete(groups):
        labels = read_ids(groups, "groups")
        labels = labels.astype(str) if labels.dtype == object else labels
        # Numbered here, since long integer ids would not survive narrowing to int32.
        groups = np.unique(labels, return_inverse=True)[1].astype(np.int32)
    if groups.shape != (rows,):
        raise ValueError(f"groups must have shape ({rows},), got {groups.shape}")
    return groups


def dense_group_ids(groups: AnyArray) -> jax.Array:
    """Numbers the groups from 0 without gaps, under any transformation."""
    return jnp.unique(groups, return_inverse=True, size=len(groups))[1]
