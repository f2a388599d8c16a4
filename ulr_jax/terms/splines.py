"""Natural cubic splines, in the basis whose coefficients are the spline's values at its knots.

It is the "cubic regression spline" of Wood, Generalized Additive Models (2006), and is linear
beyond its outer knots.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ulr_jax.tracing import AnyArray, namespace


def _second_derivatives(widths: Sequence[AnyArray], dtype: np.dtype) -> list[AnyArray]:
    """For each inner knot, that of every basis function there, by Thomas's algorithm."""
    eye = np.eye(len(widths) + 1, dtype=dtype)
    slopes = [(eye[at + 1] - eye[at]) / width for at, width in enumerate(widths)]
    pivots = [2 * (left + right) for left, right in pairwise(widths)]
    rows = [6 * (right - left) for left, right in pairwise(slopes)]
    for at in range(1, len(rows)):
        ratio = widths[at] / pivots[at - 1]
        pivots[at], rows[at] = pivots[at] - ratio * widths[at], rows[at] - ratio * rows[at - 1]
    for at in reversed(range(len(rows))):
        later = widths[at + 1] * rows[at + 1] if at + 1 < len(rows) else 0
        rows[at] = (rows[at] - later) / pivots[at]
    return rows


def natural_spline(x: AnyArray, knots: Sequence[AnyArray]) -> list[AnyArray]:
    """One function for each knot: 1 there and 0 at the others. NaN unless the knots rise."""
    xp = namespace(x, knots)
    widths = [xp.asarray(high - low, x.dtype) for low, high in pairwise(knots)]
    widths = [xp.where(width > 0, width, np.nan) for width in widths]
    places = [(x - low) / width for low, width in zip(knots, widths, strict=False)]
    within = [xp.clip(place, 0, 1) for place in places]
    before, after = xp.minimum(places[0], 0), xp.maximum(places[-1] - 1, 0)

    # Straight lines between the knots, plus a cubic around each inner knot that is 0 at all.
    ramps = [1, *within, 0]
    ramps[1] = ramps[1] + before
    ramps[-2] = ramps[-2] + after
    basis = [rising - falling for rising, falling in pairwise(ramps)]
    for at, curvature in enumerate(_second_derivatives(widths, x.dtype)):
        left, right = within[at], 1 - within[at + 1]
        left = left**3 - left - (before if at == 0 else 0)
        right = right**3 - right + (after if at == len(widths) - 2 else 0)
        bump = (left * widths[at] ** 2 + right * widths[at + 1] ** 2) / 6
        basis = [function + curvature[which] * bump for which, function in enumerate(basis)]
    return basis


def centred(basis: Sequence[AnyArray], means: Sequence[AnyArray]) -> list[AnyArray]:
    """The combinations of `basis` that have mean zero, by one Householder reflection."""
    length = sum(mean**2 for mean in means) ** 0.5
    mirror = [means[0] + namespace(means).where(means[0] < 0, -length, length), *means[1:]]
    along = sum(function * part for function, part in zip(basis, mirror, strict=True))
    along = 2 * along / sum(part**2 for part in mirror)
    return [function - along * part for function, part in zip(basis[1:], mirror[1:], strict=True)]
