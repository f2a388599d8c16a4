import gc
import os
import random
import time
from pathlib import Path

import jax
import pytest

# Workers, and the programs that tests start, must share a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Workers inherit these. Each has one core, and the compiler spends a sixth of its time in malloc.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.tcache_count=4000:glibc.malloc.hugetlb=1")
# An implicit broadcast or a silent change of precision is an error in every test.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

# Tracing makes many small objects, and each collection walks all that the suite has cached.
gc.set_threshold(100_000, 50, 100)


def pytest_configure(config):
    """Most of the suite's time is compilation. `--cache-clear` empties what is kept of it."""
    if hasattr(config, "cache"):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("compiled")))
    jax.config.update("jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def pytest_collection_modifyitems(items):
    """Under a deadline, the files come in another order each time, so that none is always last."""
    if deadline := os.environ.get("ULR_JAX_TEST_DEADLINE"):
        items.sort(key=lambda item: random.Random(f"{deadline} {item.path.name}").random())


def pytest_runtest_setup():
    if time.time() > float(os.environ.get("ULR_JAX_TEST_DEADLINE", "inf")):
        pytest.skip("out of time")


@pytest.fixture(autouse=True)
def _no_stored_traces(monkeypatch):
    """The command line turns them on, and they would hide what a later test patches."""
    monkeypatch.setattr("ulr_jax.stored_traces.folder", None)


@pytest.fixture(scope="session")
def data_folder():
    """The real data sets, which are not part of the project."""
    folder = os.environ.get("ULR_JAX_DATA")
    if not folder:
        pytest.skip("set ULR_JAX_DATA to a folder of data sets")
    return Path(folder).resolve()


@pytest.fixture
def standard_promotion():
    """For users' programs, which run with JAX's defaults."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def one_normal(monkeypatch):
    """For tests of other things under `jit`, where the mixture would be most of what compiles."""
    monkeypatch.setattr("ulr_jax.population.estimate.MAX_COLUMNS", 0)
