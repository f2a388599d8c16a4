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

    Unlike `Replicates`, they are not noisy readings, so nothing shrinks them. Draws with one index
    belong together.

    Args:
        draws: (m, d, S), all finite.
        names: The columns' names.
        used_label: Required: whether the label was used to make them. If not, the likelihood is
            averaged over them. If so, as in multiple imputation, each completed data set is fitted
            and the fits are pooled by Rubin's rules. Such draws give the label away, so nothing
            can be predicted or cross-validated from them.
    """

    _leaves = ("draws",)
    _static = ("used_label", "names")
    draws: AnyArray
    used_label: bool

    def __init__(
        self, draws: Any, names: Sequence[str] | None = None, *, used_label: bool | None = None
    ) -> None:
        if not isinstance(used_label, bool | np.bool_):
            raise TypeError(
                "Draws needs used_label=True if the label was used to make them, as in multiple"
                f" imputation, or else used_label=False; got {used_label!r}"
            )
        draws = read_table(draws, "draws", ("rows", "features", "draws"))
        if used_label and draws.shape[-1] < 2:
            raise ValueError("Rubin's rules need two or more imputations, and 20 or more are usual")
        names = read_names(names, None, draws.shape[-2])
        self._set(draws=draws, used_label=bool(used_label), names=names)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.draws.shape[:-1]

    @property
    def classical(self) -> bool:
        return False

    @property
    def samples(self) -> AnyArray:
        if self.used_label:
            raise ValueError(
                "a point estimate of draws that used the label would exaggerate the effects: leave"
                " out method=, for Rubin's rules"
            )
        return self.draws

    def plain_values(self) -> AnyArray:
        return floats(self.draws).mean(axis=-1)

    def describe(self, scaling: Scaling) -> Description:
        deviations = floats(self.draws) - self.centres()[..., None]
        return Description(deviations=(deviations * scaling.scale[None, :, None]).T)

    def faults(self) -> Iterator[Fault]:
        yield Fault("draws", self.draws, ~(abs(floats(self.draws)) < np.inf), "finite")
