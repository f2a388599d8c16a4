"""The distribution of the true features: its fit, each row's posterior, and its standard errors."""

from ulr_jax.population.estimate import fit_population
from ulr_jax.population.population import Population
from ulr_jax.population.posterior import true_features

__all__ = ["Population", "fit_population", "true_features"]
