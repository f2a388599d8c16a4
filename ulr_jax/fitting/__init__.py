"""Fitting and prediction: options become a loss, a penalty and a solver."""
