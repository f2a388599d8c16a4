"""What a fit asks of a model's terms, whether a formula or a function states them."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ulr_jax.matrices.scaling import Scaling
from ulr_jax.tracing import AnyArray, namespace, static, working_dtype

Step = Callable[[AnyArray], AnyArray]
"""What stands for the indicator that its argument is positive."""


class Group(NamedTuple):
    """Columns that are tested and changed together; for a category, with its reference if known."""

    name: str
    columns: tuple[int, ...]
    reference: str | None = None


class Intervention(NamedTuple):
    """Sets the true features that are `held` to `values`, and adds `values` to the others: (d,)."""

    held: AnyArray
    values: AnyArray


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Terms:
    """A map from d true features to p terms. Each kind of it is a pytree.

    Attributes:
        features: The d names.
        names: The p names.
        points: How many to integrate over; None for the default.
        scaling: Of uncertain features. The model's own scaling is that of the terms.
        normal, drawn: The features whose posterior is normal, and those that have draws.
        intervention: Applied to the features first, for effects.
    """

    sharp: ClassVar[bool] = True
    """Whether `evaluate` ignores its `step`."""

    features: tuple[str, ...] = static()
    names: tuple[str, ...] = static()
    points: int | None = static(None)
    scaling: Scaling | None = None
    normal: tuple[int, ...] = static(())
    drawn: tuple[int, ...] = static(())
    intervention: Intervention | None = None

    def _evaluate(self, x: Sequence[AnyArray], step: Step | None) -> list[AnyArray]:
        raise NotImplementedError

    def evaluate(self, x: Sequence[AnyArray], step: Step | None = None) -> list[AnyArray]:
        """An array for each term, from one of the same shape for each feature."""
        if self.intervention is not None:
            held, values = self.intervention
            xp = namespace(x, self.intervention)
            x = [xp.where(held[at], 0, own) + values[at] for at, own in enumerate(x)]
        return self._evaluate(x, step)

    def design(self, values: AnyArray) -> AnyArray:
        """(m, p) terms of (m, d) exact features. NumPy input gets float64's digits."""
        with np.errstate(all="ignore"):
            columns = self.evaluate(self.columns_of(values))
        return namespace(columns).stack(columns, axis=-1)

    def columns_of(self, values: AnyArray) -> list[AnyArray]:
        xp = namespace(self, values)
        values = xp.asarray(values, float if xp is np else working_dtype())
        return [values[:, at] for at in range(values.shape[1])]

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(Group(name, (at,)) for at, name in enumerate(self.names))

    @property
    def uses(self) -> np.ndarray:
        """(p, d): which features each term may depend on."""
        return np.ones((len(self.names), len(self.features)), bool)

    @property
    def copies(self) -> dict[int, int]:
        """The terms that are a feature as it stands, and which one."""
        return {}

    @property
    def partial(self) -> bool:
        """Whether a term may be undefined for some finite features."""
        return True

    def curved(self, features: Sequence[int]) -> tuple[int, ...]:
        """Some of `features`, given which the terms are linear in the rest of them."""
        return tuple(features)

    def stepped(self) -> Collection[int]:
        """The features in which a term may jump."""
        return ()

    def with_trends(self) -> "Terms | None":
        """If a term jumps with an uncertain feature, these terms and then smooth ones in it."""
        return None

    def logged(self) -> Collection[int]:
        """The features whose logarithm is taken."""
        return ()

    def positive(self) -> Collection[int]:
        """The features that the terms show cannot be negative."""
        return ()

    def levels(self) -> dict[int, dict[str, float]]:
        """For each feature that codes a category, its levels' values, the reference first."""
        return {}

    @property
    def unlearned(self) -> Collection[int]:
        """The features from whose training rows `learn` has yet to take knots or centres."""
        return ()

    def learn(self, x: Sequence[AnyArray], weights: AnyArray) -> Self:
        """With knots and centres for features and weights of shape (points, m)."""
        return self
