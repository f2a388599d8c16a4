"""One fit, from the caller's arguments to a model. The layers above import from here.

    prepared = prepare(X, y, **options)       # checked and scaled
    task = pad_task(prepared.task)            # in one of a few shapes
    task, population = correct(task, counts)  # uncertain features become a posterior
    found = solve_task(task)                  # or `training_set` and `solve`, within a stage
    model = assemble(prepared, without_padding(found, prepared.task))

`fit_task` is the middle of that chain.
"""

from ulr_jax.fitting.correction import CORRECTIONS, labels_of
from ulr_jax.fitting.densities import posterior
from ulr_jax.fitting.diagnosis import explain_invalid, refuse, report
from ulr_jax.fitting.engine import fitted_logits, for_each_target, solve
from ulr_jax.fitting.features import (
    check_predictable,
    correct,
    has_errors,
    in_corrected_form,
    learns,
    plain_features,
    scale_features,
)
from ulr_jax.fitting.fit import prepare
from ulr_jax.fitting.groups import dense_group_ids, read_groups
from ulr_jax.fitting.imputations import completed, for_each_imputation, imputations_of
from ulr_jax.fitting.labels import encode_labels
from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.model import (
    INTERCEPT,
    Estimates,
    Model,
    assemble,
    estimates,
    feature_labels,
    logit_between,
    options_of,
    params_in,
    with_centred,
)
from ulr_jax.fitting.options import FitOptions, check_choice, check_count, shaped
from ulr_jax.fitting.padding import cut, lengthen, pad_task
from ulr_jax.fitting.predict import match_columns, predict_logit, predict_proba, row_logits
from ulr_jax.fitting.sizes import fits_per_block, parameter_count, samples_per_block
from ulr_jax.fitting.solver_choice import for_any_loss
from ulr_jax.fitting.spec import Spec
from ulr_jax.fitting.stages import (
    at_each_penalty,
    fit_task,
    runs_from_python,
    solve_task,
    stack_on_host,
    with_knots,
    without_knots,
    without_padding,
)
from ulr_jax.fitting.starts import (
    along_penalties,
    cold_start,
    penalty_pairs,
    pilot,
    shared_start,
    shares_starts,
)
from ulr_jax.fitting.task import Prepared, Task, row_counts
from ulr_jax.fitting.training import (
    TrainingSet,
    datafit_of,
    penalised_problem,
    spread,
    training_set,
)
from ulr_jax.fitting.unlabelled import set_aside

__all__ = [
    "CORRECTIONS",
    "INTERCEPT",
    "Estimates",
    "FitOptions",
    "Model",
    "Prepared",
    "Spec",
    "Task",
    "TrainingSet",
    "along_penalties",
    "assemble",
    "at_each_penalty",
    "check_choice",
    "check_count",
    "check_predictable",
    "cold_start",
    "completed",
    "correct",
    "cut",
    "datafit_of",
    "dense_group_ids",
    "encode_labels",
    "estimates",
    "explain_invalid",
    "feature_labels",
    "fit_task",
    "fits_per_block",
    "fitted_logits",
    "for_any_loss",
    "for_each_imputation",
    "for_each_target",
    "has_errors",
    "imputations_of",
    "in_corrected_form",
    "labels_of",
    "learns",
    "lengthen",
    "logit_between",
    "match_columns",
    "options_of",
    "pad_task",
    "parameter_count",
    "params_in",
    "penalised_problem",
    "penalty_pairs",
    "pilot",
    "plain_features",
    "posterior",
    "predict_logit",
    "predict_proba",
    "prepare",
    "read_groups",
    "refuse",
    "report",
    "require_memory",
    "row_counts",
    "row_logits",
    "runs_from_python",
    "samples_per_block",
    "scale_features",
    "set_aside",
    "shaped",
    "shared_start",
    "shares_starts",
    "solve",
    "solve_task",
    "spread",
    "stack_on_host",
    "training_set",
    "with_centred",
    "with_knots",
    "without_knots",
    "without_padding",
]
