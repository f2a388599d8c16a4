"""Draws of the true features from an earlier model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain, read_names, read_table
from ulr_jax.measurement.description import Description, Fault, floats
from ulr_jax.tracing import AnyArray


class Draws(Uncertain):
    """Draws of the true features from an earlier model's posterior, such as imputations.

    The likelihood is averaged over them. Unlike `Replicates`, they are not noisy readings, so
    nothing shrinks them. A row's draws with one index belong together.

    Args:
        draws: (m, d, S), all finite.
        names: The columns' names.
    """

    _leaves = ("draws",)
    draws: AnyArray

    def __init__(self, draws: Any, names: Sequence[str] | None = None) -> None:
        draws = read_table(draws, "draws", ("rows", "features", "draws"))
        self._set(draws=draws, names=read_names(names, None, draws.shape[-2]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.draws.shape[:-1]

    @property
    def classical(self) -> bool:
        return False

    @property
    def samples(self) -> AnyArray:
        return self.draws

    def plain_values(self) -> AnyArray:
        return floats(self.draws).mean(axis=-1)

    def describe(self, scaling: Scaling) -> Description:
        deviations = floats(self.draws) - self.centres()[..., None]
        return Description(deviations=(deviations * scaling.scale[None, :, None]).T)

    def faults(self) -> Iterator[Fault]:
        yield Fault("draws", self.draws, ~(abs(floats(self.draws)) < np.inf), "finite")
