"""The kinds of uncertain feature, sampling, the KDE, point estimates and the population model."""
