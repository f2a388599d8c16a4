"""Brings a model saved in an earlier format to the current one."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass
class Record:
    """A saved instance of a class: the class's name, and its fields with their arrays read."""

    name: str
    fields: dict[str, Any]


def migrate(model: Record, version: int) -> Record:
    """Applies, in order, each change of the format since `version`."""
    for since, change in _CHANGES.items():
        if version < since:
            model = change(model)
    return model


def _to_version_2(model: Record) -> Record:
    """Gathers the options in a `Spec`, drops the solver's tactics, and recasts the population."""
    fields = dict(model.fields)
    structure = fields.pop("structure").fields
    numbers = ("l1", "l2", "penalty_factor", "class_weight", "label_accuracy")
    spec = {name: fields.pop(name) for name in numbers}
    spec |= {
        name: structure[name] for name in ("outcome", "method", "balanced", "intercept", "firth")
    }
    spec["standardize"] = np.full(np.shape(spec["l1"]), structure["standardize"], bool)
    anchor = {name: fields[name] for name in ("coef", "intercept")}
    anchor["centred_intercept"] = fields.pop("centred_intercept")
    scaling = fields.pop("frame")
    fields |= {
        "spec": Record("Spec", spec),
        "anchor": Record("Anchor", anchor),
        "scaling": Record("Scaling", scaling.fields),
        "solver": structure["solver"],
    }
    if fields.get("population") is not None:
        fields["population"] = _one_normal(**fields["population"].fields)
    return Record("Model", fields)


def _one_normal(
    mean: np.ndarray,
    covariance: np.ndarray,
    transform: Record,
    error_variance: np.ndarray,
    identified: np.ndarray,
    converged: np.ndarray,
    transformed: tuple[int, ...],
    replicated: tuple[int, ...],
) -> Record:
    """Version 1 held one normal over all the columns: a basis in which none is modelled."""
    batch, width = mean.shape[:-1], mean.shape[-1]

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(batch + shape, mean.dtype)

    def placed(values: np.ndarray, columns: tuple[int, ...], otherwise: float) -> np.ndarray:
        whole = zeros(width) + otherwise
        whole[..., list(columns)] = values
        return whole

    def record(name: str, **fields: Any) -> Record:
        return Record(name, fields)

    neutral = {"centre": 0, "unit": 1, "bend": 0}
    scale = {name: placed(transform.fields[name], transformed, neutral[name]) for name in neutral}
    basis = record(
        "Basis",
        modelled=zeros(width) > 0,
        scale=record("ShiftedLognormal", **scale, bent=placed(np.ones(()), transformed, 0) > 0),
        error_variance=placed(error_variance, replicated, 0),
        centre=zeros(width),
        unit=zeros(width) + 1,
        bar_centre=zeros(width),
        bar_unit=zeros(width) + 1,
        mean=mean,
        covariance=covariance,
    )
    design = 2 * width + 1
    mixture = record(
        "Mixture",
        slopes=zeros(1, width, design),
        covariances=zeros(1, width, width),
        gates=zeros(1, design),
        outcome=record("Outcome", by_truth=zeros(0, width), by_design=zeros(0, design)),
        by_label=zeros(0, design),
    )
    no = np.zeros(batch, bool)
    return record(
        "Population",
        basis=basis,
        mixture=mixture,
        form=record(
            "Form", components=np.ones(batch, np.int32), joint=no, informative=zeros(width) > 0
        ),
        label_mean=zeros(0),
        identified=identified,
        determined=np.ones(batch, bool),
        converged=converged,
        noisy=transformed,
        replicated=replicated,
    )


def _to_version_3(model: Record) -> Record:
    """A model without terms has None for them."""
    model.fields["spec"].fields["terms"] = None
    return model


_CHANGES = {2: _to_version_2, 3: _to_version_3}
