"""The distribution of the true features: its fit, each row's posterior, and its equations."""

from ulr_jax.population.equations import Change, program_for, repeats_of, respond
from ulr_jax.population.estimate import MAX_COMPONENTS, fit_population
from ulr_jax.population.flexible import Program
from ulr_jax.population.population import Choices, Population
from ulr_jax.population.posterior import error_bars, layout_for, true_features, with_instruments
from ulr_jax.population.small_normal import Lever, SmallNormal, is_small_normal, nudged
from ulr_jax.population.study import Layout

__all__ = [
    "MAX_COMPONENTS",
    "Change",
    "Choices",
    "Layout",
    "Lever",
    "Population",
    "Program",
    "SmallNormal",
    "error_bars",
    "fit_population",
    "is_small_normal",
    "layout_for",
    "nudged",
    "program_for",
    "repeats_of",
    "respond",
    "true_features",
    "with_instruments",
]
