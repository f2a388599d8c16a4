"""Arrays of any library in an estimator's methods, and scikit-learn's array API dispatch.

The estimators themselves see NumPy arrays, or features that are a JAX array on an accelerator.
Under dispatch, results and fitted attributes go back to the library and device of X.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from sklearn import config_context, get_config
from sklearn.utils._array_api import get_namespace_and_device, move_to

from ulr_jax.foreign import import_array, is_foreign, to_host


def takes_any_array[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorates `fit`, or another method whose first argument is X."""

    @functools.wraps(method)
    def call(self: Any, X: Any, *args: Any, **keywords: Any) -> Any:
        labels = args[0] if args else keywords.get("y")
        features = import_array(X, "X") if is_foreign(X) else X
        args = tuple(map(to_host, args))
        keywords = {name: to_host(value) for name, value in keywords.items()}
        if not get_config()["array_api_dispatch"]:
            return method(self, features, *args, **keywords)
        if method.__name__ != "fit" and hasattr(self, "coef_"):
            _check_same_place(self, X, method.__name__)
        with config_context(array_api_dispatch=False):
            result = method(self, features, *args, **keywords)
        if method.__name__ != "fit":
            return _beside(X, result)
        for name, value in vars(self).items():
            setattr(self, name, _beside(labels if name == "classes_" else X, value))
        return self

    return cast(Method, call)


def _place(array: Any) -> tuple[Any, Any] | None:
    """An array's namespace and device; None for whatever NumPy serves."""
    if not (is_foreign(array) or isinstance(array, jax.Array)):
        return None
    xp, _, device = get_namespace_and_device(array)
    return xp, device


def _beside(array: Any, value: Any) -> Any:
    """`value` in the library and on the device of `array`, if it is an array of numbers."""
    place = _place(array)
    if place is None or not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return value
    return move_to(np.array(value), xp=place[0], device=place[1])


def _check_same_place(estimator: Any, X: Any, method: str) -> None:
    if _place(X) != _place(estimator.coef_):
        raise ValueError(
            f"Inputs passed to {type(estimator).__name__}.{method}() must use the same namespace"
            " and the same device as those passed to fit(): move X there, or switch"
            " array_api_dispatch off"
        )
