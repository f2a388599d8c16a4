"""Standard errors, tests, effects and the bootstrap."""

from ulr_jax.inference.bootstrapping import Bootstrap, bootstrap
from ulr_jax.inference.comparison import likelihood_ratio
from ulr_jax.inference.effects import marginal_effects, risk_curve
from ulr_jax.inference.prediction import predict_interval
from ulr_jax.inference.summarise import summary
from ulr_jax.inference.table import Summary
from ulr_jax.inference.terms import Flag
from ulr_jax.inference.varied_errors import vary_errors

__all__ = [
    "Bootstrap",
    "Flag",
    "Summary",
    "bootstrap",
    "likelihood_ratio",
    "marginal_effects",
    "predict_interval",
    "risk_curve",
    "summary",
    "vary_errors",
]
