"""What a fit asks of a model's terms."""

import dataclasses
from typing import Protocol, TypeVar

Features = TypeVar("Features")


class Terms(Protocol):
    """A map from d true features to p terms. It is hashable, and saved with the model."""

    def design(self, features: Features) -> Features:
        """The terms of exact features, or their distribution given each row's posterior."""
        ...

    def names(self, features: tuple[str, ...]) -> tuple[str, ...]:
        """A name for each term, from those of the features."""
        ...


@dataclasses.dataclass(frozen=True)
class Identity:
    """Each feature is one term."""

    def design(self, features: Features) -> Features:
        return features

    def names(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return features
