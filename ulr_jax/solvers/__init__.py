"""Optimisers, blind to how features are stored and to their uncertainty."""
