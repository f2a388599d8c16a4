"""Readings of a biased, noisy instrument, with the truth known in some rows."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ulr_jax.data.labelled import read_errors
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain, read_names, read_table
from ulr_jax.measurement.description import Description, Fault, floats, narrow, shared
from ulr_jax.measurement.misclassified import binary_fault, scaled_levels
from ulr_jax.measurement.substudies import Validation
from ulr_jax.tracing import AnyArray, is_concrete, namespace, working_dtype


class Validated(Uncertain):
    """Readings whose errors are learned from the rows in which the truth is known too.

    A reading is offset + slope · truth + noise, with any bias that follows the exact columns. If
    both are binary, the fit learns the sensitivity and specificity. Coefficients are for the truth,
    in its units. Rows whose label is NaN are an outside study, and tell only of the instrument.

    Args:
        reading: (m, d); NaN where there is none.
        truth: (m, d); NaN outside the validation rows. Leave it out for rows to predict.
        names: The columns' names; by default those of a data frame `reading`.
        binary: Whether both hold only 0 and 1, for all columns or for each. By default the values
            show it, unless they are traced. Static.

    Example:
        >>> Validated([[3.0], [5.0], [4.0]], [[1.2], [np.nan], [np.nan]], names=["fat"]).shape
        (3, 1)
    """

    _leaves = ("reading", "truth", "outside", "inflation")
    _static = ("binary", "names")
    point_methods = ("average",)
    reading: AnyArray
    truth: AnyArray
    outside: AnyArray | None
    """(m, d): the weights of the rows without a label, once a fit has set those aside."""
    inflation: AnyArray | None
    """(m, d): what `vary_errors` multiplies the learned errors by."""
    binary: tuple[bool | None, ...]
    """None where traced values hid it: such a column is taken to be continuous."""

    def __init__(
        self,
        reading: Any,
        truth: Any = None,
        names: Sequence[str] | None = None,
        *,
        binary: bool | Sequence[bool] | None = None,
    ) -> None:
        readings = read_table(reading, "reading")
        count = readings.shape[-1]
        names = read_names(names, reading, count)
        given = {"reading": reading} | ({} if truth is None else {"truth": truth})
        matched, index = read_errors(given, names)
        truths = np.full(readings.shape, np.nan, np.float32)
        truths = truths if truth is None else read_table(matched["truth"], "truth")
        if truths.shape != readings.shape:
            raise ValueError(
                f"truth must have the shape of reading, {readings.shape}, with NaN outside the"
                f" validation rows; got {truths.shape}"
            )
        flags: list[bool | None] = [None] * count
        if binary is not None:
            if np.asarray(binary).dtype != bool or np.shape(binary) not in ((), (count,)):
                raise ValueError(f"binary must be True, False or {count} of those, got {binary!r}")
            flags = np.broadcast_to(binary, count).tolist()
        elif is_concrete(readings, truths):
            flags = _looks_binary(floats(readings), floats(truths)).tolist()
        self._set(reading=readings, truth=truths, outside=None, inflation=None)
        self._set(binary=tuple(flags), names=names, index=index)

    def take_columns(self, columns: np.ndarray) -> Self:
        flags = tuple(self.binary[column] for column in columns)
        return super().take_columns(columns)._replace(binary=flags)

    @property
    def classical(self) -> bool:
        return False

    def plain_values(self) -> AnyArray:
        return floats(self.reading)

    def centres(self) -> AnyArray:
        """The truth. A reading holds a 0, which the learned instrument replaces."""
        reading, truth = floats(self.reading), floats(self.truth)
        return namespace(reading, truth).where((truth != truth) & (reading == reading), 0, truth)

    def landmarks(self, centres: AnyArray) -> AnyArray:
        """The known truths, repeated to fill the rows."""
        truth = floats(self.truth)
        xp, unknown = namespace(truth), truth != truth
        rows = np.arange(len(truth), dtype=np.int32)[:, None]
        turns = rows % xp.maximum((~unknown).sum(axis=0, keepdims=True), 1).astype(np.int32)
        order = xp.take_along_axis(xp.argsort(unknown, axis=0, stable=True), turns, axis=0)
        return xp.take_along_axis(truth, order, axis=0)

    def describe(self, scaling: Scaling) -> Description:
        truth = floats(self.truth).T
        return Description(sd=narrow(truth != truth))

    def substudy(self, scaling: Scaling, columns: tuple[int, ...], width: int) -> Validation:
        reading, truth = floats(self.reading).T, floats(self.truth).T
        xp, read = namespace(reading), reading == reading
        reading = xp.where(read, reading, 0)
        high, ones = narrow(reading), np.ones((len(columns), 1), working_dtype())
        return Validation(
            columns,
            width,
            reading=xp.stack([high, narrow(reading - high)]),
            read=read,
            known=truth == truth,
            outside=None if self.outside is None else narrow(self.outside.T),
            rows=np.full(ones.shape, len(self), np.int32),
            inflation=ones if self.inflation is None else shared(narrow(self.inflation.T)),
            levels=scaled_levels(scaling),
            binary=tuple(at for at, flag in zip(columns, self.binary, strict=True) if flag),
        )

    def faults(self) -> Iterator[Fault]:
        tables = {"reading": floats(self.reading), "truth": floats(self.truth)}
        binary = np.array([flag is True for flag in self.binary])[None]
        for name, values in tables.items():
            yield Fault(name, values, abs(values) == np.inf, "finite, or NaN where there is none")
            fault = binary_fault(name, values)
            yield fault._replace(bad=fault.bad & binary)
        if None in self.binary:
            truth, hidden = tables["truth"], np.array([flag is None for flag in self.binary])
            bad = (truth == truth) & (_looks_binary(*tables.values()) & hidden)[None]
            yield Fault("truth", truth, bad, "declared with binary=True, since it was traced")


def _looks_binary(reading: AnyArray, truth: AnyArray) -> AnyArray:
    others = binary_fault("", reading).bad | binary_fault("", truth).bad
    return ~others.reshape(-1, others.shape[-1]).any(axis=0)
