"""The caller's input, before any arithmetic. Nothing here imports JAX or a table library."""
