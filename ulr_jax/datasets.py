"""The five data sets of Musa's paper."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ulr_jax.atomic import AnyPath
from ulr_jax.files import read_table
from ulr_jax.files.errors import blaming
from ulr_jax.frames import cells


class Dataset(NamedTuple):
    """Raw features, and 0/1 labels."""

    X: pd.DataFrame
    y: np.ndarray


class _Source(NamedTuple):
    openml_id: int
    positive: tuple[str, ...]
    """The positive class, as UCI's files and OpenML spell it, in lower case."""


_SOURCES = {
    "page_blocks": _Source(30, ("1",)),
    "pima": _Source(37, ("1", "tested_positive")),
    "wdbc": _Source(1510, ("m", "2")),
    "statlog_heart": _Source(53, ("2", "present")),
    "ionosphere": _Source(59, ("g",)),
}
PAPER_SETS = tuple(_SOURCES)


def breast_cancer() -> Dataset:
    """The Wisconsin diagnostic data that scikit-learn ships. Malignant is positive."""
    from sklearn.datasets import load_breast_cancer

    X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    return Dataset(X, 1 - benign.to_numpy())


def paper_set(name: str, folder: AnyPath | None = None) -> Dataset:
    """One of `PAPER_SETS`.

    Args:
        name: Which one.
        folder: Holds `NAME.csv` or `uci/NAME.csv`, with a header and the class in the last
            column. By default, the environment's `ULR_JAX_DATA`. Without either, `wdbc` comes
            from scikit-learn, and the others are downloaded from OpenML and cached.
    """
    if name not in _SOURCES:
        raise ValueError(f"the paper's data sets are {', '.join(PAPER_SETS)}; got {name!r}")
    if path := set_file(name, folder):
        table = read_table(path)
        X, labels = table.iloc[:, :-1], table.iloc[:, -1]
    elif folder := folder or os.environ.get("ULR_JAX_DATA"):
        raise FileNotFoundError(f"{folder} holds neither {name}.csv nor uci/{name}.csv")
    elif name == "wdbc":
        return breast_cancer()
    else:
        X, labels = _from_openml(name)
    with blaming(path or name):
        cells.refuse(labels, labels.isna(), "is not a label")
        spelled = labels.astype(object).map(cells.spelling).str.lower()
        positive = spelled.isin(_SOURCES[name].positive).to_numpy()
        if positive.all() or not positive.any():
            raise ValueError(f"expected a class named {_SOURCES[name].positive[0]!r} and others")
        # OpenML's nominal features arrive as categories whose names are the numbers.
        X = pd.DataFrame({column: cells.numbers(X[column]) for column in X})
    return Dataset(X, positive.astype(int))


def set_file(name: str, folder: AnyPath | None = None) -> Path | None:
    """The file that `paper_set` would read, if there is one."""
    folder = folder or os.environ.get("ULR_JAX_DATA")
    if not folder or name not in _SOURCES:
        return None
    places = (Path(folder, f"{name}.csv"), Path(folder, "uci", f"{name}.csv"))
    return next(filter(Path.is_file, places), None)


def _from_openml(name: str) -> tuple[pd.DataFrame, pd.Series]:
    from sklearn import datasets

    try:
        return datasets.fetch_openml(
            data_id=_SOURCES[name].openml_id, as_frame=True, return_X_y=True, n_retries=1
        )
    except OSError as error:
        raise OSError(
            f"could not download {name} from OpenML ({error}); give a folder that holds {name}.csv"
        ) from error
