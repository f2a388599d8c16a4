"""Columns that only describe another, such as its error or its flag, and are no features.

Nothing here decides a column's role. It refuses to take one as a feature by default, and names the
option that gives it its role.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, censoring

_ERROR = "sd|se|sem|std|stdev|stddev|stderr|err|errs|error|sig|sigma|unc|uncert|uncertainty"
_LOWER = "2|l|lo|low|lower|m|min|minus|n|neg|down|dn"
_SIDE = f"{_LOWER}|1|u|h|hi|high|up|upp|upper|p|max|plus|pos"
# What is left of a name, without spaces, when the name of the column it describes is taken away.
_AFFIXES = {
    "error": re.compile(
        rf"({_SIDE})?({_ERROR}|st(an)?d(ard)?(dev(iation)?|error))({_SIDE})?|e({_SIDE})?|plus|minus"
    ),
    "limit": re.compile(r"l?lo[dq]|m?dl|det(ection)?limit"),
    "flag": re.compile(
        r"(is)?(cens?|censor(ed)?|nd|bdl|blq|(no[nt])?detect(ed)?|below(lo[dq]|dl|limit)?)(flag)?"
    ),
    "remark": re.compile(r"(flag|remarks?|rmk|q|qual|qualifier)(cd|code)?"),
}
# Only these are known without a separator: "sex" is not the "se" of "x".
_GLUED = re.compile(rf"(.+?) ?((?:err|error|sigma|stdev|stderr) ?(?:{_SIDE})?)|(err|sigma)(.+)")
_LOWER_AFFIX = re.compile(rf"({_LOWER})({_ERROR})|({_ERROR}|e)({_LOWER})|minus")
_OTHERWISE = "Otherwise exclude it, or list the features"


class _Companion(NamedTuple):
    name: str
    value: str
    role: str
    affix: str


def refuse_companions(
    frame: pd.DataFrame, free: Sequence[str], values: Collection[str], consumed: Collection[str]
) -> None:
    """Refuses a `free` column that describes one of `values`, or one that formulas `consumed`."""
    by_words = {" ".join(cells.words(name)): name for name in (*consumed, *values)}
    found = [each for name in frame.columns for each in _companions(name, by_words)]
    candidates = set(free)
    for name, value, role, affix in found:
        if name not in candidates or (role == "remark" and not _holds_flags(frame[name])):
            continue
        if role in ("error", "limit") and np.isnan(cells.loose_numbers(frame[name])).all():
            continue
        role = "flag" if role == "remark" else role
        if value in consumed:
            remedy = (
                f"A formula uses {value!r} as if exact. Remove the formula; or exclude {name!r},"
                f" and state the {role} of the defined column"
            )
        elif role == "error":
            remedy = f"Use {_error_option(frame, found, name, value)}. {_OTHERWISE}"
        elif (
            role == "limit"
            and frame[name].dropna().isin((0, 1)).all()
            and frame[name].nunique() > 1
        ):
            role, remedy = "flag", _flag_remedy(frame[name], value, affix)
        elif role == "limit":
            remedy = f"Use {cells.option('limit', f'{value}={name}')}. {_OTHERWISE}"
        else:
            remedy = _flag_remedy(frame[name], value, affix)
        raise ValueError(f"column {name!r} looks like the {role} of {value!r}. {remedy}")
    for name in free:
        column = frame[name]
        has_signs = cells.among(column, ("<", "<=", "≤", ">", ">=", "≥")).any()
        if has_signs and np.isnan(cells.loose_numbers(column)).all():
            remedy = _flag_remedy(column, _numeric_neighbour(frame, name, values), "")
            raise ValueError(f"column {name!r} looks like the flag of a limit. {remedy}")


def _companions(name: str, by_words: dict[str, str]) -> Iterator[_Companion]:
    words = cells.words(name)
    splits = [
        (" ".join(stem), "".join(affix))
        for at in range(1, len(words))
        for stem, affix in ((words[:at], words[at:]), (words[at:], words[:at]))
    ]
    if glued := _GLUED.fullmatch(" ".join(words)):
        splits.append((glued[1] or glued[4], (glued[2] or glued[3]).replace(" ", "")))
    for stem, affix in dict.fromkeys(splits):
        for role, pattern in _AFFIXES.items():
            # An e after the name is too often something else, as in vitamin_e.
            if stem in by_words and pattern.fullmatch(affix) and words[1:][-1:] != ["e"]:
                yield _Companion(name, by_words[stem], role, affix)


def _error_option(frame: pd.DataFrame, found: list[_Companion], name: str, value: str) -> str:
    """The option for a value's error, or its pair of errors; a pattern if others are alike."""

    def is_upper(each: _Companion) -> tuple[bool, ...]:
        positive = bool((cells.loose_numbers(frame[each.name]) > 0).any())
        # VizieR calls the lower error e_x and the upper E_x.
        return positive, not _LOWER_AFFIX.fullmatch(each.affix), each.name[0].isupper()

    own = sorted((c for c in found if (c.value, c.role) == (value, "error")), key=is_upper)
    is_pair = len(own) == 2 and is_upper(own[0]) != is_upper(own[1])
    parts = [value, *(each.name for each in own)] if is_pair else [value, name]
    patterns = ["{}", *(_as_pattern(part, value) for part in parts[1:])]
    alike = {
        each.value
        for each in found
        if all(pattern.replace("{}", each.value) in frame for pattern in patterns)
    }
    if len(alike) > 1 and all("{}" in pattern for pattern in patterns):
        parts = patterns
    return cells.option("errors" if is_pair else "sd", f"{parts[0]}={','.join(parts[1:])}")


def _as_pattern(name: str, value: str) -> str:
    if name.startswith(value) and not (name.endswith(value) and len(value) == 1):
        return "{}" + name.removeprefix(value)
    return name.removesuffix(value) + "{}" if name.endswith(value) else name


def _holds_flags(column: pd.Series) -> bool:
    return bool((np.abs(censoring.flag_sides(column)) == 1).any())


def _flag_remedy(column: pd.Series, value: str, affix: str) -> str:
    entry = f"{value}={column.name}"
    if not np.isnan(censoring.flag_sides(column)).any():
        return f"Use {cells.option('flag', entry)}. {_OTHERWISE}"
    codes = sorted(set(map(cells.spelling, column.dropna().unique())))
    marks_detects = "detect" in affix and not re.search("no[nt]", affix)
    code = codes[0 if marks_detects else -1]
    if _holds_flags(column):
        code = cells.spelling(column[np.abs(censoring.flag_sides(column)) == 1].iloc[0])
        code = code if code[0] not in ">≥" else "<"
    use = cells.option("flag", f"{entry},{code}")
    return f"If {code} marks the values below the limit, use {use}. {_OTHERWISE}"


def _numeric_neighbour(frame: pd.DataFrame, name: str, values: Collection[str]) -> str:
    """The likeliest owner of a flag: a close column of numbers, best of all one named like it."""
    at = frame.columns.get_loc(name)
    near = [
        other
        for other in (*frame.columns[at + 1 : at + 2], *frame.columns[max(at - 1, 0) : at])
        if other in values and not np.isnan(cells.loose_numbers(frame[other])).all()
    ]
    named = [other for other in near if cells.fold(other) in cells.fold(name)]
    return (named or near)[0] if len(named or near) == 1 else "COLUMN"


def refuse_visit_numbers(column: pd.Series, subjects: pd.Series) -> None:
    """Refuses a long table's column that counts or dates the visits, and so is not a reading."""
    values = pd.Series(cells.loose_numbers(column)).dropna()
    by_subject = values.groupby(pd.factorize(subjects)[0][values.index])
    steps, visits = by_subject.diff().dropna(), by_subject.size()
    # Readings would seldom do any of this by chance.
    ordered = len(steps) >= 12 and ((steps > 0).all() or (steps < 0).all())
    schedule = visits.max() * (2 if len(steps) >= 30 else 1)
    scheduled = values.nunique() <= schedule and (by_subject.nunique() == visits).all()
    if ordered or (scheduled and (visits > 1).sum() > 2):
        name = str(column.name)
        raise ValueError(
            f"column {name!r} seems to number the visits of each {subjects.name!r}. Leave it out"
            f" with {cells.option('exclude', name)}. If it holds repeated readings of one quantity,"
            f" use {cells.option('replicates', f'{name}={name}')}"
        )
