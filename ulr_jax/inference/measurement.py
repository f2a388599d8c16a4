"""What a corrected fit took the errors to be, and what it learned of the true features."""

from typing import NamedTuple

import jax
import numpy as np

from ulr_jax.fitting import Model, feature_labels, posterior, scale_features
from ulr_jax.inference.cells import ranges_of, readings_of
from ulr_jax.inference.display import Columns, Tabular, labelled, number_text, printable
from ulr_jax.inference.learned_errors import OF_SOME_KINDS, learned_errors
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.draws import Draws
from ulr_jax.measurement.joined import placed_parts
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Validation, find
from ulr_jax.population import layout_for, with_instruments
from ulr_jax.population.scale import HUGE_BAR, Scale
from ulr_jax.population.study import localise
from ulr_jax.tracing import AnyArray, pytree, static

_DRAWS = 400_000
_NOTABLE_CORRELATION, _MOST_LISTED = 0.1, 8


class Sample(NamedTuple):
    """The uncertain features that a model was fitted to, and their rows' weights."""

    X: Uncertain
    weights: AnyArray


@pytree
class Measurement(Tabular):
    """A summary's `measurement`. Arrays have shape (d,), and are in the caller's units.

    Attributes:
        error_sd: The root mean square of the errors of the cells that have a reading.
        reading_sd: For replicates, that of one reading, which is learned; for `Validated`, that
            of the instrument in its own units; otherwise NaN.
        reliability: The share of the readings' variance that is the true values'; or, for Berkson
            errors and draws, the share of the true variance that the given values hold.
        true_mean, true_sd: Of the true values in the training rows.
        power: About that of the Box–Cox scale on which the population was fitted; 1 for none.
        informative: Whether the sizes of the error bars were taken as evidence of the true values.
        offset, slope: Of a `Validated` reading on the truth, at the exact columns' means.
        sensitivity, specificity: Of a binary reading, as stated or learned.
        validated: How many rows have both a reading and the truth.
        df: The stated degrees of freedom of an sd. These six are NaN for other columns.
        logarithmic: Whether a `Validated` reading's `offset`, `slope`, `bias` and `reading_sd` are
            of the logarithms of the reading and the truth.
        regressed: Whether the validation rows rejected that line, so that the fit used their
            regression of the truth on the reading instead.
        bias: (d, d): row j has the slopes of a `Validated` reading j on the exact columns.
        shift: (d, visits): how much higher than the first each visit of replicates reads.
        error_correlation: (d, d), where it was learned; otherwise as in the identity.
        uncertain: Whether the feature has any error, range or missing cell. Only those are printed.
        components: How many normals the population is a mixture of.
        joint: Whether the labels informed the population's fit.
        names: The features'.
    """

    error_sd: AnyArray
    reading_sd: AnyArray
    reliability: AnyArray
    true_mean: AnyArray
    true_sd: AnyArray
    power: AnyArray
    informative: AnyArray
    offset: AnyArray
    slope: AnyArray
    sensitivity: AnyArray
    specificity: AnyArray
    validated: AnyArray
    df: AnyArray
    logarithmic: AnyArray
    regressed: AnyArray
    bias: AnyArray
    shift: AnyArray
    error_correlation: AnyArray
    uncertain: AnyArray
    components: AnyArray
    joint: AnyArray
    names: tuple[str, ...] = static()

    __repr__ = Tabular.__repr__

    def _columns(self) -> Columns:
        shown = ("error_sd", "reading_sd", "reliability", "true_mean", "true_sd", "power")
        columns = {name: getattr(self, name) for name in (*shown, "informative")}
        learned = {name: getattr(self, name) for name in OF_SOME_KINDS}
        columns |= {name: part for name, part in learned.items() if not np.isnan(part).all()}
        flags = {"logarithmic": self.logarithmic, "regressed": self.regressed}
        columns |= {name: flag for name, flag in flags.items() if np.any(flag)}
        return labelled("feature", self.names, columns)

    def _shown(self) -> Columns:
        idle = {
            "error_sd": np.isnan(self.error_sd[self.uncertain]).all(),
            "reading_sd": np.isnan(self.reading_sd).all(),
            "power": np.all(self.power == 1),
            "informative": not np.any(self.informative),
        }
        columns = self._columns().items()
        return {name: column[self.uncertain] for name, column in columns if not idle.get(name)}

    def _below(self) -> list[str]:
        names, lines = [printable(name) for name in self.names], []
        shifts = [
            f"{names[at]} by {number_text(self.shift[at, visit])} at visit {visit + 1}"
            for at, visit in np.argwhere(self.shift)
        ]
        pairs = np.argwhere(np.triu(abs(self.error_correlation) >= _NOTABLE_CORRELATION, 1))
        correlations = [
            f"{names[one]} with {names[two]} {self.error_correlation[one, two]:.2f}"
            for one, two in pairs
        ]
        for words, parts in (
            ("Shifted from the first visit", shifts),
            ("Errors correlate", correlations),
        ):
            more = ", ..." if len(parts) > _MOST_LISTED else "."
            lines += [f"{words}: {', '.join(parts[:_MOST_LISTED])}{more}"] * bool(parts)
        if not self.components:
            return lines
        form = "one normal" if self.components == 1 else f"a mixture of {self.components} normals"
        return [
            *lines,
            f"The population is {form}, fitted {'with' if self.joint else 'without'} the labels.",
        ]


def describe_measurement(model: Model, sample: Sample) -> Measurement:
    """For a concrete model with a population."""
    assert model.population is not None
    X, weights = jax.device_get(sample)
    basis, form = jax.device_get((model.population.basis, model.population.form))
    shares = np.asarray(weights, float) / np.sum(weights, dtype=float)
    counted = shares > 0
    X = _as_plain_draws(X)
    cells = posterior(model, X[counted])
    mean = shares[counted] @ cells.mean
    variance = shares[counted] @ ((cells.mean - mean) ** 2 + cells.sd**2)

    noise, scatter, single = error_variances(X, shares)
    learned = vars(learned_errors(model, X, np.asarray(weights, float)))
    noise, single = (
        np.where(np.isnan(own), stated, own)
        for own, stated in ((learned.pop("noise"), noise), (learned.pop("single"), single))
    )
    # A bar that dwarfs the column's spread stands for a missing cell.
    read = ~np.isnan(np.asarray(readings_of(X))) & ~ranges_of(X) & (noise <= HUGE_BAR**2 * variance)
    read &= counted[:, None]
    with np.errstate(all="ignore"):
        noise, scatter = (shares @ np.where(read, x, 0) / (shares @ read) for x in (noise, scatter))
        reliability = np.where(noise + scatter == 0, 1, (variance - scatter) / (variance + noise))
        # Of a binary reading, it is the squared correlation with the truth.
        span = learned["sensitivity"] + learned["specificity"] - 1
        rate, binary = 1 - learned["specificity"] + span * mean, ~np.isnan(span)
        reliability = np.where(binary, span**2 * variance / (rate * (1 - rate)), reliability)
    return Measurement(
        **learned,
        error_sd=np.where(binary, np.nan, np.sqrt(noise + scatter)),
        reading_sd=np.sqrt(single),
        reliability=reliability,
        true_mean=mean,
        true_sd=np.sqrt(variance),
        power=basis.scale.power if isinstance(basis.scale, Scale) else np.ones(len(mean)),
        informative=form.informative,
        uncertain=basis.modelled | (scatter > 0) | binary | (learned["validated"] > 0),
        components=np.where(basis.modelled.any(), form.components, 0),
        joint=form.joint,
        names=feature_labels(model),
    )


def _as_plain_draws(X: Uncertain) -> Uncertain:
    """Imputations that used the label still show the true values' mean and spread."""
    return jax.tree.map(
        lambda part: part._replace(used_label=False) if isinstance(part, Draws) else part,
        X,
        is_leaf=lambda part: isinstance(part, Draws),
    )


def error_variances(X: Uncertain, shares: np.ndarray) -> tuple[np.ndarray, ...]:
    """(m, d) of classical errors and of the truth around the values; (d,) of one replicate."""
    noise, scatter = np.zeros((2, *X.shape))
    single, counted = np.full(X.shape[1], np.nan), shares > 0
    for part, at in placed_parts(X):
        errors = part.describe(Scaling(np.zeros(len(at)), np.zeros(len(at)), np.ones(len(at))))
        if errors.sd is not None:
            noise[:, at] = np.square(errors.sd).T
        if errors.scatter is not None:
            squares, freedom = errors.scatter[..., counted] @ shares[counted]
            single[at] = squares / np.where(freedom > 0, freedom, np.nan)
            noise[:, at] *= single[at]
        if errors.spread is not None:
            scatter[:, at] = (
                errors.spread.T if errors.spread.ndim == 2 else errors.spread.diagonal()
            )
        if errors.deviations is not None:
            scatter[:, at] = np.square(errors.deviations).mean(axis=0).T
    return noise, scatter, single


def simulate_column(model: Model, sample: Sample, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Many true values from the fitted population, and readings of them, in the caller's units.

    Each is drawn for a training row that has this cell, with its exact features and error bar.
    """
    X, weights = jax.device_get(sample)
    population, scaling = jax.device_get((model.population, model.feature_scaling))
    if not population.basis.modelled[column]:
        raise ValueError(
            f"no population was fitted to {feature_labels(model)[column]!r}: only classical errors,"
            " ranges and missing cells need one"
        )
    readings = scale_features(X, None, model.method, scaling)[0]
    assert isinstance(readings, Readings)
    if (own := find(Validation, readings.substudies)) and column in own.columns:
        raise ValueError(
            f"{feature_labels(model)[column]!r} is Validated, so its readings are not in the"
            " truth's units: see table.measurement"
        )
    readings = with_instruments(readings, population)
    layout = layout_for(readings, population)
    local = jax.device_get(localise(readings, population.trimmed(), layout))
    at, mixture = layout.noisy.index(column), local.mixture
    bars = np.broadcast_to(local.evidence.sd[at], len(X))
    chances = np.where(bars < HUGE_BAR, np.asarray(weights, float), 0)

    random = np.random.default_rng(0)
    rows = random.choice(len(X), _DRAWS, p=chances / chances.sum())
    gates = (mixture.gates[: local.form.components] @ local.covariates)[:, rows]
    component = (gates + random.gumbel(size=gates.shape)).argmax(axis=0)
    means = (mixture.slopes[:, at] @ local.design)[component, rows]
    truth = means + np.sqrt(mixture.covariances[component, at, at]) * random.normal(size=_DRAWS)
    both = np.stack([truth, truth + bars[rows] * random.normal(size=_DRAWS)])
    own = jax.tree.map(lambda field: field[at : at + 1, :1], local.units)
    scaled = own.backward(both[:, None])[:, 0]
    truth, read = (
        scaled / scaling.scale[column] + scaling.centre[column] + scaling.centre_low[column]
    )
    return truth, read
