"""Readings with normal errors of a stated size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from jax import lax

from ulr_jax import linalg
from ulr_jax.data.labelled import read_errors
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain, pick, read_names, read_table
from ulr_jax.measurement.description import (
    Description,
    Fault,
    floats,
    narrow,
    safe_sqrt,
    surely_none,
)
from ulr_jax.measurement.substudies import EstimatedBars, Reliabilities, Substudy
from ulr_jax.tracing import AnyArray, as_array, namespace

ERRORS = ("classical", "berkson")


class Gaussian(Uncertain):
    """Readings with normal errors. Give `sd`, `cov`, `reliability`, or `sd_low` with `sd_high`.

    Errors in a data frame, series or dict are matched with the columns by name. Their labels may
    all add the same text to those names, as `dose_sd` and `age_sd` do.

    Args:
        value: (m, d) readings; NaN is a missing cell.
        sd: Standard deviations: a scalar, (d,) or (m, d). Zero is an exact cell.
        cov: The covariance of a row's errors: (d, d), or (m, d, d).
        sd_low: The error bar below the value, shaped as `sd` and not negative.
        sd_high: The error bar above it.
        reliability: The share of the training readings' variance that is the true values': a
            scalar or (d,). 1 is an exact column.
        df: If `sd` is an estimate, its degrees of freedom: a scalar or (d,). Each column's is taken
            to be independent, and standard errors allow for it.
        error: "classical" (reading = truth + noise) or "berkson" (truth = value + noise).
        names: The columns' names; by default those of a data frame `value`.

    Example:
        >>> X = Gaussian([[1.0, 5.0], [2.0, 7.0]], sd=[0.0, 0.5], names=["age", "dose"])
        >>> X[["dose"]].shape
        (2, 1)
    """

    _leaves = ("value", "sd", "cov", "sd_low", "sd_high", "reliability", "df")
    _static = ("error", "names")
    point_methods = ("average", "mle-gaussian", "pdf-gaussian")
    value: AnyArray
    sd: AnyArray | None
    cov: AnyArray | None
    sd_low: AnyArray | None
    sd_high: AnyArray | None
    reliability: AnyArray | None
    """Beside this, an `sd` is what `vary_errors` multiplies the errors by."""
    df: AnyArray | None
    error: str

    def __init__(
        self,
        value: Any,
        sd: Any = None,
        *,
        cov: Any = None,
        sd_low: Any = None,
        sd_high: Any = None,
        reliability: Any = None,
        df: Any = None,
        error: str = "classical",
        names: Sequence[str] | None = None,
    ) -> None:
        if error not in ERRORS:
            raise ValueError(f"error must be one of {ERRORS}, got {error!r}")
        errors = {"sd": sd, "cov": cov, "sd_low": sd_low, "sd_high": sd_high}
        errors |= {"reliability": reliability, "df": df}
        given = [name for name, array in errors.items() if array is not None]
        if df is not None and (given != ["sd", "df"] or error != "classical"):
            raise ValueError("df goes only with sd, for classical errors: Gaussian(value, sd, df=)")
        if given not in (["sd"], ["sd", "df"], ["cov"], ["reliability"], ["sd_low", "sd_high"]):
            raise ValueError(
                f"Gaussian needs sd, or cov, or reliability, or sd_low with sd_high; got {given}"
            )
        if reliability is not None and error != "classical":
            raise ValueError("a reliability is for classical errors: give Berkson errors an sd")
        values = read_table(value, "value")
        rows, columns = values.shape[-2:]
        shapes: list[tuple[int, ...]] = [(), (columns,), (rows, columns)]
        if cov is not None:
            shapes = [(columns, columns), (rows, columns, columns)]
        names = read_names(names, value, columns)
        matched, index = read_errors({"value": value} | {n: errors[n] for n in given}, names)
        for name, table in matched.items():
            errors[name] = array = as_array(table, name)
            allowed = shapes[:2] if name in ("reliability", "df") else shapes
            if values.ndim == 2 and array.shape not in allowed:
                expected = " or ".join(map(str, allowed))
                raise ValueError(f"{name} must have shape {expected}, got {array.shape}")
        self._set(value=values, **errors, error=error, names=names, index=index)

    def _errors(self) -> dict[str, AnyArray]:
        arrays = {name: getattr(self, name) for name in self._leaves[1:]}
        return {name: array for name, array in arrays.items() if array is not None}

    def take_rows(self, rows: Any) -> Self:
        errors = {
            name: pick(array, rows)
            for name, array in self._errors().items()
            if np.ndim(array) == (3 if name == "cov" else 2)
        }
        return self._replace(value=pick(self.value, rows), **errors)

    def take_columns(self, columns: np.ndarray) -> Self:
        errors = {
            name: array[..., columns, :][..., columns] if name == "cov" else array[..., columns]
            for name, array in self._errors().items()
            if np.ndim(array)
        }
        return self._replace(value=self.value[:, columns], **errors, names=None)

    @property
    def classical(self) -> bool:
        return self.error == "classical"

    def plain_values(self) -> AnyArray:
        return floats(self.value)

    def centres(self) -> AnyArray:
        values = self.plain_values()
        if self.sd_low is None:
            return values
        # Unequal bars are a split normal, which enters by its mean and variance.
        low, high = self._per_cell(self.sd_low), self._per_cell(self.sd_high)
        return values + math.sqrt(2 / math.pi) * (high - low)

    def widths(self) -> AnyArray | None:
        return self._bars() if self.reliability is None else None

    def _bars(self) -> AnyArray:
        if self.reliability is not None:
            share = safe_sqrt(1 - self._per_cell(self.reliability))
            return share if self.sd is None else share * self._per_cell(self.sd)
        if self.cov is not None:
            cov = self._known_covariance()
            return safe_sqrt(namespace(cov).diagonal(cov, axis1=1, axis2=2))
        if self.sd is not None:
            return self._per_cell(self.sd)
        low, high = self._per_cell(self.sd_low), self._per_cell(self.sd_high)
        return safe_sqrt((1 - 2 / math.pi) * (high - low) ** 2 + high * low)

    def describe(self, scaling: Scaling) -> Description:
        if self.reliability is not None:
            return Description(sd=self._bars().T)
        scale = scaling.scale[:, None]
        sd = self._bars().T * scale
        if self.cov is None:
            return Description(sd=sd) if self.classical else Description(spread=sd * sd)
        cov = self._known_covariance().T * scale[:, None] * scale[None]
        if not self.classical:
            return Description(spread=cov)
        xp = namespace(sd)
        unit, diagonal = xp.where(sd > 0, sd, 1), np.eye(len(sd), dtype=bool)[..., None]
        return Description(sd, correlation=xp.where(diagonal, 1, cov / unit[:, None] / unit[None]))

    def substudy(self, scaling: Scaling, columns: tuple[int, ...], width: int) -> Substudy | None:
        if self.df is None:
            return None if self.reliability is None else Reliabilities(columns, width)
        freedom = narrow(self._per_cell(self.df).T)
        return EstimatedBars(columns, width, freedom, np.ones(freedom.shape, freedom.dtype))

    def faults(self) -> Iterator[Fault]:
        value = floats(self.value)
        yield Fault("value", value, abs(value) == np.inf, "finite, or NaN for a missing cell")
        for name in ("sd", "sd_low", "sd_high"):
            if getattr(self, name) is not None:
                sd = floats(getattr(self, name))
                bad = ~(sd >= 0) if name == "sd" and self.classical else ~_in_range(sd)
                sd, bad = (namespace(sd).broadcast_to(array, value.shape) for array in (sd, bad))
                yield Fault(name, sd, bad & (value == value), "a number, and not negative")
        if self.reliability is not None:
            share = self._per_column(self.reliability)
            yield Fault(
                "reliability", share, ~((share > 0) & (share <= 1)), "above 0 and at most 1"
            )
        if self.df is not None:
            freedom = self._per_column(self.df)
            yield Fault("df", freedom, ~(freedom >= 1), "at least 1, or inf for a known sd")
        if self.cov is not None:
            yield from _covariance_faults(self._known_covariance())

    def _per_column(self, numbers: AnyArray) -> AnyArray:
        return namespace(numbers).broadcast_to(floats(numbers), (1, self.shape[1]))

    def _per_cell(self, sd: AnyArray) -> AnyArray:
        """An sd as (1 or m, d). A missing cell's may be NaN, which becomes 0."""
        sd = floats(sd)
        xp = namespace(sd)
        sd = sd if sd.ndim == 2 else xp.broadcast_to(sd, (1, self.shape[1]))
        return sd if surely_none(sd != sd) else xp.where(sd != sd, 0, sd)

    def _known_covariance(self) -> AnyArray:
        """`cov` as (1 or m, d, d), with zeros in the rows and columns of missing cells."""
        cov, value = floats(self.cov), floats(self.value)
        cov, missing = cov.reshape(-1, *cov.shape[-2:]), value != value
        if surely_none(missing):
            return cov
        return namespace(cov, missing).where(missing[:, :, None] | missing[:, None, :], 0, cov)


def _in_range(values: AnyArray) -> AnyArray:
    return (values >= 0) & (values < np.inf)


def _covariance_faults(cov: AnyArray) -> Iterator[Fault]:
    xp = namespace(cov)
    cov = cov if xp is np else lax.stop_gradient(cov)
    variance = xp.diagonal(cov, axis1=1, axis2=2)
    yield Fault("the diagonal of cov", variance, ~_in_range(variance), "finite, not negative")
    sd = xp.sqrt(xp.where(variance > 0, variance, 1))
    scaled = cov / sd[:, :, None] / sd[:, None, :]
    lopsided = ~(abs(scaled - scaled.swapaxes(1, 2)) <= 1e-4)
    yield Fault("cov", cov, lopsided, "finite and symmetric")
    least = linalg.eigh(xp.where(lopsided, 0, scaled))[0][:, :1]
    rule = "at least 0, so that cov is positive semi-definite"
    yield Fault("the least eigenvalue of cov's correlations", least, least < -1e-5, rule)
