"""Every notebook runs from top to bottom, offline, and is stored with outputs to read."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SETUP = """
import warnings, ulr_jax
warnings.simplefilter("error", ulr_jax.ConvergenceWarning)
"""
# What each notebook's text says of its results, checked in the notebook's own namespace.
CLAIMS = {
    "quick_start": """
assert summary.plain.high[0] < 1 and summary.low[0] < 1 < summary.high[0]
assert np.all(np.diff(estimator.predict_proba(new)[:, 1]) < 0)
np.testing.assert_allclose(estimator.coef_[0, [0, 2]], model.coef, rtol=1e-3)
""",
    "paper": "assert (result.difference().low <= 0).all()",
    "measurement_error": """
assert plain.coef[0] < 0.7 and plain.coef[1] > 0.4
np.testing.assert_allclose(latent.coef, [1.5, 0], atol=0.2)
assert log_loss(y_new, predicted["latent"]) < log_loss(y_new, predicted["plain"])
""",
    "nutrition_study": """
curve = ulr.risk_curve(summary, data.X, "fibre", grams)
assert abs(curve.risk - truth).max() < 0.06 and (summary.coef[:2] < summary.plain.coef[:2]).all()
""",
    "tuning_penalties": """
assert trail[-1][:2].max() < trail[-1][2:].min()
assert test_loss(trail[-1][group]) < test_loss(trail[0][group])
""",
    "jax_component": """
assert networks["errors ignored"]["slope"] < 1.5 and abs(networks["latent"]["slope"] - 2) < 0.25
assert losses[-1] < 0.7 * losses[0]
""",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_notebook_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code), "run it: jupyter execute --inplace"
    for name in ("ULR_JAX_DATA", "MPLBACKEND"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    setup, claims = map(nbformat.v4.new_code_cell, (SETUP, CLAIMS.get(path.stem, "")))
    notebook.cells = [setup, *notebook.cells, claims]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)  # To look at, with pytest's --basetemp.
    assert any(cell.get("outputs") for cell in notebook.cells)


def test_every_claim_has_its_notebook():
    assert set(CLAIMS) <= {path.stem for path in NOTEBOOKS}
