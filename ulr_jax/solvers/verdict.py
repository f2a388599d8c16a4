"""Whether a fit has converged, or has no optimum to converge to."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ulr_jax.solvers.batching import only_if
from ulr_jax.solvers.line_search import Line
from ulr_jax.solvers.problem import RUNNING, Problem
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray

# On separated data, each of Newton's steps moves some row's margin by one or more.
_SETTLED_MOTION = 0.1


class Evidence(NamedTuple):
    """What the rows say about the next Newton step."""

    separated: Array
    unsettled: Array
    """The step's small decrement cannot be trusted."""


def steep(
    problem: Problem, params: Array, gradient: Array, goal: Array, noise: AnyArray = 0.0
) -> Array:
    """Whether moving one parameter alone would gain more than `goal`, at an ordinary curvature.

    Outdated curvature, or that of one wild row, can give a large gradient a small decrement.
    `noise` is the square of a gradient that would be no more than rounding.
    """
    violation = jnp.square(problem.violation(params, gradient))
    return ~jnp.all(violation <= goal * (problem.curvature_bound + problem.l2) + noise)


def examine(
    problem: Problem, line: Line, may_diverge: AnyArray, doubtful: Array, goal: Array | None
) -> Evidence:
    """Looks at what the line's step does to each row, if `may_diverge` or `doubtful`.

    The data are separated if the parameters classify every row rightly, or if the objective has
    gone flat along a step that adds margin to some rows and takes it from none (Albert and
    Anderson, Biometrika 71, 1984). Only unpenalised parameters can run off so.

    `doubtful` says that the decrement is small while the gradient is `steep`, as the rounding of
    huge cells makes it. If an exact Newton step leaves every margin nearly as it is, the curvature
    holds over the step, and the decrement is right. If the step is inexact, pass `goal`: the
    gradient must then be within its rounding error as well.
    """

    params, no = line.params, jnp.asarray(False)

    def look() -> Evidence:
        unpenalised = problem.unpenalised
        watched = unpenalised | (doubtful & problem.free)
        probe = problem.loss.probe(
            jnp.where(watched, params, 0), jnp.where(watched, line.direction, 0)
        )
        if probe is None:
            return Evidence(no, doubtful & (goal is not None))
        eps = float(jnp.finfo(params.dtype).eps)
        flat = line.decrement <= eps**0.7 * line.value
        unsettled = probe.motion > _SETTLED_MOTION
        runs_off = flat & unsettled & (probe.harm <= 1e-3 * probe.gain)
        # A column whose rows are all fitted beyond rounding has no gradient left to show it.
        moments = problem.loss.curvature_moments(params)
        saturated = moments.second < 1e-20 * moments.total
        ran_off = flat & jnp.any((unpenalised & (params != 0))[..., :-1] & saturated)
        along_step = ((probe.misfit < 0) | runs_off) & jnp.all(watched == unpenalised)
        if goal is not None:
            noise = eps**2 * jnp.concatenate([moments.second, moments.total], axis=-1)
            unsettled |= doubtful & steep(problem, params, line.gradient, goal, noise)
        return Evidence(may_diverge & (along_step | ran_off), unsettled)

    return only_if(may_diverge | doubtful, look, Evidence(no, no))


def status_of(evidence: Evidence, small: Array, confirmed: Array, out_of_steps: Array) -> Array:
    """A `Status`, or `RUNNING`.

    Args:
        evidence: From `examine`.
        small: The decrement is within the tolerance.
        confirmed: The curvature behind it is exact, or need not be.
        out_of_steps: No further step is allowed. Confirming a result takes none.
    """
    status = jnp.where(out_of_steps & (confirmed | ~small), int(Status.MAX_STEPS), RUNNING)
    status = jnp.where(small & confirmed & ~evidence.unsettled, int(Status.CONVERGED), status)
    return jnp.where(evidence.separated, int(Status.SEPARATED), status).astype(jnp.int32)
