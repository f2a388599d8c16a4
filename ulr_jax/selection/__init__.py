"""Folds, scores, cross-validation, regularisation paths and the paper's sweep."""
