"""Why a concrete fit could not learn the errors of a `Validated` or `Misclassified` column."""

from collections.abc import Callable, Iterator

import numpy as np

from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Misclassification, Validation, find
from ulr_jax.population.instruments.line import LEAST_VALIDATED
from ulr_jax.tracing import AnyArray


def refuse_unvalidated(readings: Readings, counts: AnyArray, label: Callable[[int], str]) -> None:
    """Raises for a column with too few validation rows, or with one truth in all of them."""
    own = find(Validation, readings.substudies)
    if own is None:
        return
    weights = np.asarray(counts) + np.asarray(own.outside_weights())
    for column, rows in zip(own.columns, np.asarray(own.known & own.read), strict=True):
        rows = rows & (weights > 0)
        number = max(rows.sum(), int(weights[rows].sum()))
        if number < LEAST_VALIDATED or not np.ptp(np.asarray(readings.values)[rows, column]):
            raise ValueError(
                f"{label(column)} has both a reading and the truth in {number} rows, and its errors"
                f" need {LEAST_VALIDATED} or more, with different truths: add validation rows, or"
                " state the errors with Gaussian or Misclassified"
            )


def substudy_failures(
    readings: Readings, identified: np.ndarray, label: Callable[[int], str]
) -> Iterator[str]:
    """A sentence for each such column that is not `identified`."""
    causes = {
        Misclassification: (
            "the share of its readings that are 1 does not lie between 1 − specificity and the"
            " sensitivity. Check those."
        ),
        Validation: (
            "its validation rows do not show how it is read in the others. If only high readings"
            " were validated, validate rows across the range of readings, or state the errors with"
            " Gaussian or Misclassified. If cases and controls misreport differently, impute the"
            " truth from the reading, the label and the other columns, and pass Draws(used_label="
            "True). If the terms take its logarithm, give Validated the logarithms instead."
        ),
    }
    for own in readings.substudies:
        for column in own.columns if type(own) in causes else ():
            if not identified[column]:
                yield f"The coefficient is held at 0 for {label(column)}: {causes[type(own)]}"
