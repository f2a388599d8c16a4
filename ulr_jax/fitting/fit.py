"""`fit`, whose signature holds the default of every option."""

import inspect
from collections.abc import Callable
from typing import Any

import jax

from ulr_jax.devices import flat_mesh, follows_its_data
from ulr_jax.fitting.arguments import read_arguments
from ulr_jax.fitting.diagnosis import report
from ulr_jax.fitting.model import Model, assemble
from ulr_jax.fitting.options import DEFAULT_MAX_STEPS
from ulr_jax.fitting.sharding import mesh_of, shard_rows, with_automatic_axes
from ulr_jax.fitting.stages import fit_task
from ulr_jax.fitting.task import Prepared
from ulr_jax.solvers.early_stopping import EarlyStopping
from ulr_jax.terms import Terms
from ulr_jax.tracing import AnyArray


@follows_its_data
def fit(
    X: Any,
    y: Any,
    *,
    terms: str | Callable[[jax.Array], Any] | Terms | None = None,
    points: int | None = None,
    l1: AnyArray = 0.0,
    l2: AnyArray = 0.0,
    weights: AnyArray = None,
    standardize: bool = False,
    classes: AnyArray = None,
    num_classes: int | None = None,
    multiclass: str = "softmax",
    class_weight: AnyArray = None,
    penalty_factor: AnyArray = None,
    offset: AnyArray = None,
    intercept: bool = True,
    firth: bool = False,
    sensitivity: AnyArray = None,
    specificity: AnyArray = None,
    method: str | None = None,
    solver: str = "auto",
    curvature: str = "analytic",
    early_stopping: EarlyStopping | bool | None = None,
    tol: AnyArray = None,
    max_steps: AnyArray = DEFAULT_MAX_STEPS,
    start: Model | None = None,
    key: jax.Array | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> Model:
    """Minimises the weighted mean logistic loss + l1 · ‖β‖₁ + (l2 / 2) · ‖β‖².

    The intercept is never penalised. The fit can be jitted, vmapped and differentiated; numbers
    and arrays are traced, while names, flags and `num_classes` are static.

    Args:
        X: (m, d) features: an array, a data frame, a sparse matrix or uncertain features.
        y: (m,) labels: booleans, probabilities in [0, 1], or two numbers of which the larger is
            positive. With shape (m, T), T binary targets, each with its own model.
        terms: The functions of the true features in which the logit is linear; by default the
            features themselves. A formula over X's column names, such as
            "dose * sex + cr(age, df=4)", or a JAX function from one row to a vector or a dict. The
            model has a coefficient for each term, and so have the options below.
        points: Over how many points to average terms that are curved in uncertain features; by
            default 24 to 256.
        l1: The lasso strength.
        l2: The ridge strength. scikit-learn's C is 1 / (total weight · strength).
        weights: (m,) counts: a weight of 2 is the row twice.
        standardize: Penalise the coefficients of features scaled by their weighted sd. Results
            stay in the caller's units.
        classes: (negative, positive), to say outright which label is which.
        num_classes: K, for labels 0..K−1.
        multiclass: "softmax" (joint), or one against the rest: "vote" or "normalized".
        class_weight: One weight for each class in order, or "balanced".
        penalty_factor: (d,) or (K, d) multipliers of both penalties; `inf` leaves a feature out.
        offset: (m,) or (m, K), added to the logits.
        intercept: False holds the intercept at zero.
        firth: Adds Jeffreys's prior, which keeps the optimum finite on separated data.
        sensitivity: The chance that a true positive is labelled positive, if labels can be wrong.
        specificity: The same for a true negative. The model predicts the true label.
        method: How to use uncertain features.
        solver: "auto", "newton", "newton-cg", "nonlinear-cg", "row-space", "proximal-newton",
            "interior-point" or "lbfgs".
        curvature: "autodiff" takes second derivatives from JAX instead of their closed form.
        early_stopping: True or an `EarlyStopping`, for Komarek's rules with "newton-cg".
        tol: The fit ends when a Newton step would lower the objective by under tol² of its
            value. By default 1e-4 in float32 and 1e-8 in float64; a hundredth of that for terms
            of exact features.
        max_steps: The most trial points to evaluate.
        start: A model of the same shape to start from. It can save time, and never changes the
            optimum; so a fit that is not convex ignores it.
        key: A random key, for methods that draw samples.
        mesh: Devices to split the rows over. Features that are sharded already need none.

    Returns:
        A `Model`.

    Raises:
        ValueError: For a wrong shape or option; on concrete arrays, also for bad values. Under a
            transformation those give the status `INVALID_INPUT` instead.

    Warns:
        ConvergenceWarning: If a fit on concrete arrays does not converge.

    Example:
        >>> model = fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights=[30, 10, 10, 30])
        >>> round(float(model.coef[0]), 3), model.status
        (2.197, <Status.CONVERGED: 0>)
    """
    arguments = dict(locals())
    mesh = flat_mesh(mesh_of(X) if mesh is None else mesh)
    if mesh is not None:
        arguments = with_automatic_axes(arguments, mesh) | {"mesh": mesh}
    prepared = prepare(**arguments)
    task = prepared.task if mesh is None else shard_rows(prepared.task)
    model = assemble(prepared, fit_task(task, start))
    report(prepared, model.status, population=model.population)
    return model


_DEFAULTS = dict(inspect.unwrap(fit).__kwdefaults__)


def prepare(X: Any, y: Any, *, penalty_grid: bool = False, **options: Any) -> Prepared:
    """The task for `fit`'s arguments. `penalty_grid` allows `l1` and `l2` to be vectors."""
    for name in options.keys() - _DEFAULTS.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}, which is no option of fit")
    return read_arguments(X, y, _DEFAULTS | options, penalty_grid)
