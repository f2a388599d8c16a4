"""The five data sets of Musa's paper."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Dataset(NamedTuple):
    """Raw features, and 0/1 labels."""

    X: pd.DataFrame
    y: np.ndarray


class _Source(NamedTuple):
    openml_id: int
    positive: tuple[str, ...]
    """The positive class, as UCI's files and OpenML spell it."""


_SOURCES = {
    "page_blocks": _Source(30, ("1",)),
    "pima": _Source(37, ("1", "tested_positive")),
    "wdbc": _Source(1510, ("M", "2")),
    "statlog_heart": _Source(53, ("2", "present")),
    "ionosphere": _Source(59, ("g",)),
}
PAPER_SETS = tuple(_SOURCES)


def breast_cancer() -> Dataset:
    """The Wisconsin diagnostic data that scikit-learn ships. Malignant is positive."""
    from sklearn.datasets import load_breast_cancer

    X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    return Dataset(X, 1 - benign.to_numpy())


def paper_set(name: str, folder: str | os.PathLike[str] | None = None) -> Dataset:
    """One of `PAPER_SETS`.

    Args:
        name: Which one.
        folder: Holds `NAME.csv` or `uci/NAME.csv`, with a header and the class in the last
            column. By default, the environment's `ULR_JAX_DATA`. Without either, `wdbc` comes
            from scikit-learn, and the others are downloaded from OpenML and cached.
    """
    if name not in _SOURCES:
        raise ValueError(f"the paper's data sets are {', '.join(PAPER_SETS)}; got {name!r}")
    folder = folder or os.environ.get("ULR_JAX_DATA")
    if folder:
        X, labels = _from_folder(name, Path(folder))
    elif name == "wdbc":
        return breast_cancer()
    else:
        X, labels = _from_openml(name)
    positive = labels.astype(str).isin(_SOURCES[name].positive).to_numpy()
    if positive.all() or not positive.any():
        raise ValueError(
            f"{name}: expected a class named {_SOURCES[name].positive[0]!r} and others"
        )
    return Dataset(X.astype(float), positive.astype(int))


def _from_folder(name: str, folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    for path in (folder / f"{name}.csv", folder / "uci" / f"{name}.csv"):
        if path.is_file():
            table = pd.read_csv(path)
            return table.iloc[:, :-1], table.iloc[:, -1]
    raise FileNotFoundError(f"{folder} holds neither {name}.csv nor uci/{name}.csv")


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
