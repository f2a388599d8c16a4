"""Where defined columns come from. One made from an uncertain column can only be a term.

Its error is tied to that column's, so it is wrong to treat it as exact, and also to give it an
error of its own: either can reverse a coefficient's sign.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import pandas as pd

from ulr_jax.frames import cells
from ulr_jax.frames.features import Feature
from ulr_jax.frames.formulas import Formulas, names_in

_STATED = ("sd", "errors", "limits", "sd-limits")


def ancestry(frame: pd.DataFrame, formulas: Formulas, made: Iterable[str]) -> dict[str, set[str]]:
    """For each defined name, all the columns behind it.

    `made` names the uncertain features that are not columns, such as intervals.
    """
    ancestors: dict[str, set[str]] = {}
    known = pd.DataFrame(columns=frame.columns)
    uncertain = set(map(cells.fold, made))
    for name, formula in formulas:
        sources = set()
        for source in names_in(formula):
            try:
                sources.add(cells.find(known, source))
            except ValueError:
                if cells.fold(source) in uncertain:
                    raise _refusal(name, f"uses {source!r}, which is uncertain") from None
                # Otherwise, evaluating the formula says what is wrong.
        ancestors[name] = sources.union(*(ancestors.get(source, ()) for source in sources))
        known[name] = ()
    return ancestors


def refuse_uncertain_sources(
    inputs: Sequence[Feature], declared: Collection[str], ancestors: Mapping[str, set[str]]
) -> None:
    """Refuses features whose values are computed from uncertain ones. Errors may be."""
    noisy = [each for each in inputs if each.kind not in ("exact", "category", "incomplete")]
    for feature in inputs:
        for name in filter(ancestors.__contains__, feature.value_columns):
            if name in ancestors[name] and feature.kind in _STATED:
                raise ValueError(
                    f"{name!r} is defined from itself, so its error or limit could be that of"
                    " either: give the defined column a new name, and state that one's"
                )
            for other in noisy:
                if other is feature:
                    continue
                for source in other.value_columns:
                    if source in ancestors[name]:
                        raise _refusal(name, f"uses {source!r}, which is uncertain")
                    # One of these must carry the error, so whatever uses them all has it too.
                    roots = ancestors.get(source, set()) - ancestors.keys()
                    if roots and roots <= ancestors[name] and feature.name not in declared:
                        cause = f"uses the readings behind {source!r}, which is uncertain"
                        raise _refusal(name, cause)


def _refusal(name: str, cause: str) -> ValueError:
    return ValueError(
        f"the definition of {name!r} {cause}. The fit cannot allow for an error that two features"
        f" share, even if {name!r} has an sd of its own: make it a term of the model, without"
        " an sd. In Python, add formula='.', and pass the columns' terms to fit"
    )
