"""What a corrected fit learns about the true features, and keeps for prediction."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ulr_jax.population.instruments.instrument import Instrument
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import to_host
from ulr_jax.population.scale import Scale
from ulr_jax.population.shifted_lognormal import ShiftedLognormal
from ulr_jax.tracing import AnyArray, is_concrete, namespace, pytree, static

_MANY_ROWS = 2**14


class Basis(NamedTuple):
    """The coordinates in which the population is a mixture. Fields are (d,) but for `covariance`.

    A modelled column goes to its even scale, and is then standardised. The design is the other
    columns, whitened; then each column's standardised log sd, where that is informative; then 1.

    Attributes:
        modelled: Which columns had errors, limits or missing cells.
        scale: To the even scale.
        error_variance: Of one reading on that scale, for columns of replicates.
        centre, unit: Of the modelled columns on that scale.
        bar_centre, bar_unit: Of their log sds.
        mean, covariance: Of the other columns.
    """

    modelled: AnyArray
    scale: Scale | ShiftedLognormal
    error_variance: AnyArray
    centre: AnyArray
    unit: AnyArray
    bar_centre: AnyArray
    bar_unit: AnyArray
    mean: AnyArray
    covariance: AnyArray


class Outcome(NamedTuple):
    """A working logistic model of T labels, through which they inform the population's fit."""

    by_truth: AnyArray
    by_design: AnyArray


class Mixture(NamedTuple):
    """C normal regressions of k columns on a design of p, whose shares follow a softmax in it.

    Attributes:
        slopes: (C, k, p).
        covariances: (C, k, k).
        gates: (C, p).
        outcome: In use where the `Form` is joint.
        by_label: (T, p): the part of an error bar that is due to the label. It is zero but in
            some saved models, which were fitted without a `tilt`.
    """

    slopes: AnyArray
    covariances: AnyArray
    gates: AnyArray
    outcome: Outcome
    by_label: AnyArray

    def with_components(self, fields: Iterable[AnyArray]) -> "Mixture":
        """With these slopes, covariances and gates."""
        slopes, covariances, gates = fields
        return self._replace(slopes=slopes, covariances=covariances, gates=gates)

    def moved(self, columns: AnyArray, design: AnyArray) -> "Mixture":
        """With its columns and design taken to new places by (k′, k) and (p′, p) zeros and ones."""
        outcome = self.outcome
        return Mixture(
            dot(dot(columns[None], self.slopes), design.T),
            dot(dot(columns[None], self.covariances), columns.T),
            dot(self.gates, design.T),
            Outcome(dot(outcome.by_truth, columns.T), dot(outcome.by_design, design.T)),
            dot(self.by_label, design.T),
        )

    @classmethod
    def of_normal(cls, slopes: AnyArray, covariance: AnyArray, room: int, labels: int) -> "Mixture":
        """One normal, with room for more components."""
        xp, (count, width) = namespace(slopes, covariance), slopes.shape

        def zeros(*shape: int) -> AnyArray:
            return xp.zeros(shape, slopes.dtype)

        return cls(
            xp.stack([slopes] * room),
            xp.stack([covariance] * room),
            zeros(room, width),
            Outcome(zeros(labels, count), zeros(labels, width)),
            zeros(labels, width),
        )


class Form(NamedTuple):
    """Which parts of a `Mixture` the data asked for.

    Attributes:
        components: How many are in use; they come first.
        joint: Whether the labels informed the fit.
        informative: For each column, whether its error bars are evidence of the truth.
    """

    components: AnyArray
    joint: AnyArray
    informative: AnyArray

    @property
    def flexible(self) -> AnyArray:
        """Whether this is more than one normal, fitted without the labels."""
        return (self.components > 1) | self.joint


class Choices(NamedTuple):
    """What a concrete population has chosen, as constants for a stage: see `Population.knowing`."""

    modelled: tuple[bool, ...]
    informative: tuple[bool, ...]
    bent: bool


@pytree
class Population:
    """The distribution of the true features, in a model's scaling.

    Its shapes follow from those of the data alone, so the populations of a batch of fits stack.

    Attributes:
        basis: The coordinates of `mixture`.
        mixture: Over all d columns; zero for those that are not modelled.
        form: What is in use of `mixture`.
        label_mean: (T,) in training.
        identified: (d,), False where the errors leave nothing to learn of a column.
        determined: Whether there were rows enough for so many noisy columns.
        converged: Whether the fit reached its optimum.
        noisy: The columns that may be modelled or bent.
        replicated: Those that have an `error_variance`.
        instruments: What else was learned of the errors.
        exclusive: Whether the labels are classes, of which a row has one.
    """

    basis: Basis
    mixture: Mixture
    form: Form
    label_mean: AnyArray
    identified: AnyArray
    determined: AnyArray
    converged: AnyArray
    noisy: tuple[int, ...] = static()
    replicated: tuple[int, ...] = static()
    instruments: tuple[Instrument, ...] = ()
    exclusive: bool = static(False)

    def with_room(self, components: int) -> "Population":
        """With only its first few components, which must include those in use."""
        first = (field[:components] for field in self.mixture[:3])
        return dataclasses.replace(self, mixture=self.mixture.with_components(first))

    def trimmed(self, rows: int = 0) -> "Population":
        """A concrete population, without its spare room if one component serves.

        For many `rows` it has none in any case: they would cost more than another compilation.
        """
        used, instruments = int(self.form.components), [each.trimmed() for each in self.instruments]
        whole = dataclasses.replace(self, instruments=tuple(instruments))
        return whole.with_room(used) if used == 1 or rows >= _MANY_ROWS else whole

    def choices(self) -> Choices | None:
        """None if they are traced."""
        modelled, informative = self.basis.modelled, self.form.informative
        if not is_concrete(modelled, informative):
            return None
        bent = not is_concrete(self.basis.scale) or bool(to_host(self.basis.scale).bent.any())
        return Choices(tuple(modelled.tolist()), tuple(informative.tolist()), bent)

    def knowing(self, choices: Choices | None) -> "Population":
        """With its own `choices` as NumPy arrays, so that a trace leaves out all the other ways."""
        if choices is None:
            return self
        modelled, scale = np.array(choices.modelled, bool), self.basis.scale
        if not choices.bent:
            scale = Scale.identity(np.zeros(len(modelled), self.basis.unit.dtype))
        return dataclasses.replace(
            self,
            basis=self.basis._replace(modelled=modelled, scale=scale),
            form=self.form._replace(informative=np.array(choices.informative, bool)),
        )

    def resized(self, columns: int) -> "Population":
        """One population or a batch, with columns of exact zeros added at the end, or cut off."""
        own = self.identified.shape[-1]
        if own == columns:
            return self
        xp, basis, mixture = namespace(self), self.basis, self.mixture
        kept, source = np.arange(columns) < own, np.minimum(np.arange(columns), own - 1)

        def along(array: AnyArray, axis: int = -1, fill: float = 0) -> AnyArray:
            mask = kept.reshape([columns if at == axis else 1 for at in range(-array.ndim, 0)])
            return xp.where(mask, xp.take(array, source, axis), np.asarray(fill, array.dtype))

        def design(array: AnyArray) -> AnyArray:
            return xp.concatenate(
                [along(array[..., :own]), along(array[..., own:-1]), array[..., -1:]], axis=-1
            )

        spare = np.diag(~kept).reshape(*[1] * (basis.mean.ndim - 1), columns, columns)
        return dataclasses.replace(
            self,
            basis=Basis(
                along(basis.modelled),
                type(basis.scale)(
                    *map(along, basis.scale, [-1] * len(basis.scale), basis.scale.NEUTRAL)
                ),
                along(basis.error_variance),
                along(basis.centre),
                along(basis.unit, fill=1),
                along(basis.bar_centre),
                along(basis.bar_unit, fill=1),
                along(basis.mean),
                xp.where(spare, 1, along(along(basis.covariance), -2)),
            ),
            mixture=Mixture(
                design(along(mixture.slopes, -2)),
                along(along(mixture.covariances), -2),
                design(mixture.gates),
                Outcome(along(mixture.outcome.by_truth), design(mixture.outcome.by_design)),
                design(mixture.by_label),
            ),
            form=self.form._replace(informative=along(self.form.informative)),
            identified=along(self.identified, fill=1),
        )


def placement(chosen: tuple[int, ...] | np.ndarray, among: int, dtype: np.dtype) -> np.ndarray:
    """(len(chosen), among), with a one at each chosen place."""
    return (np.asarray(chosen, int)[:, None] == np.arange(among)[None]).astype(dtype)
