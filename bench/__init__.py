"""Benchmarks against the fastest peers. Run `python -m bench --help`."""
