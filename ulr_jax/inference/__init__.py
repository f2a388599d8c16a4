"""Standard errors, summaries and the bootstrap."""

from ulr_jax.inference.bootstrapping import Bootstrap, bootstrap
from ulr_jax.inference.prediction import predict_interval
from ulr_jax.inference.summarise import summary
from ulr_jax.inference.table import Summary
from ulr_jax.inference.terms import Flag

__all__ = ["Bootstrap", "Flag", "Summary", "bootstrap", "predict_interval", "summary"]
