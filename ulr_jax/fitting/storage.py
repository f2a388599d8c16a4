"""Models as files: a zip of one JSON manifest and NumPy arrays. Nothing in it is executed."""

import dataclasses
import importlib
import json
import os
import zipfile
from typing import Any

import jax
import numpy as np

from ulr_jax import __version__
from ulr_jax.atomic import AnyPath, replacing
from ulr_jax.fitting.correction import CORRECTIONS
from ulr_jax.fitting.migrations import Record, migrate
from ulr_jax.fitting.model import Anchor, Model
from ulr_jax.fitting.spec import Spec
from ulr_jax.likelihood.outcomes import LIKELIHOODS
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.status import Status
from ulr_jax.terms import Formula
from ulr_jax.tracing import is_concrete

FORMAT = "ulr-jax model"
FORMAT_VERSION = 3
_MANIFEST = "model.json"

# The only classes that a file can name, and where each lives. Files hold the bare names, so a
# class can move. A field added to one needs a default, which older files then get.
_CLASSES = {
    "Model": "ulr_jax.fitting.model",
    "Anchor": "ulr_jax.fitting.model",
    "Spec": "ulr_jax.fitting.spec",
    "Formula": "ulr_jax.terms.formula",
    "Group": "ulr_jax.terms.base",
    "Scaling": "ulr_jax.matrices.scaling",
    **dict.fromkeys(
        ("Population", "Basis", "Mixture", "Outcome", "Form"),
        "ulr_jax.population.population",
    ),
    "Scale": "ulr_jax.population.scale",
    "VisitEffects": "ulr_jax.population.instruments.visits",
    "ReadingVariance": "ulr_jax.population.instruments.stated_bars",
    "BarEstimate": "ulr_jax.population.instruments.stated_bars",
    "Axes": "ulr_jax.population.instruments.axes",
    "Calibration": "ulr_jax.population.instruments.validation",
    "Regression": "ulr_jax.population.instruments.regression",
    "Prevalence": "ulr_jax.population.instruments.prevalence",
    "ShiftedLognormal": "ulr_jax.population.shifted_lognormal",
}


def save(path: AnyPath, model: Model, *, metadata: dict[str, Any] | None = None) -> None:
    """Writes all that prediction needs. An old file is replaced only by a complete new one.

    Args:
        path: Where to write; `.ulr` is the customary suffix.
        model: One model, or a batch such as a path.
        metadata: Anything that JSON can hold, for `load_with_metadata` to return.
    """
    if not isinstance(model, Model):
        raise ValueError(f"save takes a path and then a Model, got {type(model).__name__}")
    if not is_concrete(model):
        raise ValueError("a model cannot be saved inside jit, vmap or grad: return it first")
    if model.terms is not None and not isinstance(model.terms, Formula):
        raise ValueError(
            "this model's terms are a Python function, and a model file holds no code, so that"
            " opening one can run none: state the terms as a formula, or keep the function and"
            " model.coef yourself"
        )
    arrays: list[np.ndarray] = []
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "model": _encode(model, arrays),
        "metadata": metadata or {},
    }
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # A ZipInfo carries a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: AnyPath) -> Model:
    """Reads a model that `save` wrote. Its arrays are NumPy's, in the precision they had.

    Raises:
        ValueError: If the file is truncated, damaged, of another kind, or of a newer format.
    """
    return load_with_metadata(path)[0]


def load_with_metadata(path: AnyPath) -> tuple[Model, dict[str, Any]]:
    """As `load`, with the metadata that was saved beside the model."""
    name = os.fspath(path)
    with open(path, "rb") as stream:
        is_zip = stream.read(2) == b"PK"
        try:
            if not is_zip:
                raise _Refusal("not a ulr_jax model file")
            with zipfile.ZipFile(stream) as archive:
                manifest = _read_manifest(archive)
                saved = _decode(manifest["model"], archive)
            model = _build(migrate(saved, manifest["version"]))
            if not isinstance(model, Model):
                raise _Refusal("the file holds no model")
            _check(model)
            return model, dict(manifest["metadata"])
        except _Refusal as refusal:
            raise ValueError(f"{name}: {refusal}") from None
        except Exception as error:  # Damage can surface in zipfile, json or NumPy, as any type.
            raise ValueError(f"{name}: the model file is truncated or damaged ({error})") from error


class _Refusal(Exception):
    """The file is sound, but not one that this release reads."""


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if _MANIFEST not in archive.namelist():
        raise _Refusal("not a ulr_jax model file")
    # Uncompressed members cannot unpack to more than the file's own size.
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise _Refusal("not a ulr_jax model file, or one that was zipped anew with compression")
    manifest = json.loads(archive.read(_MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _Refusal("not a ulr_jax model file")
    if manifest["version"] > FORMAT_VERSION:
        raise _Refusal(
            f"the model has format version {manifest['version']}, and this release reads up to"
            f" {FORMAT_VERSION}: upgrade ulr-jax"
        )
    return manifest


def _field_names(cls: type) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON for a value. Every JSON object is a tag; arrays are appended, and named by position."""
    cls = type(value)
    if isinstance(value, Status):
        return {"status": value.name}
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not isinstance(value, str):
        arrays.append(np.asarray(value))
        return {"array": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if cls is tuple:
        return [_encode(item, arrays) for item in value]
    if cls is dict and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    names = _field_names(cls)
    if names is None or _CLASSES.get(cls.__name__) != cls.__module__:
        raise ValueError(f"the model holds a {cls.__name__}, which the file format does not cover")
    fields = {name: _encode(getattr(value, name), arrays) for name in names}
    return {"class": cls.__name__, "fields": fields}


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    """The inverse of `_encode`, with a `Record` for each instance of a class."""
    if isinstance(node, list):
        return tuple(_decode(item, archive) for item in node)
    if not isinstance(node, dict):
        return node
    if "status" in node:
        return Status[node["status"]]
    if "array" in node:
        with archive.open(f"{node['array']}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            member.read()  # The checksum is compared at the member's end.
            return array
    if "dict" in node:
        return {key: _decode(item, archive) for key, item in node["dict"].items()}
    fields = {field: _decode(item, archive) for field, item in node["fields"].items()}
    return Record(node["class"], fields)


def _build(value: Any) -> Any:
    """`value` with an instance in place of each `Record`."""
    if isinstance(value, tuple):
        return tuple(map(_build, value))
    if isinstance(value, dict):
        return {key: _build(item) for key, item in value.items()}
    if not isinstance(value, Record):
        return value
    name = value.name
    if name not in _CLASSES:
        raise _Refusal(f"the model holds a {name!r}, unknown to this release: upgrade ulr-jax")
    cls = getattr(importlib.import_module(_CLASSES[name]), name)
    if unknown := sorted(set(value.fields) - set(_field_names(cls) or ())):
        raise _Refusal(f"{name} has fields {unknown}, unknown to this release: upgrade ulr-jax")
    return cls(**_build(value.fields))


def _check(model: Model) -> None:
    """Raises `ValueError` unless the model's fields are present, and agree in their shapes."""

    def require(holds: bool, name: str) -> None:
        if not holds:
            raise ValueError(f"its {name} is missing, or does not go with its other fields")

    kinds = {"spec": Spec, "anchor": Anchor, "scaling": Scaling, "has_offset": bool, "solver": str}
    for name, kind in (kinds | {"classes": np.ndarray, "status": np.ndarray | Status}).items():
        require(isinstance(getattr(model, name), kind), name)
    spec = model.spec
    require(spec.outcome in LIKELIHOODS, "outcome")
    require(
        all(isinstance(flag, bool) for flag in (spec.balanced, spec.intercept, spec.firth)), "spec"
    )
    require((model.population is not None) == (spec.method in CORRECTIONS), "population")
    batch, width = model.classes.shape[:-1], np.shape(model.scaling.scale)[-1:]
    terms, features = spec.terms, width
    if terms is not None:
        require(isinstance(terms, Formula) and not terms.unlearned, "terms")
        own = jax.tree.map(lambda leaf: leaf[(0,) * len(batch)], terms)
        features = (len(terms.features),)
        require(
            own.design(np.ones((1, *features))).shape[1:] == (len(terms.names),) == width, "terms"
        )
    require(model.feature_names is None or (len(model.feature_names),) == features, "feature_names")
    levels = np.shape(model.anchor.centred_intercept)
    stacked = spec.likelihood.joint or spec.likelihood.separate
    require(levels[: len(batch)] == batch and len(levels) == len(batch) + stacked, "intercept")
    require(
        model.classes.shape[-1:] == (levels[-1:] if spec.likelihood.exclusive else (2,)), "classes"
    )
    shapes = {
        "scaling": (model.scaling, batch + width),
        "coef": ((model.coef, model.anchor.coef), levels + width),
        "intercept": ((model.intercept, *model.anchor[1:]), levels),
        "spec": ((spec.l1, spec.l2, spec.standardize), batch),
    }
    for name, (arrays, shape) in shapes.items():
        require(all(array is not None and np.shape(array) == shape for array in arrays), name)
    require(model.steps is not None, "steps")
