import collections
import os
import subprocess
import sys
import zlib

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import ulr_jax as ulr
from ulr_jax import compilation_cache, programs, stored_traces

FOLDER, THRESHOLD = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture(autouse=True)
def _jax_without_a_cache(tmp_path, monkeypatch):
    before = {name: jax.config.values[name] for name in (FOLDER, THRESHOLD)}
    jax.config.update(FOLDER, None)
    jax.config.update(THRESHOLD, 0.0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def entry(folder, number, used):
    path = folder / f"jit_f-{number:064x}-cache"
    path.write_bytes(zlib.compress(os.urandom(1000)))
    os.utime(path, (used, 1))
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_entry_is_repaired(tmp_path, kept):
    def run():
        assert ulr.use_compilation_cache() == tmp_path / "ulr-jax/compiled"
        assert jax.jit(lambda x: x + 41)(1) == 42

    run()
    (path,) = tmp_path.glob("ulr-jax/compiled/*lambda*-cache")
    written = path.stat().st_mtime_ns
    run()
    assert path.stat().st_mtime_ns == written
    size = int(kept * path.stat().st_size)
    os.truncate(path, size)
    run()
    assert path.stat().st_size > size
    run()


def test_the_least_recently_used_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", 2500)
    entries = [entry(tmp_path, number, used) for number, used in enumerate((40, 10, 30, 20))]
    (other := tmp_path / "my-cache").write_bytes(bytes(5000))
    assert ulr.use_compilation_cache(tmp_path) == tmp_path
    assert [path.exists() for path in (*entries, other)] == [True, False, True, False, True]


def test_a_folder_that_jax_was_given_is_repaired_but_not_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", 0)
    jax.config.update(FOLDER, str(tmp_path))
    whole, cut = entry(tmp_path, 0, 1), entry(tmp_path, 1, 1)
    os.truncate(cut, 500)
    assert ulr.use_compilation_cache() == tmp_path
    assert (whole.exists(), cut.exists()) == (True, False)


def test_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert ulr.use_compilation_cache() is None and jax.config.values[FOLDER] is None
    with pytest.raises(OSError):
        ulr.use_compilation_cache(tmp_path / "file")


def test_importing_changes_no_setting_and_the_command_line_uses_the_cache(tmp_path):
    program = (
        "import sys, ulr_jax.compilation_cache; from ulr_jax.cli import main\n"
        "assert 'jax' not in sys.modules; main(['predict', 'none.ulr', 'none.csv'])\n"
        f"import jax; print(jax.config.values[{FOLDER!r}], jax.config.values[{THRESHOLD!r}])"
    )
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert run.stdout.decode().strip() == f"{tmp_path / 'ulr-jax/compiled'} 0.0"


def test_a_stage_is_traced_once_for_each_structure_and_source(tmp_path, monkeypatch):
    ulr.use_compilation_cache(tmp_path)
    traced, export = [], stored_traces._export
    monkeypatch.setattr(stored_traces, "_export", lambda *given: traced.append(1) or export(*given))

    def loss_in_a_new_process(logits):
        monkeypatch.setattr(programs, "_programs", collections.OrderedDict())
        np.testing.assert_allclose(ulr.logistic_loss(logits, 0.0), np.logaddexp(0, logits), 1e-6)
        return len(traced)

    assert [loss_in_a_new_process(np.arange(size, dtype=float)) for size in (3, 3, 4)] == [1, 1, 2]
    for path in tmp_path.glob("*-trace"):
        os.truncate(path, 20)
    assert [loss_in_a_new_process(np.ones(3)) for _ in range(2)] == [3, 3]
    monkeypatch.setattr(stored_traces, "_source", lambda: b"edited")
    assert loss_in_a_new_process(np.ones(3)) == 4
    assert stored_traces._path(programs.eager, "plain", []) is not None
    assert stored_traces._path(programs.eager, entry, []) is None
