"""Fits to rows that are read a block at a time."""
