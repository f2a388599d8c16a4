"""How a fit ended."""

import enum
import os
import sys
import traceback
import warnings


class Status(enum.IntEnum):
    """The outcome of one fit. Batches hold these values in integer arrays."""

    CONVERGED = 0
    """At the optimum, within the tolerance."""
    MAX_STEPS = 1
    """Out of steps before reaching the tolerance."""
    SEPARATED = 2
    """No optimum exists: the loss keeps falling as some coefficients grow."""
    INVALID_INPUT = 3
    """Non-finite features, bad labels, weights or penalties, or a single class."""
    STALLED = 4
    """No step lowers the objective at this precision, yet the tolerance is not met."""
    STOPPED_EARLY = 5
    """Ended by `early_stopping`, as asked."""
    NOT_IDENTIFIED = 6
    """The stated errors leave no signal from which to estimate some coefficient."""


class ConvergenceWarning(UserWarning):
    """A fit on concrete arrays ended without converging."""


def warn_of_convergence(message: str) -> None:
    """Gives a `ConvergenceWarning` at the line that called the library."""
    library = os.path.dirname(__file__) + os.sep
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = next((at for at, file in enumerate(files) if not file.startswith(library)), 0)
    warnings.warn(message, ConvergenceWarning, stacklevel=depth + 1)


ADVICE = {
    Status.MAX_STEPS: "ran out of steps: raise max_steps, or add a penalty",
    Status.SEPARATED: (
        "found the classes separated, so no finite optimum exists: add l2, or use Firth's"
        " correction (firth=True)"
    ),
    Status.INVALID_INPUT: "had invalid input, such as training rows of one class only",
    Status.STALLED: "stalled at the limit of its precision: use jax.enable_x64, or add l2",
    Status.NOT_IDENTIFIED: "could not tell the features from their errors",
}
