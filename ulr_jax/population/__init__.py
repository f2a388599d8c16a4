"""The distribution of the true features: its fit, each row's posterior, and its standard errors."""

from ulr_jax.population.estimate import MAX_COMPONENTS, fit_population
from ulr_jax.population.population import Population
from ulr_jax.population.posterior import error_bars, true_features

__all__ = ["MAX_COMPONENTS", "Population", "error_bars", "fit_population", "true_features"]
