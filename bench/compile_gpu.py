"""Compiles the main jobs for an H100, with no card: `python -m bench.compile_gpu [JOB ...]`.

It needs XLA's GPU compiler, which the `compile-gpu` extra installs. Nothing is run or timed. For
each job it prints the memory, the loops, and the kernels and reads by the host in one solver step.
It fails if a job would not fit its card, which for most has 8 GB.
"""

import argparse
import os
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax.experimental import topologies

import ulr_jax as ulr
from ulr_jax.matrices.chunks import ChunkedMatrix, Chunks
from ulr_jax.matrices.scaling import Scaling

# An H100 SXM, as the text of XLA's `GpuTargetConfigProto`.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 85000000000  memory_bandwidth: 3352320000000
}
"""
JAX_SHARE = 0.75  # Of a card's memory, unless XLA_CLIENT_MEM_FRACTION says otherwise.
KEY = jax.random.key(0)
NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}


def array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def table(rows, columns):
    return array(rows, columns), array(rows, dtype=np.int32)


def sparse_table(size, per_row):
    """A square matrix that has been laid out already."""
    count = size * per_row // 16
    slots = array(16, count, dtype=np.int32), array(16, count)
    chunks = Chunks(*slots, array(count, dtype=np.int32), size, slot_axis=0)
    scaling = Scaling(*[array(size)] * 3)
    matrix = ulr.SparseMatrix(ChunkedMatrix(chunks, chunks), scaling, array(dtype=bool))
    return matrix, array(size, dtype=np.int32)


def noisy(x):
    return ulr.Gaussian(x, abs(x) / 5, names=list("abcdefghij")[: x.shape[1]])


def summary(X, y):
    return ulr.summary(ulr.fit(X, y), X, y).se


class Job(NamedTuple):
    title: str
    function: object
    arguments: tuple
    gb: float = 8
    """The card that it must fit."""


JOBS = {
    "vote": Job(
        "One against the rest, 1,390 classes, 60,000 × 256",
        lambda x, y: ulr.fit(x, y, l2=1e-3, num_classes=1390, multiclass="vote").coef,
        table(60_000, 256),
    ),
    "targets": Job(
        "1,500 targets, 100,000 × 100",
        lambda x, y: ulr.fit(x, y, l2=1e-3).coef,
        (array(100_000, 100), array(100_000, 1500)),
    ),
    "softmax-cv": Job(
        "15-fold softmax CV, 8 classes, 160,000 × 100",
        lambda x, y: ulr.cross_validate(KEY, x, y, l2=1e-3, num_classes=8, folds=15).log_loss,
        table(160_000, 100),
    ),
    "ridge-cv": Job(
        "16,000 ridge CV fits, 569 × 30",
        lambda x, y: ulr.cross_validate(KEY, x, y, l2=1e-3, repeats=1600).auc,
        table(569, 30),
    ),
    "sweep": Job(
        "The sweep, 100 repeats, 5,473 × 10",
        lambda x, y: ulr.sweep(KEY, x, y, repeats=100).accuracy,
        table(5473, 10),
    ),
    "bootstrap": Job(
        "2,000 bootstrap draws, 100,000 × 100",
        lambda x, y: ulr.bootstrap(KEY, x, y, draws=2000, l2=1e-3).coef,
        table(100_000, 100),
    ),
    "tall": Job(
        "One fit, 10,000,000 × 100",
        lambda x, y: ulr.fit(x, y, l2=1e-3).coef,
        table(10_000_000, 100),
        gb=24,  # The features and their centred copy alone take 8 GB.
    ),
    "sparse": Job(
        "One sparse ridge fit, 48M non-zeros",
        lambda x, y: ulr.fit(x, y, l2=1e-6).coef,
        sparse_table(1_000_000, 48),
    ),
    "corrected": Job(
        "A corrected fit, 1,000,000 × 10",
        lambda x, y: ulr.fit(noisy(x), y).coef,
        table(1_000_000, 10),
        gb=16,  # A trace holds every row's covariance for the most components there can be.
    ),
    "terms": Job(
        "A corrected fit with a product and a square, 100,000 × 2",
        lambda x, y: ulr.fit(noisy(x), y, terms="a * b + I(a**2)").coef,
        table(100_000, 2),
    ),
    "summary": Job("A fit and its summary, 1,000,000 × 100", summary, table(1_000_000, 100)),
    "corrected-summary": Job(
        "A corrected fit and its summary, 100,000 × 6",
        lambda x, y: summary(noisy(x), y),
        table(100_000, 6),
    ),
}


class Block(NamedTuple):
    """A part of a compiled program: its own kernels, and the loops and branches that it runs."""

    kernels: int
    controls: list

    def total(self):
        """The kernels, and the reads by the host, if each loop and largest branch runs once."""
        inner = [control.body.total() for control in self.controls]
        reads = sum(control.reads for control in self.controls)
        return self.kernels + sum(k for k, _ in inner), reads + sum(r for _, r in inner)

    def walk(self, depth=0):
        for control in self.controls:
            yield depth, control
            yield from control.body.walk(depth + 1)


class Control(NamedTuple):
    kind: str
    name: str
    reads: bool
    """Whether the host must wait for a value, as it must unless the number of turns is known."""
    body: Block
    steps: bool = False
    """Whether each turn is one of the solver's steps."""


def parse(text):
    """The `Block` of an optimised HLO module's entry."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*{\n((?:  .*\n)*)", text, re.MULTILINE))

    def block(*names):
        kernels, controls = 0, []
        for line in "".join(bodies[name] for name in names).splitlines():
            kind = re.search(r" ([a-z][\w-]*)\(", line)[1]
            name = "".join(re.findall(r'op_name="(.*?)"', line))
            if kind == "while":
                parts = re.findall(r"(?:condition|body)=%([\w.-]+)", line)
                step = re.escape(name) + r"/body/(vmap\()*solver_step"
                steps = bool(re.search(step, bodies[parts[1]]))
                reads = "known_trip_count" not in line
                controls.append(Control("loop", name, reads, block(*parts), steps))
            elif kind == "conditional":
                listed = re.findall(r"_computations?=({.*?}|\S+)", line)
                branches = re.findall(r"%([\w.-]+)", " ".join(listed))
                body = max(map(block, branches), key=Block.total)
                controls.append(Control("branch", name, True, body))
            elif kind == "call":
                inner = block(re.search(r"to_apply=%([\w.-]+)", line)[1])
                kernels, controls = kernels + inner.kernels, controls + inner.controls
            else:
                kernels += kind not in NO_KERNEL and not kind.endswith("-done")
        return Block(kernels, controls)

    return block(re.search(r"^ENTRY %(\S+)", text, re.MULTILINE)[1])


def step_of(program):
    """The kernels and reads of one turn of the largest loop of solver steps."""
    loops = [control for _, control in program.walk() if control.kind == "loop"]
    kernels, reads = max(loop.body.total() for loop in loops if loop.steps)
    return kernels, reads + 1


def compile_job(job, card_bytes):
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    placement = jax.NamedSharding(jax.sharding.Mesh(topology.devices, ("card",)), jax.P())
    with (
        mock.patch("ulr_jax.programs.default_platform", lambda: "gpu"),
        mock.patch("ulr_jax.devices.accelerator_bytes", lambda: JAX_SHARE * card_bytes),
    ):
        return jax.jit(job.function, in_shardings=placement).lower(*job.arguments).compile()


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.compile_gpu", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument("--gb", type=float, help="a card's memory, in place of each job's own")
    parser.add_argument("--loops", action="store_true", help="list every loop and branch")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="for the programs' text")
    arguments = parser.parse_args()
    print(f"jax {jax.__version__}\n")
    print("| Job | Card | Input | Temporaries | Loops | Kernels in a step | Reads in a step |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    too_large = []
    for name in arguments.jobs or JOBS:
        job = JOBS[name]
        gb = arguments.gb or job.gb
        compiled = compile_job(job, gb * 1e9)
        if arguments.save:
            (arguments.save / f"{name}.hlo").write_text(compiled.as_text())
        memory, program = compiled.memory_analysis(), parse(compiled.as_text())
        sizes = memory.argument_size_in_bytes, memory.temp_size_in_bytes
        loops = sum(control.kind == "loop" for _, control in program.walk())
        shown = [f"{gb:g} GB", *(f"{size / 1e9:.2f} GB" for size in sizes)]
        cells = [job.title, *shown, loops, *step_of(program)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        for depth, control in program.walk() if arguments.loops else ():
            kind = control.kind if control.reads else "counted loop"
            print(f"{'  ' * depth}{kind}, {control.body.kernels} kernels: {control.name[-70:]}")
        needed = sum(sizes) + memory.output_size_in_bytes
        if needed > JAX_SHARE * gb * 1e9:
            too_large.append(name)
    if too_large:
        raise SystemExit(f"over JAX's share of the card: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
