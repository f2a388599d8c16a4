"""Binary features that are sometimes read wrongly, at known rates."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.data.labelled import read_errors
from ulr_jax.matrices.scaling import Scaling, apply_scaling
from ulr_jax.measurement.container import Uncertain, per_cell, read_names, read_table
from ulr_jax.measurement.description import Description, Fault, floats, narrow, shared
from ulr_jax.measurement.substudies import Misclassification
from ulr_jax.tracing import AnyArray, namespace, working_dtype


class Misclassified(Uncertain):
    """Readings of 0 and 1 with a known sensitivity and specificity. `Validated` learns those.

    The fit learns how the prevalence depends on the other columns.

    Args:
        value: (m, d) of 0 and 1; NaN is a missing cell.
        sensitivity: The chance of reading 1 where the truth is 1: a scalar, (d,) or (m, d).
        specificity: The chance of reading 0 where the truth is 0. The two must sum to more than 1.
        names: The columns' names; by default those of a data frame `value`.

    Example:
        >>> Misclassified([[0], [1], [1]], 0.8, 0.9, names=["smoker"]).shape
        (3, 1)
    """

    _leaves = ("value", "sensitivity", "specificity")
    point_methods = ("average",)
    value: AnyArray
    sensitivity: AnyArray
    specificity: AnyArray

    def __init__(
        self, value: Any, sensitivity: Any, specificity: Any, names: Sequence[str] | None = None
    ) -> None:
        values = read_table(value, "value")
        names = read_names(names, value, values.shape[-1])
        given = {"value": value, "sensitivity": sensitivity, "specificity": specificity}
        matched, index = read_errors(given, names)
        rates = {name: per_cell(rate, name, values.shape) for name, rate in matched.items()}
        self._set(value=values, **rates, names=names, index=index)

    @property
    def classical(self) -> bool:
        return False

    def plain_values(self) -> AnyArray:
        return floats(self.value)

    def describe(self, scaling: Scaling) -> Description:
        return Description()

    def substudy(self, scaling: Scaling, columns: tuple[int, ...], width: int) -> Misclassification:
        value = floats(self.value).T
        rates = [1 - floats(self.specificity).T, floats(self.sensitivity).T]
        xp = namespace(rates, value)
        chances = xp.stack(rates)
        return Misclassification(
            columns,
            width,
            reading=narrow(value == 1),
            read=value == value,
            chances=shared(narrow(xp.where(chances == chances, chances, 0.5))),
            log_odds=np.zeros((len(columns), 1), working_dtype()),
            levels=scaled_levels(scaling),
        )

    def faults(self) -> Iterator[Fault]:
        value = floats(self.value)
        yield binary_fault("value", value)
        found, cleared, read = floats(self.sensitivity), floats(self.specificity), value == value
        for name, rate in (("sensitivity", found), ("specificity", cleared)):
            yield Fault(name, rate, read & ~((rate > 0) & (rate <= 1)), "above 0 and at most 1")
        rule = "over 1: swap 0 and 1 in readings that are mostly wrong"
        yield Fault(
            "sensitivity + specificity", found + cleared, read & (found + cleared <= 1), rule
        )


def binary_fault(name: str, values: AnyArray) -> Fault:
    return Fault(name, values, (values == values) & (values != 0) & (values != 1), "0, 1 or NaN")


def scaled_levels(scaling: Scaling) -> AnyArray:
    """(2, d, 1): where a scaling puts 0 and 1."""
    levels = np.indices((2, len(scaling.scale)), working_dtype())[0]
    return apply_scaling(levels, scaling)[..., None]
