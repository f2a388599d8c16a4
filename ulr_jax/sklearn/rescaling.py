"""Catches readings that were rescaled without their error bars."""

import traceback
import warnings
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

_SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
_ADVICE = "Leave the scaler out and pass standardize=True, which scales both."


def check_not_rescaled(values: np.ndarray, sd: Any) -> None:
    """Refuses a pipeline's scaled readings. Scaled by hand, the errors may be too: that warns."""
    noisy = np.broadcast_to(np.asarray(sd, float), values.shape).any(axis=0)
    if not any(_looks_scaled(values[:, column]) for column in np.flatnonzero(noisy)):
        return
    if _called_after_a_scaler():
        raise ValueError(f"the pipeline rescaled readings, but not their error bars. {_ADVICE}")
    warnings.warn(
        f"X looks like a scaler's output; the fit is wrong unless its errors match. {_ADVICE}",
        stacklevel=5,
    )


def _looks_scaled(column: np.ndarray) -> bool:
    """Whether its sd, its largest size, or its quartiles' span about a zero median is exactly 1."""
    column = column[np.isfinite(column)].astype(float)
    if len(np.unique(column[:1000])) < 5:
        return False
    marks = [column.std(), abs(column).max()]
    # Quartiles are slow to find, so only a column that is split evenly by zero has them taken.
    if 2 * max((column < 0).sum(), (column > 0).sum()) <= len(column):
        marks.append(np.ptp(np.percentile(column, [25, 75])))
    return bool(np.isclose(marks, 1, rtol=0, atol=1e-6).any())


def _called_after_a_scaler() -> bool:
    """scikit-learn tells a step nothing of those before it, so this looks at the callers."""
    for frame, _ in traceback.walk_stack(None):
        in_pipeline = frame.f_globals.get("__name__") == Pipeline.__module__
        caller = frame.f_locals.get("self") if in_pipeline else None
        steps = caller.get_params().values() if isinstance(caller, Pipeline) else ()
        if any(isinstance(step, _SCALERS) for step in steps):
            return True
    return False
