"""The sentences under a summary's table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.inference.influential import Influence
from ulr_jax.inference.terms import Flag
from ulr_jax.status import Status

_FEW_GROUPS = 30
_MOST_NAMES = 8
_MOST_CODES = 3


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
    if spec.firth:
        yield "Firth's estimates, with Wald intervals and p-values."
    strata = 0 if table.strata is None else int(table.strata)
    if table.kind == "clustered" and table.units - strata < _FEW_GROUPS:
        within = f" in {strata} strata" if strata else ""
        yield f"With only {table.units:.0f} groups{within}, clustered errors tend to be too small."
    if spec.likelihood.joint:
        base = "the classes' mean" if table.reference is None else f"class {table.reference}"
        yield f"Each class is compared with {base}."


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
        f"In {rows}, {printable(table.names[influence.column])} is {shown}, far from all other"
        f" rows. Without {'them' if several else 'it'}, {outcome}. If that is a mistake, correct"
        " it; if it is a code for a missing value, declare it as missing."
    )


def _features(table: Any, marked: np.ndarray) -> str:
    """The names of the features that are marked for any class."""
    marked = marked.reshape(-1, len(table.names)).any(axis=0)
    return _some([table.names[index] for index in np.flatnonzero(marked)])


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(printable, names[:_MOST_NAMES])) + more


def printable(name: str) -> str:
    """Keeps line breaks and terminal codes in a name from acting."""
    return name if name.isprintable() else repr(name)
