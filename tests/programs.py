"""Finds, in a program, what jaxlib's CPU backend cannot be trusted with."""

import math
import re
from typing import NamedTuple

import jax

# Code is generated after the fusions are chosen, so these only save time.
_QUICK = {"xla_backend_optimization_level": 0}
if jax.__version__.startswith("0.10"):
    _QUICK["xla_cpu_use_fusion_emitters"] = False
_INSTRUCTION = re.compile(r"%(\S+) = (?:\w+\[([\d,]*)\](?:{([\d,]*)})?|\(.*?\)) ([\w-]+)\((.*?)\)")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy", "while", "call"}
_LARGE = 2**14


class _Instruction(NamedTuple):
    shape: list[int]
    last_axis: int | None
    operation: str
    operands: list[str]
    line: str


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
        instruction.operation not in _FREE
        for name, body in _computations(text).items()
        if name not in inlined
        for instruction in body.values()
    )


def risky_fusions(text):
    """The large reductions, with their source lines, of the kinds that jaxlib 0.10 gets wrong.

    Its YNN fusions fail at some sizes and not at others, so it is the kinds that must be absent.
    """
    computations, found = _computations(text), []
    for name in re.findall(r"calls=%([\w.-]+).*__ynn_fusion", text):
        body = computations[name]
        for reduction in body.values():
            if reduction.operation == "reduce" and (kind := _risk(body, reduction)):
                shape = body[reduction.operands[0]].shape
                found.append(f"{kind} {shape} at {_source(text, reduction.line)}")
    return found


def _risk(body, reduction):
    terms = body[reduction.operands[0]]
    axes = _numbers(re.search(r"dimensions={([\d,]*)}", reduction.line)[1])
    if math.prod(terms.shape) < _LARGE:
        return None
    if any(map(_is_transposed_product, _ancestry(body, terms))):
        return "a reduction of a product with a transposed matrix"
    if terms.operation == "broadcast":
        return "a reduction of a broadcast"
    inner_sum = terms.operation == "multiply" and terms.last_axis not in axes
    if inner_sum and any(_is_repeated(body, body[name]) for name in terms.operands):
        return "a sum along an inner axis of a product with a broadcast"
    return None


def _ancestry(body, instruction):
    yield instruction
    for name in set(instruction.operands):
        yield from _ancestry(body, body[name])


def _is_transposed_product(instruction):
    summed = re.search(r"rhs_contracting_dims={(\d+)}", instruction.line)
    batch = re.search(r"rhs_batch_dims={([\d,]*)}", instruction.line)
    return bool(summed) and int(summed[1]) > len(_numbers(batch[1] if batch else ""))


def _is_repeated(body, instruction):
    """Whether it is a broadcast of more than one number, or computed from broadcasts alone."""
    if instruction.operation == "broadcast":
        return bool(body[instruction.operands[0]].shape)
    operands = [body[name] for name in instruction.operands]
    return bool(operands) and all(_is_repeated(body, operand) for operand in operands)


def _computations(text):
    computations = {}
    for name, lines in re.findall(r"^(?:ENTRY )?%(\S+) \(.*{\n((?:  .*\n)*)", text, re.MULTILINE):
        computations[name] = body = {}
        for line in lines.splitlines():
            result, shape, layout, operation, operands = _INSTRUCTION.search(line).groups("")
            last_axis = next(iter(_numbers(layout)), None)
            operands = re.findall(r"%([\w.-]+)", operands)
            body[result] = _Instruction(_numbers(shape), last_axis, operation, operands, line)
    return computations


def _numbers(text):
    return [int(number) for number in text.split(",") if number]


def _source(text, line):
    """The innermost line of source outside `tracing`, from the tables that head the program."""
    frame = re.search(r"stack_frame_id=(\d+)", line)
    number = int(frame[1]) if frame else 0
    while number:
        pattern = rf"^{number} {{file_location_id=(\d+) parent_frame_id=(\d+)"
        location, parent = re.search(pattern, text, re.MULTILINE).groups()
        pattern = rf"^{location} {{file_name_id=(\d+) \S+ line=(\d+)"
        file, row = re.search(pattern, text, re.MULTILINE).groups()
        path = re.search(rf'^{file} "(.*)"', text, re.MULTILINE)[1]
        if not path.endswith("tracing.py"):
            return f"{path}:{row}"
        number = int(parent) - 1
    return line
