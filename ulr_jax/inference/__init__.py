"""Standard errors, summaries and the bootstrap."""

__all__: list[str] = []
