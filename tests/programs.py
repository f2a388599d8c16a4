"""Reads a program's kernels and LAPACK calls."""

import re

import jax

# Code is generated after the fusions are chosen, so these only save time.
_QUICK = {"xla_backend_optimization_level": 0}
_OPERATION = re.compile(r"%\S+ = (?:\w+\[[\d,]*\](?:{[\d,]*})?|\(.*?\)) ([\w-]+)\(")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy", "while", "call"}


def lower(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",))


def compiled_text(lowered):
    return lowered.compile(_QUICK).as_text()


def batched_lapack_calls(lowered):
    """The LAPACK calls with batch axes. Two of them at once can hang."""
    pattern = r"custom_call @((?:lapack|blas)_\w+)\(.* : \(tensor<((?:\d+x)*)"
    return [call for call in re.findall(pattern, lowered.as_text()) if call[1].count("x") > 2]


def kernel_count(text):
    """How many kernels a compiled program has. Each takes some milliseconds to compile."""
    inlined = set(re.findall(r"(?:calls|to_apply)=%([\w.-]+)", text))
    inlined -= set(re.findall(r" call\(.*to_apply=%([\w.-]+)", text))
    return sum(
        operation not in _FREE
        for name, body in _computations(text).items()
        if name not in inlined
        for operation in body
    )


def _computations(text):
    """The operations of each computation, by its name."""
    found = re.findall(r"^(?:ENTRY )?%(\S+) \(.*{\n((?:  .*\n)*)", text, re.MULTILINE)
    return {name: _OPERATION.findall(lines) for name, lines in found}
