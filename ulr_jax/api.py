"""The names that `ulr_jax` offers at its top level."""

from ulr_jax.compilation_cache import use_compilation_cache
from ulr_jax.fitting.densities import TrueFeatures, log_likelihood, posterior
from ulr_jax.fitting.fit import fit
from ulr_jax.fitting.model import Model
from ulr_jax.fitting.predict import predict, predict_logit, predict_proba
from ulr_jax.fitting.storage import load, save
from ulr_jax.inference import (
    Bootstrap,
    Flag,
    Summary,
    bootstrap,
    likelihood_ratio,
    marginal_effects,
    predict_interval,
    risk_curve,
    summary,
    vary_errors,
)
from ulr_jax.likelihood import latent_logit, latent_loss, logistic_loss, softmax_loss
from ulr_jax.matrices.sparse import SparseMatrix
from ulr_jax.measurement import (
    Draws,
    Gaussian,
    Interval,
    Misclassified,
    Replicates,
    Validated,
    join,
)
from ulr_jax.measurement.kde import kde_bandwidth, kde_density, kde_smooth
from ulr_jax.measurement.point_estimates import point_estimate
from ulr_jax.measurement.sampling import sample
from ulr_jax.selection.cross_validation import CrossValidation, cross_validate
from ulr_jax.selection.path import l1_grid, path
from ulr_jax.selection.sweep import PAPER_METHODS, sweep, sweep_features
from ulr_jax.selection.sweep_result import SweepResult
from ulr_jax.solvers.early_stopping import EarlyStopping
from ulr_jax.solvers.newton import newton
from ulr_jax.status import ConvergenceWarning, Status
from ulr_jax.streaming.blocks import array_blocks
from ulr_jax.streaming.minibatch import fit_stream
from ulr_jax.streaming.out_of_core import fit_blocks

__all__ = [
    "PAPER_METHODS",
    "Bootstrap",
    "ConvergenceWarning",
    "CrossValidation",
    "Draws",
    "EarlyStopping",
    "Flag",
    "Gaussian",
    "Interval",
    "Misclassified",
    "Model",
    "Replicates",
    "SparseMatrix",
    "Status",
    "Summary",
    "SweepResult",
    "TrueFeatures",
    "Validated",
    "array_blocks",
    "bootstrap",
    "cross_validate",
    "fit",
    "fit_blocks",
    "fit_stream",
    "join",
    "kde_bandwidth",
    "kde_density",
    "kde_smooth",
    "l1_grid",
    "latent_logit",
    "latent_loss",
    "likelihood_ratio",
    "load",
    "log_likelihood",
    "logistic_loss",
    "marginal_effects",
    "newton",
    "path",
    "point_estimate",
    "posterior",
    "predict",
    "predict_interval",
    "predict_logit",
    "predict_proba",
    "risk_curve",
    "sample",
    "save",
    "softmax_loss",
    "summary",
    "sweep",
    "sweep_features",
    "use_compilation_cache",
    "vary_errors",
]
