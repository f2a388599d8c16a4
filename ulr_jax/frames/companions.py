"""Columns that only describe another, such as its error or its flag, and are no features.

Nothing here decides a column's role. It refuses to take one as a feature by default, and names the
option that gives it its role.
"""

import itertools
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, censoring
from ulr_jax.frames.formulas import quoted

_ERROR = "sd|se|sem|std|stdev|stddev|stderr|err|errs|error|sig|sigma|unc|uncert|uncertainty"
_LOWER = "2|l|lo|low|lower|m|min|minus|n|neg|down|dn"
_SIDE = f"{_LOWER}|1|u|h|hi|high|up|upp|upper|p|max|plus|pos"
_SOURCE = "stat|sys|syst|tot|total|abs|meas|measurement"
# What is left of a name, without spaces, when the name of the column it describes is taken away.
_AFFIXES = {
    "error": re.compile(
        rf"({_SIDE}|{_SOURCE})?({_ERROR}|st(an)?d(ard)?(dev(iation)?|error))({_SIDE}|{_SOURCE})?"
        rf"|e({_SIDE})?|plus|minus"
    ),
    "relative error": re.compile(
        rf"(rel|relative|frac|pct|percent)({_ERROR})|({_ERROR})(rel|frac|pct|percent)|rsd|cv"
    ),
    "inverse variance": re.compile(r"ivar|invvar"),
    "limit": re.compile(r"l?lo[dq]|m?dl|m?rl|det(ection)?limit"),
    "flag": re.compile(
        r"(is)?(cens?|censor(ed)?|nd|bdl|blq|(no[nt])?detect(ed)?|below(lo[dq]|dl|limit)?)(flag)?"
    ),
    # These have other uses too, so their cells must look like flags.
    "remark": re.compile(r"(lab)?(flag|remarks?|rmk|q|qual|qualifier|op|status|comment)(cd|code)?"),
    "limit flag": re.compile(r"(is)?(ul|(up|upper|lo|lower)?lim(it)?)(flag)?"),
    # As likely to be a difference, or a spread that is a feature in its own right.
    "doubt": re.compile(r"d|delta|u|s|rms|var|variance|ci|moe"),
}
# Only these are known without a separator: "sex" is not the "se" of "x".
_GLUED = re.compile(
    rf"(.+?) ?((?:err|error|sigma|stdev|stderr|sd|lim) ?(?:{_SIDE})?)|(err|sigma|d)(.+)"
)
_LOWER_AFFIX = re.compile(rf"({_LOWER})({_ERROR})|({_ERROR}|e)({_LOWER})|minus")
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]\s*$")
_VALUE_WORDS = {"value", "val", "result", "conc", "mean", "avg"}
_OTHERWISE = "Otherwise exclude it, or list the features"


class _Companion(NamedTuple):
    name: str
    value: str
    role: str
    affix: str


def check_companions(
    frame: pd.DataFrame, free: Sequence[str], values: Collection[str], consumed: Collection[str]
) -> list[str]:
    """Refuses a `free` column that describes one of `values`, or one that formulas `consumed`.

    Returns:
        A note, if other columns may be errors and may as well be features.
    """
    found = _find(frame, values, consumed)
    candidates, doubtful = set(free), []
    for each in found:
        name, value, role, affix = each
        if name not in candidates or not (role := _confirmed(frame, each)):
            continue
        if role == "doubt":
            doubtful.append(each)
            continue
        if value in consumed:
            remedy = (
                f"A formula uses {value!r} as if exact. Remove the formula; or exclude {name!r},"
                f" and state the {role} of the defined column"
            )
        elif role == "flag":
            remedy = _flag_remedy(frame[name], value, affix)
        else:
            remedy = f"{_remedy(frame, found, each)}. {_OTHERWISE}"
        raise ValueError(f"column {name!r} looks like the {role} of {value!r}. {remedy}")
    for name in free:
        column = frame[name]
        if censoring.holds_only_flags(column):
            remedy = _flag_remedy(column, _owner(frame, name, values) or "COLUMN", "")
            raise ValueError(f"column {name!r} looks like the flag of a limit. {remedy}")
    if not doubtful:
        return []
    name, value, *_ = doubtful[0]
    use = cells.option("sd", f"{value}={name}")
    return [f"{name} is a feature. If it is the sd of {value}, use {use}."]


def _find(
    frame: pd.DataFrame, values: Collection[str], consumed: Collection[str]
) -> list[_Companion]:
    """Each column whose name is another's with an affix, or is an affix and follows another."""
    by_words = {}
    # Of names with the same words, such as `x` and `x ±`, the shortest is the value's.
    shortest_last = sorted((*consumed, *values), key=lambda name: (-len(name), name))
    for name in shortest_last:
        bare = cells.words(_UNIT.sub("", name))
        by_words[" ".join(word for word in bare if word not in _VALUE_WORDS)] = name
    by_words |= {" ".join(cells.words(name)): name for name in shortest_last}
    found = []
    for name in frame.columns:
        spelled = name.replace("±", " sd ").replace("+/-", " sd ").replace("%", " pct ")
        splits = [split for form in (spelled, _UNIT.sub("", spelled)) for split in _splits(form)]
        for stem, affix in dict.fromkeys(splits):
            roles = [role for role, pattern in _AFFIXES.items() if pattern.fullmatch(affix)]
            if not roles:
                continue
            value = by_words.get(stem) if stem else _owner(frame, name, values)
            if value is None or value == name:
                continue
            role = "error" if roles[0] == "relative error" and "%" in value else roles[0]
            # An e after the name is often something else, as in vitamin_e; and the sd beside a
            # mean, as of a signal's window, is often meant as a feature.
            averages = {"mean", "avg"} & set(cells.words(value)) - set(cells.words(name))
            if role == "error" and (averages or cells.words(name)[1:][-1:] == ["e"]):
                role = "doubt"
            if stem or _stands_alone(frame[name], role, affix):
                found.append(_Companion(name, value, role, affix))
    return list(dict.fromkeys(found))


def _stands_alone(column: pd.Series, role: str, affix: str) -> bool:
    """Whether a name such as `sd` or `censored` says enough. Counts of the word "error" do not."""
    if role == "doubt" or (len(affix) < 3 and affix not in ("sd", "se")):
        return False
    return role in ("flag", "remark", "limit") or bool((cells.loose_numbers(column) % 1 > 0).any())


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to take a name as (stem, affix). The affix may be inside, as in `mag_err_u`."""
    words = cells.words(name)
    for start, end in itertools.combinations(range(len(words) + 1), 2):
        inside = start > 0 and end < len(words)
        if end - start <= 3 and (not inside or len("".join(words[start:end])) > 1):
            yield " ".join(words[:start] + words[end:]), "".join(words[start:end])
    if glued := _GLUED.fullmatch(joined := " ".join(words)):
        yield glued[1] or glued[4], (glued[2] or glued[3]).replace(" ", "")
    if re.search(r"\werr ", joined):
        yield joined.replace("err ", " ", 1), "err"


def _confirmed(frame: pd.DataFrame, companion: _Companion) -> str:
    """The role that the name suggests, as far as the cells bear it out; or "" for none."""
    column, role = frame[companion.name], companion.role
    numbers = cells.loose_numbers(column)
    numbers = numbers[~np.isnan(numbers)]
    is_indicator = len(np.unique(numbers)) > 1 and bool(np.isin(numbers, (-1, 0, 1)).all())
    if role in ("remark", "limit flag"):
        is_limit = role == "limit flag" or _marks_the_least(column, frame.get(companion.value))
        return "flag" if _holds_flags(column) or (is_indicator and is_limit) else ""
    if role == "flag" or (role == "limit" and is_indicator):
        return "flag"
    if role == "doubt":
        return role if len(numbers) and (numbers > 0).all() else ""
    return role if len(numbers) or cells.matching(column, cells.PERCENT).any() else ""


def _marks_the_least(column: pd.Series, values: pd.Series | None) -> bool:
    """Whether the rows marked 1 all hold the least of the values, as under one limit they do."""
    marked = cells.loose_numbers(column) == 1
    if values is None or marked.sum() < 3:
        return False
    numbers = pd.Series(cells.loose_numbers(values))
    return bool(numbers.nunique() > 2 and (numbers[marked] == numbers.min()).all())


def _remedy(frame: pd.DataFrame, found: list[_Companion], companion: _Companion) -> str:
    name, value, role, _ = companion

    def by_formula(formula: str) -> str:
        define = shlex.quote(f"{value}_sd={formula}")
        return f"--define {define} {cells.option('sd', f'{value}={value}_sd')}"

    own = [each for each in found if (each.value, each.role) == (value, "error")]
    if role == "error" and len(own) > 1 and any("sys" in each.affix for each in own):
        squares = "+".join(f"{quoted(each.name)}**2" for each in own)
        return f"For independent errors, use {by_formula(f'sqrt({squares})')}"
    if role == "error":
        return f"Use {_error_option(frame, found, name, value)}"
    if role == "limit":
        return f"Use {cells.option('limit', f'{value}={name}')}"
    if role == "inverse variance":
        return f"Use {by_formula(f'1/sqrt({quoted(name)})')}"
    return (
        f"If it holds percentages, use {cells.option('sd', f'{value}={name}%')}; if fractions,"
        f" {by_formula(f'abs({quoted(value)})*{quoted(name)}')}"
    )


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
    if "-1" in codes and "1" in codes:
        use = cells.option("flag", f"{entry},1,>-1")
        return f"If 1 marks upper limits and -1 lower ones, use {use}. {_OTHERWISE}"
    if "-1" in codes:
        code = "-1"
    if _holds_flags(column):
        code = cells.spelling(column[np.abs(censoring.flag_sides(column)) == 1].iloc[0])
        code = code if code[0] not in ">≥" else "<"
    use = cells.option("flag", f"{entry},{code}")
    above = "" if _holds_flags(column) else f"; if those above it, put > before the {code}"
    return f"If {code} marks the values below the limit, use {use}{above}. {_OTHERWISE}"


def _owner(frame: pd.DataFrame, name: str, values: Collection[str]) -> str | None:
    """A column of numbers next to this one, best of all one named like it; or "COLUMN" if two."""
    at = frame.columns.get_loc(name)
    near = [
        other
        for other in (*frame.columns[at + 1 : at + 2], *frame.columns[max(at - 1, 0) : at])
        if other in values and not np.isnan(cells.loose_numbers(frame[other])).all()
    ]
    named = [other for other in near if cells.fold(other) in cells.fold(name)]
    return "COLUMN" if len(named or near) > 1 else next(iter(named or near), None)


def refuse_visit_numbers(column: pd.Series, subjects: pd.Series) -> None:
    """Refuses a long table's column that counts or dates the visits, and so is not a reading."""
    values = pd.Series(cells.loose_numbers(column)).dropna()
    by_subject = values.groupby(pd.factorize(subjects)[0][values.index])
    steps, visits = by_subject.diff().dropna(), by_subject.size()
    # Readings would seldom do any of this by chance.
    ordered = (steps != 0).sum() >= 12 and ((steps >= 0).all() or (steps <= 0).all())
    schedule = visits.max() * (2 if len(steps) >= 30 else 1)
    scheduled = values.nunique() <= schedule and (by_subject.nunique() == visits).all()
    if ordered or (scheduled and (visits > 1).sum() > 2):
        name = str(column.name)
        raise ValueError(
            f"column {name!r} seems to number the visits of each {subjects.name!r}. Leave it out"
            f" with {cells.option('exclude', name)}. If it holds repeated readings of one quantity,"
            f" use {cells.option('replicates', f'{name}={name}')}"
        )
