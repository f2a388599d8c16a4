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
    """Gathers the statistical options in a `Spec`, and drops the solver's tactics."""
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
    return Record("Model", fields)


_CHANGES = {2: _to_version_2}
