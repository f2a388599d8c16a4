"""What summaries and bootstraps share: the level, and their tables' rows and terms."""

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ulr_jax.data.formulas import indicator_groups
from ulr_jax.fitting import INTERCEPT, Model, feature_labels, shaped
from ulr_jax.terms import Group
from ulr_jax.tracing import AnyArray, is_concrete, working_dtype


class Flag(enum.IntEnum):
    """Why a coefficient has no standard error."""

    NONE = 0
    CONSTANT = 1
    """Its column does not vary."""
    LEFT_OUT = 2
    """Held at zero by `penalty_factor`, by `intercept=False`, or as the reference class."""
    ZERO = 3
    """Set to zero by the L1 penalty."""
    NOT_IDENTIFIED = 4
    """Its column is a combination of others, so the data fix only their joint effect."""
    SEPARATED = 5
    """Its column separates the classes."""
    NO_SIGNAL = 6
    """Its column's errors leave nothing to learn from."""


def terms_of(
    names: Sequence[str], categories: Mapping[str, Sequence[Any]] | None
) -> tuple[Group, ...]:
    """Each category, and each other column by itself, in the columns' order.

    A category's columns are called `name=level`. By default, all such names are taken for that.
    """
    found: dict[str, Group] = {}
    place = {name: at for at, name in enumerate(names)}
    if categories is None:
        found = {name: Group(name, own) for name, own in indicator_groups(names).items()}
    elif not isinstance(categories, Mapping):
        raise ValueError(f"categories must be a dict of each one's levels, got {categories!r}")
    for name, levels in (categories or {}).items():
        own = {str(level): place.get(f"{name}={level}") for level in levels}
        absent = [level for level, at in own.items() if at is None]
        if len(absent) != 1 or len(own) < 2:
            raise ValueError(
                f"each level of {name!r} but its reference needs a column called '{name}=LEVEL',"
                f" and those without one are {absent}"
            )
        found[name] = Group(name, tuple(at for at in own.values() if at is not None), absent[0])
    grouped = {at for term in found.values() for at in term.columns}
    alone = [Group(name, (at,)) for at, name in enumerate(names) if at not in grouped]
    return tuple(sorted([*found.values(), *alone], key=lambda term: min(term.columns)))


def groups_of(model: Model, categories: Mapping[str, Sequence[Any]] | None) -> tuple[Group, ...]:
    """The model's coefficients, by the term of its formula or the category that they belong to."""
    by_feature = terms_of(feature_labels(model), categories)
    if model.terms is None:
        return by_feature
    stated = {group.name: group for group in by_feature if group.reference is not None}

    def with_reference(group: Group) -> Group:
        coded = stated.get(group.name)
        reduced = coded is not None and len(coded.columns) == len(group.columns)
        return group._replace(reference=coded.reference) if coded and reduced else group

    return tuple(map(with_reference, model.terms.groups))


def steps_for(per: Any, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The step of each term and of each feature. A product's is the product of its factors'."""
    features, names = feature_labels(model), model.term_names
    if model.terms is None:
        return (steps_of(per, names),) * 2
    every = list(dict.fromkeys([*names, *features]))
    if not hasattr(per, "keys"):
        per = dict(zip(names, steps_of(per, names), strict=True))
    steps = dict(zip(every, steps_of(per, every), strict=True))
    products = {name: math.prod(steps.get(part, 1) for part in name.split(":")) for name in names}
    of_terms = [(steps if name in per or name in features else products)[name] for name in names]
    return np.array(of_terms), np.array([steps[name] for name in features])


def steps_of(per: Any, names: Sequence[str]) -> np.ndarray:
    """(d,) steps, from a vector, or from a dict or series by name in which 1 is the default."""
    if per is None:
        return np.ones(len(names))
    if hasattr(per, "keys") and all(isinstance(key, str) for key in per.keys()):  # noqa: SIM118
        if unknown := sorted(set(per.keys()) - set(names)):
            raise ValueError(f"per names features that the model lacks: {unknown}")
        per = [per.get(name, 1) for name in names]
    steps = np.asarray(per, float)
    if steps.shape != (len(names),) or not np.all((steps >= 0) & (steps < np.inf)):
        raise ValueError(f"per must hold {len(names)} finite steps, none negative, got {steps}")
    return steps


def check_level(level: Any) -> AnyArray:
    if level is None:
        raise ValueError("level must be a number between 0 and 1, such as 0.95, got None")
    level = shaped("level", level, [()])
    if is_concrete(level) and not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level}")
    return level.astype(working_dtype())


def table_axes(model: Model) -> dict[str, Any]:
    """The axes of a table with one row for each coefficient and intercept."""
    features = {"feature": [*model.term_names, INTERCEPT]}
    if model.spec.outcome == "binary":
        return features
    return {class_axis(model): range(model.coef.shape[-2])} | features


def class_axis(model: Model) -> str:
    return "target" if model.spec.outcome == "multilabel" else "class"


def with_intercept(per_feature: AnyArray, intercept: AnyArray) -> AnyArray:
    xp = np if is_concrete(per_feature, intercept) else jnp
    return xp.concatenate([xp.asarray(per_feature), xp.asarray(intercept)[..., None]], axis=-1)
