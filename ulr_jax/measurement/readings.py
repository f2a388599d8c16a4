"""Uncertain features of every kind in one form: centred, scaled, and with their rows last."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np

from ulr_jax.matrices.scaling import Scaling, apply_scaling, choose_scaling, spread_fractions
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.description import FAR, Description, narrow, shared, surely_none
from ulr_jax.measurement.draws import Draws
from ulr_jax.measurement.joined import placed_parts, side_by_side
from ulr_jax.measurement.substudies import Substudy, merged
from ulr_jax.tracing import AnyArray, is_concrete, namespace, pytree, static, working_dtype

_SAMPLE_ROWS = 101
_POOR = 30.0  # A cell with this many times its column's usual error bar cannot place the column.


@pytree
class Columns:
    """Numbers about the columns at `index`, with those columns on the axis before the rows."""

    array: AnyArray
    index: AnyArray


@pytree
class Readings:
    """What is known of each cell, in scaled units. `Description` explains the arrays.

    Attributes:
        values: (m, d) readings, means, midpoints or limits; 0 where missing.
        sd, correlation, scatter, ends: For the k columns in `noisy`. A missing cell's sd is `FAR`.
        spreads, deviations: For the columns whose truth scatters around their values.
        noisy: The columns that may have errors, limits or missing cells. Under a trace, where the
            values are hidden, some may turn out to have none.
        replicated: Those of them that have `scatter`.
        logged, curved: Those of them whose logarithm the terms take, and the others in which the
            terms are curved.
        roomy: Whether the data are so small that the noisy columns should be padded too.
        sharded: Whether the rows are split over devices.
        imputations: How many draws the `deviations` hold, if they used the label; otherwise 0.
        substudies: What the errors are learned from. Until `calibrated` has applied what was
            learned, their columns' values and sds are placeholders.
        shifts: Added to the posterior means. They are made of other columns' errors, so the
            population must not see them.
    """

    values: AnyArray
    sd: AnyArray
    correlation: AnyArray | None
    scatter: AnyArray | None
    ends: AnyArray | None
    spreads: tuple[Columns, ...]
    deviations: Columns | None
    noisy: tuple[int, ...] = static()
    replicated: tuple[int, ...] = static()
    roomy: bool = static(False)
    sharded: bool = static(False)
    imputations: int = static(0)
    logged: tuple[int, ...] = static(())
    curved: tuple[int, ...] = static(())
    substudies: tuple[Substudy, ...] = ()
    shifts: Columns | None = None

    @classmethod
    def with_error_bars(cls, values: AnyArray, sd: AnyArray) -> "Readings":
        """For (m, d) values that are scaled already, and their (d, ·) sds."""
        return cls(values, sd, None, None, None, (), None, tuple(range(len(sd))), ())

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def map_rows(self, function: Callable[[AnyArray, int], AnyArray]) -> "Readings":
        """With `function(array, axis)` of each array that has an entry for every row."""

        def each(array: AnyArray) -> AnyArray:
            per_row = array.ndim > 1 and array.shape[-1] == self.shape[0]
            return function(array, -1) if per_row else array

        errors = jax.tree.map(each, dataclasses.replace(self, values=None))
        return dataclasses.replace(errors, values=function(self.values, 0))

    def padded(self, rows: int, columns: int, roomy: bool) -> "Readings":
        """NumPy readings with the last row repeated up to `rows`, and zeros up to `columns`."""
        taken = np.minimum(np.arange(rows), self.shape[0] - 1)
        longer = self.map_rows(lambda array, axis: array.take(taken, axis))
        values = np.pad(longer.values, ((0, 0), (0, columns - self.shape[1])))
        return dataclasses.replace(longer, values=values, roomy=roomy)

    def completed(self, index: AnyArray) -> "Readings":
        """With one of the draws taken as exact."""
        assert self.deviations is not None
        xp, at = namespace(self.deviations, self.values, index), self.deviations.index
        drawn = xp.asarray(self.deviations.array)[index].T
        columns = at[:, None] == np.arange(self.shape[1], dtype=at.dtype)[None]
        shifts = xp.where(columns.any(axis=0)[None], drawn[:, columns.argmax(axis=0)], 0)
        return dataclasses.replace(
            self, values=self.values + shifts, deviations=None, imputations=0
        )

    @property
    def covariance_size(self) -> int:
        """How many numbers the rows' posterior covariances take, for each component."""
        alike = self.ends is None and self.sd.shape[-1] == 1
        return len(self.noisy) ** 2 * (1 if alike else self.shape[0])


@np.errstate(all="ignore")  # Bad values are reported through `is_usable`.
def read(
    X: Uncertain, weights: AnyArray | None, scaling: Scaling | None
) -> tuple[Readings, Scaling]:
    """`X` in the given scaling, or else in one that suits its rows with weight."""
    parts = [(part, at, part.centres()) for part, at in placed_parts(X)]
    if scaling is None:
        each = [
            choose_scaling(_well_measured(part, centres), weights) for part, _, centres in parts
        ]
        scaling = Scaling(*(side_by_side(X, list(field)) for field in zip(*each, strict=True)))

    values, described, substudies = [], [], []
    for part, at, centres in parts:
        own = Scaling(*(field[at] for field in scaling))
        scaled, missing = apply_scaling(centres, own), centres != centres
        values.append(_fill(missing, 0, scaled))
        errors = part.describe(own)
        sd = np.zeros((len(at), 1)) if errors.sd is None else errors.sd
        errors = errors._replace(sd=_fill(missing.T, FAR, namespace(sd).minimum(sd, FAR)))
        described.append((Description(*(x if x is None else narrow(x) for x in errors)), at))
        if (substudy := part.substudy(own, tuple(at.tolist()), X.shape[1])) is not None:
            substudies.append(substudy)

    # Columns of intervals come last.
    noisy = sorted(
        (_noisy_columns(errors, at) for errors, at in described),
        key=lambda pair: pair[0].ends is not None,
    )
    noisy = [(errors, at) for errors, at in noisy if len(at)]
    readings = Readings(
        side_by_side(X, values),
        *_stack([errors for errors, _ in noisy]),
        spreads=tuple(
            Columns(shared(errors.spread), at.astype(np.int32))
            for errors, at in described
            if errors.spread is not None and not surely_none(errors.spread != 0)
        ),
        deviations=_draws(described),
        noisy=tuple(int(column) for _, at in noisy for column in at),
        replicated=tuple(int(c) for errors, at in noisy if errors.scatter is not None for c in at),
        substudies=merged(substudies),
        imputations=_imputations([part for part, _, _ in parts]),
    )
    return readings, scaling


def _imputations(parts: Sequence[Uncertain]) -> int:
    counts = {part.used_label * part.draws.shape[-1] for part in parts if isinstance(part, Draws)}
    if len(counts) > 1:
        raise ValueError("joined Draws must have equal numbers of draws, and the same used_label")
    return max(counts, default=0)


def _fill(missing: AnyArray, value: float, array: AnyArray) -> AnyArray:
    return array if surely_none(missing) else namespace(missing, array).where(missing, value, array)


def _well_measured(part: Uncertain, centres: AnyArray) -> AnyArray:
    """`centres` without cells such as −9999 ± 9999, on which the scaling must not centre."""
    centres, widths = part.landmarks(centres), part.widths()
    if widths is None or len(widths) <= 1:
        return centres
    xp = namespace(widths, centres)
    rows = (spread_fractions(_SAMPLE_ROWS) * len(widths)).astype(np.intp)
    sample = xp.where(centres[rows] == centres[rows], widths[rows], np.inf)
    usual = xp.sort(sample, axis=0)[_SAMPLE_ROWS // 4]
    # Where many cells are exact, the rest are judged by the spread of those.
    reach = xp.where(sample == 0, centres[rows], np.nan)
    reach = xp.nan_to_num(abs(reach[1:] - reach[:-1])).max(axis=0)
    limit = xp.where((usual > 0) | (reach > 0), _POOR * xp.maximum(usual, reach), np.inf)
    return _fill(widths > limit[None], np.nan, centres)


def _noisy_columns(errors: Description, at: np.ndarray) -> tuple[Description, np.ndarray]:
    """A part's errors without the columns that are known to be exact."""
    sd, ends = errors.sd, errors.ends
    assert sd is not None
    found = (sd != 0).any(axis=1)
    if ends is not None:
        bounded = (abs(ends) < FAR).any(axis=(0, 2))
        found, ends = found | bounded, None if surely_none(bounded) else ends
    if not is_concrete(found) or errors.correlation is not None or np.all(found):
        return errors._replace(ends=ends), at
    kept = np.flatnonzero(found)
    return Description(sd[kept], ends=None if ends is None else ends[:, kept]), at[kept]


def _stack(parts: Sequence[Description]) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
    """The parts' sd, correlation, scatter and ends, each over all their columns."""
    if not parts:
        return np.zeros((0, 1), working_dtype()), None, None, None
    xp, sds = namespace(parts), [part.sd for part in parts if part.sd is not None]
    sizes = list(map(len, sds))

    def along_columns(arrays: list[AnyArray], *absent: float) -> AnyArray | None:
        given = [array.shape[-1] for array in arrays if array is not None]
        if len(arrays) == 1 or not given:
            return arrays[0]
        blank = np.reshape(absent, (-1, 1, 1)).astype(working_dtype())
        arrays = [
            blank.repeat(n, 1) if x is None else x for x, n in zip(arrays, sizes, strict=True)
        ]
        rows = max(given, key=lambda count: count != 1)
        return xp.concatenate([xp.broadcast_to(x, (*x.shape[:-1], rows)) for x in arrays], axis=-2)

    correlation = None
    if any(part.correlation is not None for part in parts):
        bands = []
        for part, size, end in zip(parts, sizes, np.cumsum(sizes), strict=True):
            own = np.eye(size, dtype=working_dtype())[..., None]
            own = own if part.correlation is None else part.correlation
            bands.append(xp.pad(own, ((end - size, sum(sizes) - end), (0, 0), (0, 0))))
        correlation = along_columns(bands)
    return (
        shared(along_columns(sds)),
        correlation,
        along_columns([part.scatter for part in parts], 0, 0),
        along_columns([part.ends for part in parts], -FAR, FAR),
    )


def _draws(described: list[tuple[Description, np.ndarray]]) -> Columns | None:
    drawn = [(errors.deviations, at) for errors, at in described if errors.deviations is not None]
    if not drawn:
        return None
    arrays, places = zip(*drawn, strict=True)
    if len({len(array) for array in arrays}) > 1:
        raise ValueError("joined Draws must have equal numbers of draws")
    joined = arrays[0] if len(arrays) == 1 else namespace(arrays).concatenate(arrays, axis=1)
    return Columns(joined, np.concatenate(places).astype(np.int32))
