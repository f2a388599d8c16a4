"""The `ulr-jax` command. JAX and pandas load only once the arguments are known to be good."""

from ulr_jax.cli.run import main

__all__ = ["main"]
