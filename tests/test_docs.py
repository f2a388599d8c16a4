"""Every Python block in the README and the docs runs, and so does every docstring example."""

import doctest
import importlib
import os
import pkgutil
import re
from pathlib import Path

import pytest

import ulr_jax

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(ulr_jax.__path__, "ulr_jax.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text(encoding="utf-8")
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


# `tests/cli/test_cli_fit.py` runs those of command-line.md, and compares their results.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "command-line.md"],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_python_blocks_run(page, tmp_path, monkeypatch, request, standard_promotion):
    code = blocks(page, "python")
    if "ULR_JAX_DATA" in "".join(code):
        monkeypatch.setenv("ULR_JAX_DATA", os.fspath(request.getfixturevalue("data_folder")))
    if page.name == "uncertainty.md":  # Its data are normal, and it differentiates a batch of fits.
        request.getfixturevalue("one_normal")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(code, 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert not [name for name in ulr_jax.__all__ if not re.search(rf"`{name}\b", reference)]
