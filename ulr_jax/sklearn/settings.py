"""The penalty, in the spellings of scikit-learn 1.9 (`C`, `penalty`) and 1.10 (`alpha`)."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ulr_jax.fitting import check_choice

MAX_ITER = 300
_RATIO_OF_PENALTY = {"l1": 1.0, "l2": 0.0}


def given(value: Any) -> bool:
    """False for None, and for the placeholders that scikit-learn's `get_params` returns."""
    return value is not None and not (isinstance(value, str) and value in ("deprecated", "warn"))


def check_range(name: str, value: Any, low: float, high: float, *, above: bool = False) -> float:
    """A number from `low`, or from just `above` it, up to `high`."""
    if not isinstance(value, Real) or not low <= value <= high or (above and value == low):  # type: ignore[operator]
        raise ValueError(f"{name} must be in {'(' if above else '['}{low}, {high}], got {value!r}")
    return float(value)


def l1_ratio_for(penalty: Any, l1_ratio: Any) -> float:
    """scikit-learn's older `penalty="l1"` or `"l2"` overrides the ratio."""
    check_choice("penalty", penalty, ("deprecated", "l1", "l2", "elasticnet", None))
    if not given(l1_ratio) and penalty != "elasticnet":
        l1_ratio = 0.0
    return _RATIO_OF_PENALTY.get(penalty, check_range("l1_ratio", l1_ratio, 0, 1))


def alpha_for(alpha: Any, C: Any, penalty: Any) -> float:
    """The strength, from whichever of `alpha` and `C` is not at its default of 1."""
    alpha = _check_alpha("alpha", alpha)
    inverse = 1 / check_range("C", C, 0, np.inf, above=True) if given(C) else 1.0
    if alpha != 1 and inverse != 1:
        raise ValueError(f"set alpha or C, which is 1 / alpha, but not both; got {alpha} and {C}")
    return 0.0 if penalty is None else alpha * inverse


def _check_alpha(name: str, alpha: Any) -> float:
    if check_range(name, alpha, 0, np.inf) == np.inf:
        raise ValueError(f"{name} must be finite, got {alpha!r}")
    return float(alpha)


class Grid(NamedTuple):
    """The penalties that cross-validation tries.

    Attributes:
        like_1_10: Whether to follow scikit-learn 1.10 where it differs from 1.9.
    """

    alphas: np.ndarray
    Cs: np.ndarray
    l1_ratios: np.ndarray
    like_1_10: bool


def read_grid(alphas: Any, Cs: Any, l1_ratios: Any, penalty: Any) -> Grid:
    """`Cs` without `alphas` marks code that was written for scikit-learn 1.9."""
    if given(Cs) and given(alphas) and not np.array_equal(alphas, 10):
        raise ValueError("set alphas or Cs, which are 1 / alphas, but not both")
    listed = _listed("l1_ratios", l1_ratios) if given(l1_ratios) else [None]
    ratios = np.array([l1_ratio_for(penalty, ratio) for ratio in listed])
    if given(Cs):
        listed = _listed("Cs", _spread("Cs", Cs, -4, 4))
        Cs = np.array([check_range("each of Cs", C, 0, np.inf, above=True) for C in listed])
        return Grid(reciprocal(Cs), Cs, ratios, given(alphas))
    listed = _listed("alphas", _spread("alphas", alphas if given(alphas) else 10, 4, -4))
    values = np.array([_check_alpha("each of alphas", alpha) for alpha in listed])
    return Grid(values, reciprocal(values), ratios, like_1_10=True)


def _spread(name: str, values: Any, first: int, last: int) -> Any:
    if not isinstance(values, int | np.integer):
        return values
    return np.logspace(first, last, int(check_range(name, values, 1, 10_000)))


def _listed(name: str, values: Any) -> list[Any]:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must list at least one number, got {values!r}")
    return np.asarray(values).tolist()


def reciprocal(values: Any) -> Any:
    """From alpha to C, or back: no penalty is 0 in one and infinite in the other."""
    with np.errstate(divide="ignore"):
        return np.reciprocal(values)
