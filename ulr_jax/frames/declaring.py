"""The options that say which columns belong together, as `Feature`s."""

import dataclasses
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, censoring, designs
from ulr_jax.frames.features import Feature
from ulr_jax.frames.formulas import quoted

# How many columns each option names. The others take any number.
_COUNTS = {
    "sd": 1,
    "errors": 2,
    "interval": 2,
    "reliability": 1,
    "validated": 1,
    "misclassified": 2,
}
_NEW_NAMES = ("interval", "replicates", "draws")
_WITHOUT_LIMITS = (*_NEW_NAMES, "reliability", "validated", "misclassified")


def declared_features(
    frame: pd.DataFrame, stated: Mapping[str, Mapping[str, Any] | None]
) -> dict[str, Feature]:
    """The features by name, from the options' entries. An sd, a flag and a limit can share one."""
    declared: dict[str, Feature] = {}
    for option, entries in stated.items():
        for feature in _features(frame, option, entries or {}):
            earlier = declared.get(feature.name)
            declared[feature.name] = _merged(earlier, feature) if earlier else feature
    return {name: _as_the_cells_show(frame, feature) for name, feature in declared.items()}


def _merged(earlier: Feature, later: Feature) -> Feature:
    """A feature, with the flag or the limit that a later option gives it."""
    is_new = earlier.limit is None and not (earlier.flag and later.flag)
    if later.kind != "limits" or earlier.kind in _WITHOUT_LIMITS or not is_new:
        raise ValueError(f"{later.name!r} is given two kinds of uncertainty")
    if earlier.flag and later.codes:
        raise ValueError(f"{later.name!r} has a flag: give the codes after that")
    flag, codes = earlier.flag or later.flag, earlier.codes or later.codes
    return dataclasses.replace(earlier, flag=flag, limit=later.limit, codes=codes)


def _as_the_cells_show(frame: pd.DataFrame, feature: Feature) -> Feature:
    """Changes the kind of a column that holds both readings with error bars and limits."""
    if feature.kind in _WITHOUT_LIMITS:
        return feature
    column = frame[feature.name]
    if feature.kind == "limits":
        has_bars = cells.matching(column, cells.PLUS_MINUS).any()
        return dataclasses.replace(feature, kind="plus-minus-limits") if has_bars else feature
    if not (feature.flag or feature.limit is not None or censoring.marks_limit(column).any()):
        return feature
    if feature.kind == "errors":
        name, lower, upper = feature.sources
        mean = f"(abs({quoted(lower)})+abs({quoted(upper)}))/2"
        sd = cells.option("sd", f"{name}={name}_sd" + "%" * feature.percent)
        raise ValueError(
            f"column {name!r} has limits, and beside those an error bar must be symmetric. In place"
            f" of its two errors, use their mean: --define {shlex.quote(f'{name}_sd={mean}')} {sd}"
        )
    return dataclasses.replace(feature, kind="sd-limits")


def _features(frame: pd.DataFrame, option: str, entries: Mapping[str, Any]) -> Iterator[Feature]:
    for pattern, given in entries.items():
        given = cells.listed(given)
        count = _COUNTS.get(option, max(len(given), 1))
        if len(given) != count:
            raise ValueError(
                f"the {option} of {pattern!r} must name {count} column(s), got"
                f" {cells.listing(given)}"
            )
        for name, *sources in _expand(frame, [str(pattern), *given], option not in _NEW_NAMES):
            yield _feature(frame, option, name, sources)


def _feature(frame: pd.DataFrame, option: str, name: str, sources: list[Any]) -> Feature:
    if option in _NEW_NAMES:
        return Feature(name, option, tuple(cells.find(frame, str(each)) for each in sources))
    name = cells.find(frame, name)
    if option == "validated":
        pair = name, cells.find(frame, str(sources[0]))
        return Feature(name, option, pair, designs.binary_levels([frame[at] for at in pair], False))
    if option == "misclassified":
        rates = (_share(frame, f"accuracy of {name!r}", source) for source in sources)
        return Feature(name, option, (name, *rates), designs.binary_levels([frame[name]], True))
    if option == "reliability":
        if isinstance(share := _share(frame, f"reliability of {name!r}", sources[0]), str):
            raise ValueError(f"the reliability of {name!r} must be one number, such as 0.7")
        return Feature(name, option, (name, share))
    codes = tuple(map(cells.spelling, sources[1:]))
    if option == "flag":
        flag, (below, above) = cells.find(frame, str(sources[0])), censoring.split_codes(codes)
        if (
            codes
            and frame[flag].nunique() > 1
            and not cells.among(frame[flag], below + above).any()
        ):
            raise ValueError(f"column {flag!r} never holds {cells.listing(codes)}")
        return Feature(name, "limits", (name,), flag=flag, codes=codes)
    if option == "limit":
        limit = column_or_number(frame, sources[0])
        return Feature(name, "limits", (name,), limit=limit, codes=codes)
    percent = {_is_percentage(frame, name, source) for source in sources}
    if len(percent) > 1:
        raise ValueError(f"give both errors of {name!r} as percentages, or neither")
    if is_percent := percent.pop():
        sources = [source.rstrip()[:-1].rstrip() for source in sources]
    found = [column_or_number(frame, source) for source in sources]
    if any(isinstance(error, float) and error < 0 for error in found):
        raise ValueError(f"an error must be finite and not negative, got {cells.listing(sources)}")
    return Feature(name, option, (name, *found), percent=is_percent)


def _share(frame: pd.DataFrame, what: str, source: str | float) -> str | float:
    """A column, or a number such as 0.9 or "90%"."""
    percent = cells.PERCENT.match(source) if isinstance(source, str) else None
    share = float(percent[1]) / 100 if percent else column_or_number(frame, source)
    if isinstance(share, float) and not 0 < share <= 1:
        raise ValueError(f"the {what} must be a share such as 0.9 or 90%, got {source}")
    return share


def with_freedom(
    frame: pd.DataFrame, inputs: tuple[Feature, ...], df: Mapping[str, Any] | None
) -> tuple[Feature, ...]:
    """The features, with the degrees of freedom of their sds. `{}` stands for all that have one."""
    able = [each.name for each in inputs if each.kind in ("sd", "plus-minus")]
    stated: dict[str, float] = {}
    for pattern, given in sorted((df or {}).items(), key=lambda entry: entry[0] != "{}"):
        number = float(pd.to_numeric(given, errors="coerce"))
        if not 1 <= number < np.inf:
            raise ValueError(f"the df of {pattern!r} must be a number, at least 1; got {given}")
        names = able if pattern == "{}" else [cells.find(frame, pattern)]
        if not names or not set(names) <= set(able):
            raise ValueError(
                f"df is for a column with an sd and no limits, which {pattern!r} is not"
            )
        stated |= dict.fromkeys(names, number)
    return tuple(dataclasses.replace(each, df=stated.get(each.name)) for each in inputs)


def _is_percentage(frame: pd.DataFrame, name: str, source: str | float) -> bool:
    """`15%`, or `cv%` for the column `cv`."""
    if not (isinstance(source, str) and source.rstrip().endswith("%")):
        return False
    if cells.fold(source) in map(cells.fold, frame.columns):
        if "%" in name:  # The readings' own unit.
            return False
        raise ValueError(
            f"column {source!r} may hold percentages of the reading, or an sd in percentage points."
            f" For the first, use {cells.option('sd', f'{name}={source}%')}; otherwise rename it"
        )
    return True


def _expand(frame: pd.DataFrame, parts: list[Any], has_value: bool) -> list[list[Any]]:
    """`parts` with `{}` replaced by each name that gives columns of the frame."""
    if "{}" not in parts[0]:
        return [parts]
    needed = [part.rstrip("% ") for part in parts[0 if has_value else 1 :] if "{}" in str(part)]
    present, found = {cells.fold(name.rstrip("% ")) for name in frame.columns}, []
    for column in frame.columns if needed else ():
        form = re.escape(needed[0]).replace(r"\{\}", "(.+)").replace("_", "[_ ]")
        match = re.fullmatch(form, column, re.IGNORECASE)
        if match and all(cells.fold(part.replace("{}", match[1])) in present for part in needed):
            found.append([p.replace("{}", match[1]) if isinstance(p, str) else p for p in parts])
    if not found:
        raise ValueError(f"no columns fit the patterns {cells.listing(parts)}")
    return found


def column_or_number(frame: pd.DataFrame, source: str | float) -> str | float:
    """A column's name as the frame spells it, or a finite number, which may be given as text."""
    if isinstance(source, str) and source in frame:
        return source
    number = pd.to_numeric(source, errors="coerce")
    if isinstance(source, str) and np.isnan(number):
        return cells.find(frame, source)
    if not np.isfinite(number):
        raise ValueError(f"expected a column's name or a finite number, got {source}")
    return float(number)
