import os
from pathlib import Path

import jax
import pytest

# Most of the suite's time is compilation, and many tests compile the same programs.
if "JAX_COMPILATION_CACHE_DIR" in os.environ:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def data_folder():
    """The real data sets, which are not part of the project."""
    folder = os.environ.get("ULR_JAX_DATA")
    if not folder:
        pytest.skip("set ULR_JAX_DATA to a folder of data sets")
    return Path(folder).resolve()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
