"""Finds, in a traced program, what jaxlib's CPU backend cannot be trusted with."""

import re

import jax


def batched_lapack_calls(function, *arguments):
    """The LAPACK calls with batch axes that `function` makes on CPU. Two at once can hang."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    calls = re.findall(r"custom_call @((?:lapack|blas)_\w+)\(.* : \(tensor<((?:\d+x)*)", text)
    return [(name, shape) for name, shape in calls if shape.count("x") > 2]
