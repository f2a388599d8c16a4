"""Refuses error bars whose readings an earlier step of a pipeline has changed.

scikit-learn tells a step nothing of those before it, so they are found among the callers. What
they do to a column is read from their kind, never from the values.
"""

import traceback
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

_CHANGED = -1
_FITTING = ("fit", "_fit", "fit_transform", "fit_predict")
_PREDICTING = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score")


def earlier_steps(estimator: Any, fitting: bool) -> list[Any]:
    """The fitted steps that X has come through, in all the pipelines around `estimator`."""
    steps: list[Any] = []
    inner = estimator
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name not in (_FITTING if fitting else _PREDICTING):
            continue
        caller = frame.f_locals.get("self")
        if fitting and isinstance(caller, RFE | SequentialFeatureSelector):
            raise ValueError(
                f"{type(caller).__name__} drops columns, which parts readings from their error"
                " bars: select with SelectFromModel, or with l1_ratio=1"
            )
        if not isinstance(caller, Pipeline) or caller is inner:
            continue
        if fitting or caller.steps[-1][1] is inner:
            # The estimator can also serve a step in the middle, such as `SelectFromModel`.
            current = frame.f_locals.get("step_idx", -1)
            steps, inner = [step for _, step in caller.steps[:current]] + steps, caller
    return [step for step in steps if not _passes(step)]


def check_steps(steps: list[Any], argument: str) -> None:
    """Raises `ValueError` unless `steps` pass some column through, as errors in `argument` need."""
    if steps and ((sources := _sources(steps)) is None or (sources == _CHANGED).all()):
        raise _changed(steps, argument)


def check_untouched(
    steps: list[Any], argument: str, columns: np.ndarray, width: int, by_position: bool
) -> None:
    """Raises `ValueError` unless `steps` pass these of their `width` output columns through.

    Args:
        steps: What `earlier_steps` found.
        argument: The way that the errors were given.
        columns: The positions of the readings with errors, and of the errors if they are in X.
        width: How many columns the estimator got.
        by_position: Whether the errors stand in an order of their own, so no column may move.
    """
    if not steps or not len(columns):
        return
    sources = _sources(steps)
    if sources is None or len(sources) != width:
        raise _changed(steps, argument)
    moved = (sources != np.arange(width)) & (sources != _CHANGED)
    if by_position and moved.any() and (sources[columns] != columns).any():
        raise ValueError(
            f"the pipeline moves columns, so the order of {argument} is ambiguous: make it a data"
            " frame labelled with X's names, and keep those with set_output(transform='pandas')"
            " and verbose_feature_names_out=False"
        )
    if (sources[columns] == _CHANGED).any():
        raise _changed(steps, argument)


def _changed(steps: list[Any], argument: str) -> ValueError:
    kinds = ", ".join(type(step).__name__ for step in steps)
    return ValueError(
        f"the pipeline's {kinds} can change the readings, and then the error bars in {argument} no"
        " longer fit them. To scale, leave the scaler out and pass standardize=True; NaN needs no"
        " imputer. Otherwise put the step in a ColumnTransformer for the exact columns only, with"
        " 'passthrough' for the readings and their errors; or transform both before the pipeline"
    )


def _passes(step: Any) -> bool:
    """Whether a step hands on all its input as it is."""
    if isinstance(step, Pipeline):
        return all(_passes(inner) for _, inner in step.steps)
    if type(step) is FunctionTransformer:
        return step.func is None
    return step is None or (isinstance(step, str) and step == "passthrough")


def _sources(steps: list[Any]) -> np.ndarray | None:
    """The input column that each output column copies, or `_CHANGED`; None if all may change."""
    sources = None
    for step in steps:
        if isinstance(step, Pipeline):
            own = _sources([inner for _, inner in step.steps if not _passes(inner)])
        else:
            own = _column_sources(step) if type(step) is ColumnTransformer else None
        if own is None:
            return None
        sources = own if sources is None else np.append(sources, _CHANGED)[own]
    return sources


def _column_sources(step: ColumnTransformer) -> np.ndarray:
    names = getattr(step, "feature_names_in_", None)
    positions = pd.DataFrame([np.arange(step.n_features_in_)], columns=names)
    sources = np.full(max(part.stop for part in step.output_indices_.values()), _CHANGED)
    transformed = []
    for name, part, selection in step.transformers_:
        output = step.output_indices_[name]
        if output.start == output.stop:
            continue
        taken = np.ravel(_safe_indexing(positions, selection, axis=1))
        own = np.arange(len(taken)) if _passes(part) else _sources([part])
        if own is None or (step.transformer_weights or {}).get(name, 1) != 1:
            transformed += taken.tolist()
        else:
            sources[output] = np.append(taken, _CHANGED)[own]
    # A feature computed from a noisy column would count as exact, even beside the column itself.
    return np.where(np.isin(sources, transformed), _CHANGED, sources)
