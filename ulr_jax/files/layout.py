"""Finds a table's separator, header and decimal mark from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]

SAMPLE_ROWS = 1000
_SEPARATORS = "\t;|,"
_LOOKS_NUMERIC = re.compile(r"[<>≤≥]?=?\s*[-+−]?[.,]?\d[\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)


def number_pattern(decimal: str) -> re.Pattern[str]:
    """Numbers and detection limits with this decimal mark, and perhaps groups of thousands."""
    group = r"[.\s']" if decimal == "," else r"[,\s']"
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d*)"
    return re.compile(rf"([<>≤≥]=?\s*)?[-+−]?(?=[.,]?\d){whole}([{decimal}]\d*)?([eE][-+]?\d+)?")


def split(lines: Sequence[str], separator: str) -> Rows:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def find_separator(lines: Sequence[str]) -> str:
    """The one that gives the most rows the same number of cells. The comma loses ties."""

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in split(lines, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    return max(_SEPARATORS, key=agreement)


def find_header(rows: Rows) -> int:
    """The position of the header: the fullest row above the first row of data."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    if not widest:
        raise ValueError("the file is empty")
    wide = [at for at, cells in enumerate(filled) if 2 * len(cells) > widest]
    numeric = (at for at in wide if any(map(_LOOKS_NUMERIC.fullmatch, filled[at])))
    data = next(numeric, len(rows))
    if data == wide[0]:
        # Notes such as "Version, 3" are as wide as a narrow table, but a blank row ends them.
        for at in wide[:20]:
            if at and not filled[at - 1] and not any(map(_LOOKS_NUMERIC.fullmatch, filled[at])):
                return at
        raise ValueError(
            f"row {data + 1} holds numbers, and no row above it names the columns. Add a header,"
            " or give its row number as the header option"
        )
    fullest = max(len(filled[at]) for at in wide if at < data)
    candidates = [at for at in wide if at < data and len(filled[at]) == fullest]
    after_gap = [at for at in candidates[:20] if at and not filled[at - 1] and data < len(rows)]
    return (after_gap or candidates)[0]


def find_decimal(rows: Rows, first_row: int, separator: str) -> str:
    """The decimal mark that the cells use. `1,234` alone could mean either, and is refused."""
    patterns = {mark: number_pattern(mark) for mark in ".,"}
    votes, doubt = dict.fromkeys(patterns, 0), None
    for number, row in enumerate(rows, first_row):
        for cell in map(str.strip, row):
            if "." not in cell and "," not in cell:
                continue
            marks = [mark for mark, pattern in patterns.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and doubt is None and ("," in cell or separator == ";"):
                doubt = f"row {number}: {cell!r} may hold a decimal mark or a thousands mark"
        if abs(votes["."] - votes[","]) > 1000:
            break
    if doubt and votes["."] == votes[","]:
        raise ValueError(f"{doubt}. Set the decimal option to '.' or ','")
    return "," if votes[","] > votes["."] else "."
