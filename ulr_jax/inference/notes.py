"""The sentences under a summary's table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.inference.display import number_text, p_value_text, printable
from ulr_jax.inference.influential import Influence
from ulr_jax.inference.terms import Flag
from ulr_jax.status import Status
from ulr_jax.terms import Formula, Terms

_FEW_GROUPS = 30
_MOST_NAMES = 8
_MOST_CODES = 3


def figures_of(table: Any) -> str:
    """The counts of events, the log-likelihood and the AIC of one concrete `Summary`."""
    words = "Observations by class" if table.model.spec.likelihood.exclusive else "Events"
    parts = [f"{words}: {_some(list(map(_count, np.ravel(table.events))), '; ')}."]
    for name, value in (("Log-likelihood", table.log_likelihood), ("AIC", table.aic)):
        if np.isfinite(value).all() and not table.sampled:
            parts.append(f"{name}: {_some([f'{each:.2f}' for each in np.ravel(value)], '; ')}.")
    return " ".join(parts)


def notes_on(table: Any) -> Iterator[str]:
    """For one concrete `Summary`, the gravest first."""
    spec = table.model.spec

    def named(flag: Flag) -> str:
        return _features(table, np.asarray(table.flags) == flag)

    for status in map(Status, np.unique(table.status)):
        if status == Status.SEPARATED:
            names = named(Flag.SEPARATED)
            yield (
                f"The classes are separated{f' by {names}' if names else ''}, so no finite"
                " estimate or standard error exists. Fit with firth=True or with l2."
            )
        elif status == Status.NOT_IDENTIFIED:
            yield (
                f"The errors leave no signal in {named(Flag.NO_SIGNAL)}. Check them, or fit"
                " without that."
            )
        elif status == Status.STOPPED_EARLY:
            yield "The fit stopped early, short of an optimum: use bootstrap."
        elif status != Status.CONVERGED:
            yield f"The fit's status is {status.name}, so it has no standard errors."
    if names := named(Flag.NOT_IDENTIFIED):
        yield f"Not identified, being combinations of one another: {names}."
    yield from (_influence(table, each) for each in table.influential)
    if np.any(table.penalised):
        yield (
            "The fit is penalised, so there are no p-values. Errors and intervals show how the"
            " shrunken estimate varies; they need not cover the true effect."
        )
    strata = 0 if table.strata is None else int(table.strata)
    if table.kind == "clustered" and table.units - strata < _FEW_GROUPS:
        within = f" in {strata} strata" if strata else ""
        yield f"With only {table.units:.0f} groups{within}, clustered errors tend to be too small."
    yield from _intervals(table)
    yield from _joint_tests(table)
    yield from _knots(table.model.terms)
    for words, counts in (("Missing", table.missing), ("Known only as a range", table.censored)):
        if cells := [
            f"{table.features[at]} in {_count(counts[at])}" for at in np.flatnonzero(counts)
        ]:
            yield f"{words}: {_some(cells)} observations."
    if spec.likelihood.joint:
        base = "the classes' mean" if table.reference is None else f"class {table.reference}"
        yield f"Each class is compared with {base}."


def _intervals(table: Any) -> Iterator[str]:
    profiled = np.any(table.profiled) or np.any(table.intercept.profiled)
    if table.imputations:
        yield f"Pooled over {table.imputations} imputations by Rubin's rules, with t intervals."
    if table.model.spec.firth:
        kind = (
            "profile intervals and penalised likelihood-ratio" if profiled else "Wald intervals and"
        )
        yield f"Firth's estimates, with {kind} p-values."
        return
    if profiled:
        cause = ", since their likelihood is far from quadratic"
        chosen = np.array_equal(table.profiled, table.bent) and not np.all(table.profiled)
        yield (
            'Rows marked "profile" have profile-likelihood intervals and likelihood-ratio'
            f" p-values{cause if chosen else ''}."
        )
    if names := _features(table, np.asarray(table.bent) & ~np.asarray(table.profiled)):
        remedy = "bootstrap" if profiled else 'intervals="profile", or else bootstrap'
        yield (
            f"The likelihood is far from quadratic in {names}, so Wald's intervals and p-values may"
            f" mislead. Use {remedy}."
        )


def _joint_tests(table: Any) -> Iterator[str]:
    tests = table.tests
    for at, term in enumerate(table.terms if np.ndim(tests.df) == 1 else ()):
        if len(term.columns) > 1 and not np.isnan(tests.p_value[at]):
            p_value = p_value_text(tests.p_value[at])
            yield (
                f"Joint test of {printable(term.name)}: chi-square"
                f" {number_text(tests.statistic[at])} on {tests.df[at]} df,"
                f" p {'= ' + p_value if p_value[0] != '<' else '< ' + p_value[1:]}."
            )


def _knots(terms: Terms | None) -> Iterator[str]:
    for name, knots in terms.knot_values().items() if isinstance(terms, Formula) else ():
        yield f"Knots of {printable(name)}: {', '.join(map(number_text, knots))}."


def _count(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def _influence(table: Any, influence: Influence) -> str:
    several = len(influence.rows) > 1
    rows = f"{'rows' if several else 'row'} {_some([str(label) for label in influence.labels])}"
    if np.isnan(influence.coef).any():
        outcome = "the classes are separated"
    else:
        with np.errstate(all="ignore"):
            moves = np.nan_to_num(abs(influence.coef - table.coef) / table.se)
        at = np.unravel_index(moves.argmax(), moves.shape)
        outcome = (
            f"the coefficient of {printable(table.names[at[-1]])} moves from {table.coef[at]:.4g}"
            f" to {influence.coef[at]:.4g}, by more than its standard error"
        )
    if influence.column is None or influence.values is None:
        return f"Without {rows}, {outcome}."
    values = [f"{value:.7g}" for value in influence.values]
    shown = f"{values[0]} to {values[-1]}" if len(values) > _MOST_CODES else " or ".join(values)
    return (
        f"In {rows}, {printable(table.features[influence.column])} is {shown}, far from all other"
        f" rows. Without {'them' if several else 'it'}, {outcome}. If that is a mistake, correct"
        " it; if it is a code for a missing value, declare it as missing."
    )


def _features(table: Any, marked: np.ndarray) -> str:
    """The names of the features that are marked for any class."""
    marked = marked.reshape(-1, len(table.names)).any(axis=0)
    return _some([table.names[index] for index in np.flatnonzero(marked)])


def _some(names: Sequence[str], between: str = ", ") -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return between.join(map(printable, names[:_MOST_NAMES])) + more
