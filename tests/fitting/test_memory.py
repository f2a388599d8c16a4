"""How much memory a job may take."""

import jax
import numpy as np
import pytest

import ulr_jax as ulr
from ulr_jax.fitting.memory import container_limits, require_memory

UNLIMITED = 2**63 - 4096


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 5000}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/",
            {
                "memory/job/memory.limit_in_bytes": 5000,
                "memory/job/step/memory.limit_in_bytes": UNLIMITED,
                "memory/other/memory.limit_in_bytes": 10,
            },
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5000}),
    ],
    ids=["nested", "container", "version 1, nested", "version 1, container"],
)
def test_the_tightest_control_group_counts(tmp_path, listing, files):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(container_limits(tmp_path)) == 5000


@pytest.fixture
def card(monkeypatch):
    """An accelerator of which JAX may use 2 GB, among many."""
    monkeypatch.setattr("ulr_jax.programs.default_platform", lambda: "gpu")
    monkeypatch.setattr("ulr_jax.devices.accelerator_bytes", lambda: 2e9)
    monkeypatch.setattr(jax, "device_count", lambda: 8)


def test_only_the_devices_in_use_count(card):
    with pytest.raises(MemoryError, match=r"4\.0 GB, and there are 2\.0 GB: shrink"):
        require_memory({"shrink": 10**9})
    require_memory({"shrink": 10**9}, jax.sharding.AbstractMesh((4,), ("cards",)))


def test_a_batch_of_fits_keeps_within_the_device(card):
    """`bench.compile_gpu` asks the same of the GPU's own compiler."""
    shapes = [(30_000, 256), (30_000, 1000)]
    fit = jax.jit(lambda x, y: ulr.fit(x, y, l2=1e-3).coef)
    program = fit.lower(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
    memory = program.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    assert memory.temp_size_in_bytes < 1.5e9
