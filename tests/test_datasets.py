import urllib.error

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets

from ulr_jax import datasets

# OpenML's id and class names, positive first.
OPENML = {
    "page_blocks": (30, ["1", "2", "5"]),
    "pima": (37, ["tested_positive", "tested_negative"]),
    "wdbc": (1510, ["2", "1"]),
    "statlog_heart": (53, ["present", "absent"]),
    "ionosphere": (59, ["g", "b"]),
}


@pytest.mark.parametrize("name", [name for name in OPENML if name != "wdbc"])
def test_openml_returns_nominal_columns_as_categories_of_text(monkeypatch, name):
    data_id, classes = OPENML[name]

    def fetch(**options):
        assert options["data_id"] == data_id and options["as_frame"] and options["return_X_y"]
        count = len(classes)
        nominal = pd.Categorical(["10", "2", "2"][:count])
        X = pd.DataFrame({"whole": pd.array(range(count), "Int64"), "nominal": nominal})
        return X, pd.Series(classes, dtype="category", name="class")

    monkeypatch.delenv("ULR_JAX_DATA", raising=False)
    monkeypatch.setattr(sklearn.datasets, "fetch_openml", fetch)
    X, y = datasets.paper_set(name)
    assert y.tolist() == [1] + [0] * (len(classes) - 1)
    assert X.to_numpy()[:2].tolist() == [[0, 10], [1, 2]] and (X.dtypes == np.float64).all()


def test_without_a_network(monkeypatch):
    def fetch(**options):
        raise urllib.error.URLError("no route")

    monkeypatch.delenv("ULR_JAX_DATA", raising=False)
    monkeypatch.setattr(sklearn.datasets, "fetch_openml", fetch)
    assert datasets.paper_set("wdbc").y.sum() == 212
    with pytest.raises(OSError, match=r"give a folder that holds pima\.csv"):
        datasets.paper_set("pima")


def test_from_a_folder(tmp_path):
    (tmp_path / "wdbc.csv").write_text("a,class\n1,M\n\n2,B\n")
    assert datasets.paper_set("wdbc", tmp_path).y.tolist() == [1, 0]
    with pytest.raises(FileNotFoundError, match=r"neither pima\.csv"):
        datasets.paper_set("pima", tmp_path)
    (tmp_path / "pima.csv").write_text("a,class\n1,1\nx,0\n")
    with pytest.raises(ValueError, match=r"pima\.csv: row 3, column 'a'"):
        datasets.paper_set("pima", tmp_path)


def test_the_real_sets(data_folder):
    sets = [datasets.paper_set(name, data_folder) for name in datasets.PAPER_SETS]
    assert [(*X.shape, y.sum()) for X, y in sets] == [
        (5473, 10, 4913),
        (768, 8, 268),
        (569, 30, 212),
        (270, 13, 120),
        (351, 34, 225),
    ]
