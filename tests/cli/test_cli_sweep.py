import contextlib
import io
import os
import shutil
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ulr_jax as ulr
from ulr_jax.cli import main, terminal
from ulr_jax.cli import sweep as command
from ulr_jax.cli.checkpoint import Checkpoint

OPTIONS = (
    "--label y --w 0.1,0.2 --methods original,pdf-gaussian --samples 8 --folds 3 --l1 0 --l2 0.1"
)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 2)).round(3), columns=["a", "b"])
    table["y"] = np.where(table.a + rng.normal(size=40) > 0, "yes", "no")
    table.to_csv("data.csv", index=False)
    return table


def sweep(extra):
    return ["sweep", "data.csv", *OPTIONS.split(), *extra.split()]


def test_help_loads_neither_jax_nor_pandas():
    code = (
        "import atexit, runpy, sys\n"
        "atexit.register(lambda: print({'jax', 'pandas', 'numpy'} & set(sys.modules)))\n"
        "runpy.run_module('ulr_jax', run_name='__main__')"
    )
    run = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert run.returncode == 0 and "predict" in run.stdout and run.stdout.endswith("set()\n")


def test_without_arguments_it_prints_the_papers_table(capsys):
    assert main(["sweep"]) == 0
    lines = capsys.readouterr().out.splitlines()
    scores = [line.split() for line in lines if line.startswith(ulr.PAPER_METHODS)]
    assert [row[0] for row in scores] == [*ulr.PAPER_METHODS, *ulr.PAPER_METHODS[1:]]
    assert all(0.95 < float(cell) < 0.99 for row in scores[:5] for cell in row[1:])
    assert all(len(row) == 5 and "±" in row[4] for row in scores[5:])
    assert max(map(len, lines)) <= 80


@pytest.mark.slow
def test_blocks_add_up_to_the_librarys_sweep(data, monkeypatch):
    assert main(sweep("--repeats 3 --seed 5 -o one.csv --summary summary.csv")) == 0
    assert sorted(os.listdir()) == ["data.csv", "one.csv", "summary.csv"]
    options = {"w": [0.1, 0.2], "methods": ("original", "pdf-gaussian"), "samples": 8, "folds": 3}
    X, y = data[["a", "b"]].to_numpy(), (data.y == "yes").to_numpy(int)
    whole = ulr.sweep(jax.random.key(5), X, y, repeats=3, l1=0.0, l2=0.1, **options)
    monkeypatch.setattr(command, "block_size", lambda repeats, most: 3)
    assert main(sweep("--repeats 5 --seed 5 -o trimmed.csv")) == 0
    trimmed = pd.read_csv("trimmed.csv")
    assert trimmed["repeat"].max() == 4
    for written in (pd.read_csv("one.csv"), trimmed.query("repeat < 3")):
        np.testing.assert_allclose(written.log_loss, whole.to_frame().log_loss, rtol=1e-5)
    np.testing.assert_allclose(pd.read_csv("summary.csv").high, whole.summary().high, atol=1e-6)


def test_block_sizes_waste_little():
    assert [command.block_size(*pair) for pair in ((10, 0), (10, 99), (101, 50))] == [1, 10, 34]


@pytest.mark.slow
def test_killed_three_times_equals_one_that_ran_through(data, tmp_path, capsys):
    assert main(sweep("--repeats 60 -o through.csv")) == 0
    # Each child stalls where it is to be killed: with a block's draft on disk, or the result's.
    stall = (
        "import os, sys, time; from ulr_jax.cli import main; replace = os.replace\n"
        "def stalling(draft, target):\n"
        "    if str(target).endswith(sys.argv[1]): print('stalled', flush=True); time.sleep(200)\n"
        "    replace(draft, target)\n"
        "os.replace = stalling; main(sys.argv[2:])"
    )
    environment = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"), **os.environ}
    arguments = sweep("--repeats 60 -o killed.csv")
    for moment in ("-7.npz", "-31.npz", "killed.csv"):
        start = [sys.executable, "-c", stall, moment, *arguments]
        with subprocess.Popen(start, stdout=subprocess.PIPE, env=environment) as child:
            try:
                assert b"stalled\n" in child.stdout
            finally:
                child.kill()
        assert not os.path.exists("killed.csv")
    (tmp_path / "killed.csv.parts/ulr-jax-block-0-3.npz").write_bytes(b"PK damaged")
    assert main(arguments) == 0
    assert "resuming with 59 of 60" in capsys.readouterr().err
    assert (tmp_path / "killed.csv").read_bytes() == (tmp_path / "through.csv").read_bytes()
    assert not os.path.exists("killed.csv.parts")


def test_other_settings_or_data_are_refused(data, capsys):
    assert main(sweep("--repeats 2 --checkpoint kept")) == 0
    before = sorted(os.listdir("kept"))
    assert main(sweep("--repeats 2 --checkpoint kept --seed 1")) == 1
    assert "kept: cannot resume a sweep that had seed 0, not 1" in capsys.readouterr().err
    data.assign(a=data.a.where(data.index != 9, 0)).to_csv("data.csv", index=False)
    assert main(sweep("--repeats 2 --checkpoint kept")) == 1
    assert "had other data" in capsys.readouterr().err
    assert sorted(os.listdir("kept")) == before


def test_a_second_sweep_is_refused_before_the_first_has_written(data, monkeypatch, capsys):
    statuses, blocks = [], command._sweep_in_blocks

    def starting_another(*arguments):
        monkeypatch.setattr(command, "_sweep_in_blocks", blocks)
        statuses.append(main(sweep("--repeats 2 --checkpoint kept --seed 1")))
        return blocks(*arguments)

    monkeypatch.setattr(command, "_sweep_in_blocks", starting_another)
    assert (main(sweep("--repeats 2 --checkpoint kept")), statuses) == (0, [1])
    assert "had seed 0, not 1" in capsys.readouterr().err


def test_a_block_of_another_sweep_or_repeat_is_computed_anew(data, tmp_path, capsys):
    assert main(sweep("--repeats 3 --checkpoint kept -o first.csv")) == 0
    assert main(sweep("--repeats 3 --checkpoint other --seed 1")) == 0
    for source, repeat in (("other/ulr-jax-block-0-0", 0), ("kept/ulr-jax-block-0-2", 1)):
        shutil.copy(f"{source}.npz", f"kept/ulr-jax-block-0-{repeat}.npz")
    assert main(sweep("--repeats 3 --checkpoint kept -o again.csv")) == 0
    assert "resuming with 1 of 3" in capsys.readouterr().err
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "first.csv").read_bytes()


@pytest.mark.parametrize("buffering", [1, -1])
def test_a_reader_that_has_left_gives_status_141(data, buffering, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", buffering) as pipe, contextlib.redirect_stdout(pipe):
        assert main(sweep("--repeats 2")) == 141
    assert not capsys.readouterr().err


def test_a_device_out_of_memory_gets_one_line(data, monkeypatch, capsys):
    # No machine has 2⁵⁰ bytes, so XLA's own error comes at once.
    monkeypatch.setattr(command, "run", lambda arguments: jnp.ones(2**48).block_until_ready())
    assert main(sweep("--repeats 2")) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("ulr-jax: error: the device ran out of memory")


def test_a_long_sweep_without_output_resumes_from_the_cache_folder(data, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    monkeypatch.setattr(command, "_LONG_SWEEP", 0)
    write = Checkpoint.write

    def interrupted(self, *block):
        write(self, *block)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write", interrupted)
        assert main(sweep("--repeats 2")) == 130
    assert main(sweep("--repeats 2")) == 0
    assert "resuming with 1 of 2" in capsys.readouterr().err
    assert os.listdir("cache/ulr-jax/sweeps") == []


def test_a_set_by_name_from_a_folder(data, capsys):
    data.assign(y=data.y.map({"yes": 1, "no": 0})).to_csv("pima.csv", index=False)
    arguments = ["sweep", "pima", "--data-folder", ".", "--repeats", "1", *OPTIONS.split()[2:]]
    assert main(arguments) == 0
    assert "pima: 40 observations, 2 features" in capsys.readouterr().out
    assert main([*arguments, "-o", "pima.csv"]) == 1
    assert "this is an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("-o data.csv", "data.csv: this is an input"),
        ("-o a.csv --summary ./a.csv", "cannot share a file"),
        ("-o nowhere/a.csv", "no such folder"),
        ("--baseline average", "--baseline must be one of"),
        ("--methods best", "--methods must be one of"),
        ("--folds 41 -o a.csv", "data.csv: 41 folds need"),
        ("--label z", "data.csv: no column is named 'z'"),
    ],
)
def test_mistakes_get_one_line(data, capsys, extra, message):
    assert main(sweep(extra)) == 1
    output, error = capsys.readouterr()
    assert message in error and error.count("\n") == 1 and not output
    assert os.listdir() == ["data.csv"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_names_as_they_are(monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_REPORTS", 0)
    with contextlib.redirect_stderr(stream), terminal.progress("[/x].csv", 9) as report:
        report(4)
    assert "[/x].csv" in stream.getvalue()
    assert ("4/9" if is_terminal else "4 of 9") in stream.getvalue()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_is_told_once_of_compilation(monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(terminal, "_SECONDS_OF_COMPILING", 0.001)

    def slow_compiler(event, value, **details):
        time.sleep(0.05)

    with contextlib.redirect_stderr(stream), terminal.announcing_compilation():
        jax.monitoring.register_scalar_listener(slow_compiler)
        try:
            for power in (2, 3):
                jax.jit(lambda x, power=power: x**power)(1.0)
        finally:
            jax.monitoring.unregister_scalar_listener(slow_compiler)
    assert stream.getvalue().count("compiling") == is_terminal
