"""Labels to targets, settled once for the whole data set."""

from typing import Any, NamedTuple

import numpy as np

from ulr_jax.tracing import AnyArray, working_dtype


class Encoded(NamedTuple):
    targets: AnyArray
    """In [0, 1]: (m,), or (K, m) for K classes or K binary targets."""
    classes: AnyArray
    """The caller's label for each class: (negative, positive), or 0..K−1."""
    valid: AnyArray


def encode_labels(
    xp: Any, y: AnyArray, classes: AnyArray | None, num_classes: int | None
) -> Encoded:
    """Reads (m,) labels, or (m, T) labels of T binary targets, with NumPy or `jax.numpy`."""
    dtype = working_dtype()
    if num_classes is not None:
        every_class = np.arange(num_classes)
        one_hot = y[None, :] == every_class[:, None].astype(np.promote_types(y.dtype, np.int16))
        return Encoded(one_hot.astype(dtype), every_class, one_hot.any(axis=0).all())
    y = y.T
    if classes is not None:
        positive = y == classes[1]
        valid = (positive | (y == classes[0])).all() & (classes[0] != classes[1])
        return Encoded(positive.astype(dtype), classes, valid)
    if y.dtype == bool:
        return Encoded(y.astype(dtype), np.array([False, True]), np.True_)
    low, high = y.min(), y.max()
    probabilities = (low >= 0) & (high <= 1)
    if xp is np and probabilities:
        return Encoded(y.astype(dtype), np.array([0, 1], y.dtype), np.True_)
    two_values = ((y == low) | (y == high)).all() & (low < high) & xp.isfinite(high - low)
    targets = xp.where(probabilities, y.astype(dtype), (y == high).astype(dtype))
    classes = xp.where(probabilities, np.array([0, 1], y.dtype), xp.stack([low, high]))
    return Encoded(targets, classes, probabilities | two_values)
