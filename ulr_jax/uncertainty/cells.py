"""Uncertain features of every kind in one form: centred, scaled, and ready to trace.

What is known while tracing chooses the cheap paths: a column without errors is left out of
`Cells.sd`, and errors that all rows share are held once.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ulr_jax.matrices.scaling import Scaling, apply_scaling, choose_scaling
from ulr_jax.measurement import readings
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.kinds import Draws, Gaussian, Interval, Replicates
from ulr_jax.measurement.readings import floats, surely_none
from ulr_jax.tracing import AnyArray, is_concrete, namespace, pytree, static, working_dtype

FAR = 1e9
"""In the scaling's units, the sd of a missing cell and the end of an open interval."""


@pytree
class Block:
    """Numbers about some columns, of shape (..., columns, m); or (..., columns, 1) if shared."""

    array: AnyArray
    columns: tuple[int, ...] = static()

    @property
    def index(self) -> np.ndarray:
        return np.array(self.columns, int)


@pytree
class Cells:
    """Uncertain features in a scaling.

    Attributes:
        values: (m, d) readings, means, midpoints or limits; 0 where missing.
        sd: Of classical errors, `FAR` where missing. For replicates, in units of one reading's.
        correlations: Of those errors, (n, n, ·) for each group of n columns.
        scatter: For replicates, the squared deviations' sum and its degrees of freedom, (2, n, m).
        ends: Of intervals, (2, n, m).
        spreads: Of the truth around `values`: variances (n, ·) or covariances (n, n, ·).
        deviations: Of posterior draws from `values`, (S, n, m).
        sharded: Whether the rows are split over devices.
    """

    values: AnyArray
    sd: Block | None
    correlations: tuple[Block, ...] = ()
    scatter: Block | None = None
    ends: Block | None = None
    spreads: tuple[Block, ...] = ()
    deviations: Block | None = None
    sharded: bool = static(False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def covariance_size(self) -> int:
        """How many numbers the rows' posterior covariances take."""
        noisy = len(columns_of(self.sd)) + len(columns_of(self.ends))
        shared = self.ends is None and (self.sd is None or self.sd.array.shape[-1] == 1)
        return noisy**2 * (1 if shared else self.shape[0])


def columns_of(block: Block | None) -> tuple[int, ...]:
    return () if block is None else block.columns


def merge(blocks: list[Block]) -> Block | None:
    """One block with all the columns; None if there are none."""
    blocks = [block for block in blocks if block.columns]
    if len(blocks) < 2:
        return blocks[0] if blocks else None
    xp, rows = (
        namespace(blocks),
        max((block.array.shape[-1] for block in blocks), key=lambda n: n != 1),
    )
    arrays = [xp.broadcast_to(block.array, (*block.array.shape[:-1], rows)) for block in blocks]
    return Block(xp.concatenate(arrays, axis=-2), sum((block.columns for block in blocks), ()))


def is_usable(X: Uncertain) -> AnyArray:
    """Whether every value keeps the rules of its kind."""
    usable = np.True_
    with np.errstate(all="ignore"):
        for part, _ in readings.placed_parts(X):
            for fault in readings.faults(part):
                usable = ~fault.bad.any() & usable
    return usable


@np.errstate(all="ignore")  # Bad values are reported through `is_usable`.
def to_cells(
    X: Uncertain, weights: AnyArray | None, scaling: Scaling | None
) -> tuple[Cells, Scaling]:
    """`X` in the given scaling, or else in one that suits its rows with weight."""
    parts = [(part, at, _centres(part)) for part, at in readings.placed_parts(X)]
    if scaling is None:
        scalings = [choose_scaling(centres, weights) for _, _, centres in parts]
        order = np.argsort(np.concatenate([at for _, at, _ in parts]))
        xp = namespace(scalings)
        scaling = Scaling(*(xp.concatenate(field)[order] for field in zip(*scalings, strict=True)))

    values, found = {}, defaultdict(list)
    for part, at, centres in parts:
        own = Scaling(*(field[at] for field in scaling))
        scaled, missing = apply_scaling(centres, own), centres != centres
        if not surely_none(missing):
            scaled = namespace(scaled, missing).where(missing, 0, scaled)
        values[at[0]] = scaled
        for field, array, kept in _describe(part, centres, missing, own):
            array = array if kept.all() else array[..., kept, :]
            array = array.astype(working_dtype(), copy=False)
            found[field].append(Block(array, tuple(at[kept].tolist())))
    if len({block.array.shape[0] for block in found["deviations"]}) > 1:
        raise ValueError("joined Draws must have equal numbers of draws")
    cells = Cells(
        readings.side_by_side(X, lambda _, at: values[at[0]]),
        **{field: merge(found[field]) for field in ("sd", "scatter", "ends", "deviations")},
        sharded=False,
        correlations=tuple(found["correlations"]),
        spreads=tuple(block for block in found["spreads"] if block.columns),
    )
    return cells, scaling


def _centres(part: Uncertain) -> AnyArray:
    centres = readings.centres(part)
    if isinstance(part, Gaussian) and part.sd_low is not None:
        # Unequal bars are a split normal, which enters by its mean and variance.
        low, high = _bars(part)
        shift = math.sqrt(2 / math.pi) * (high - low)
        centres = centres + namespace(shift).broadcast_to(shift, centres.shape)
    return centres


def _bars(part: Gaussian) -> tuple[AnyArray, AnyArray]:
    return _per_column(part.sd_low, part), _per_column(part.sd_high, part)


def _per_column(sd: Any, part: Gaussian) -> AnyArray:
    """An sd as (1 or m, d). A missing cell's may be NaN, which becomes 0."""
    sd = floats(sd)
    xp = namespace(sd)
    sd = sd if sd.ndim == 2 else xp.broadcast_to(sd, (1, part.shape[1]))
    return sd if surely_none(sd != sd) else xp.where(sd != sd, 0, sd)


def safe_sqrt(values: AnyArray) -> AnyArray:
    """The square root, with a derivative of 0 at 0."""
    xp = namespace(values)
    return xp.where(values > 0, xp.sqrt(xp.where(values > 0, values, 1)), 0)


Piece = tuple[str, AnyArray, np.ndarray]
"""A field of `Cells`, one part's array for it, and which of the part's columns need it."""


def _describe(
    part: Uncertain, centres: AnyArray, missing: AnyArray, scaling: Scaling
) -> Iterator[Piece]:
    every, scale = np.ones(part.shape[1], bool), scaling.scale[:, None]
    if isinstance(part, Gaussian):
        yield from _describe_gaussian(part, missing, scale)
    elif isinstance(part, Replicates):
        values = floats(part.readings)
        xp, present = namespace(values), values == values
        count = xp.maximum(present.sum(axis=-1), 1).astype(values.dtype)
        deviations = xp.where(present, values - centres[..., None], 0) * scale[None]
        scatter = [(deviations * deviations).sum(axis=-1).T, count.T - 1]
        yield "scatter", namespace(scatter).stack(scatter), every
        yield "sd", _with_missing(count.T**-0.5, missing), every
    elif isinstance(part, Interval):
        ends = [apply_scaling(floats(end), scaling).T for end in (part.low, part.high)]
        xp = namespace(ends)
        low, high = (
            xp.where(end != end, far, xp.clip(end, -FAR, FAR))
            for end, far in zip(ends, (-FAR, FAR), strict=True)
        )
        yield "ends", xp.stack([low, high]), _maybe(low != high)
    elif isinstance(part, Draws):
        deviations = (floats(part.draws) - centres[..., None]) * scale[None]
        yield "deviations", deviations.T, every


def _describe_gaussian(part: Gaussian, missing: AnyArray, scale: AnyArray) -> Iterator[Piece]:
    every, berkson = np.ones(part.shape[1], bool), part.error == "berkson"
    if part.cov is not None:
        cov = readings.known_covariance(part).T * scale[:, None] * scale[None]
        sd = safe_sqrt(cov[np.arange(len(cov)), np.arange(len(cov))])
    elif part.sd is not None:
        sd = _per_column(part.sd, part).T * scale
    else:
        low, high = (bar.T * scale for bar in _bars(part))
        sd = safe_sqrt((1 - 2 / math.pi) * (high - low) ** 2 + high * low)

    if berkson and part.cov is not None:
        yield "spreads", cov, every
    elif berkson:
        yield "spreads", _shared(sd * sd), _maybe(sd != 0)
    elif part.cov is not None:
        xp = namespace(sd)
        unit = xp.where(sd > 0, sd, 1)
        diagonal = np.eye(len(sd), dtype=bool)[..., None]
        yield "correlations", xp.where(diagonal, 1, cov / unit[:, None] / unit[None]), every
    # A Berkson value has no classical error, but it may be missing.
    sd = _with_missing(np.zeros((len(sd), 1)) if berkson else sd, missing)
    yield "sd", sd, every if part.cov is not None and not berkson else _maybe(sd != 0)


def _with_missing(sd: AnyArray, missing: AnyArray) -> AnyArray:
    xp = namespace(sd, missing)
    sd = namespace(sd).minimum(sd, FAR)
    return _shared(sd if surely_none(missing) else xp.where(missing.T, FAR, sd))


def _shared(array: AnyArray) -> AnyArray:
    """(n, m) as (n, 1), if all rows are known to be alike."""
    first = array[:, :1]
    alike = surely_none(array[:, :64] != first) and surely_none(array != first)
    return first if alike else array


def _maybe(flags: AnyArray) -> np.ndarray:
    """Which columns of (n, m) flags may hold a true one."""
    found = flags.any(axis=1)
    return np.asarray(found) if is_concrete(found) else np.ones(len(found), bool)
