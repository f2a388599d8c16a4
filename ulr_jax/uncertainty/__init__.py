"""The kinds of uncertain feature, sampling, the KDE, point estimates and the population model."""

__all__: list[str] = []
