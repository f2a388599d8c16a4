"""Finds a table's separator, header and decimal mark from its first rows."""

import csv
import functools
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


def is_comment(text: str) -> bool:
    return text.lstrip().startswith("#")


def holds_data(row: Sequence[str]) -> bool:
    """Whether a row is neither empty nor a comment."""
    return any(map(str.strip, row)) and not is_comment(row[0])


def split(lines: Sequence[str], separator: str) -> tuple[Rows, list[int]]:
    """The rows, and the number of lines that have been used by the end of each."""
    read = functools.partial(csv.reader, delimiter=separator, skipinitialspace=True)
    # An open quote in a comment would swallow the rows after it.
    reader = read(
        line.replace('"', "") if is_comment(line) and len(list(read([line, "-"]))) < 2 else line
        for line in lines
    )
    found = [(row, reader.line_num) for row in reader]
    return [row for row, _ in found], [end for _, end in found]


def find_separator(lines: Sequence[str]) -> str:
    """The one that gives the most rows the same number of cells. The comma loses ties."""
    lines = [line for line in lines if line.strip() and not is_comment(line)] or lines

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in split(lines, separator)[0] if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    quoted = bool(lines) and lines[0].startswith('"') and '" "' in lines[0]
    if len(lines) < 2 or (best in lines[0] and not quoted):
        return best
    if not quoted and agreement(best):
        return best
    header, *body = split([line.strip() for line in lines], " ")[0]
    if len(header) > 1 and (quoted or has_row_names(header, body)):
        return " "  # As R's write.table has it.
    if len(header) > 1 and all(len(row) == len(header) and _holds_number(row) for row in body):
        raise ValueError(
            "the cells seem to be separated by spaces. If so, use --separator ' ' (separator= in"
            " Python); for a single column, use --separator ,"
        )
    return best


def has_row_names(header: Sequence[str], body: Rows) -> bool:
    """Whether the header is one name short, because R has begun each row with its own name."""
    body = [row for row in body if any(row)]
    if not body or any(len(row) != len(header) + 1 for row in body) or not header[-1]:
        return False
    names = [row[0] for row in body]
    measured = any(_LOOKS_NUMERIC.fullmatch(name) and not name.isdecimal() for name in names)
    return len(set(names)) == len(names) and any(row[-1] for row in body) and not measured


def _holds_number(row: Sequence[str]) -> bool:
    return any(_LOOKS_NUMERIC.fullmatch(cell.strip()) for cell in row)


def find_header(rows: Rows) -> int:
    """The position of the header: the fullest row above the first row of data."""
    uncommented = [row if holds_data(row) else [] for row in rows]
    # NumPy's savetxt writes the header itself as a comment.
    first = next((at for at, row in enumerate(uncommented) if row), None)
    if first is None:
        return _find_header(rows)
    if _holds_number(rows[first]):
        for at in range(first - 1, -1, -1):
            is_rule = not any(map(str.isalnum, "".join(rows[at])))
            if not is_rule:
                if len(rows[at]) == len(rows[first]) and not _holds_number(rows[at]):
                    return at
                break
    return _find_header(uncommented)


def _find_header(rows: Rows) -> int:
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    widest = max(map(len, filled), default=0)
    if not widest:
        raise ValueError("the file is empty")
    wide = [at for at, cells in enumerate(filled) if 2 * len(cells) > widest]
    numeric = (at for at in wide if _holds_number(filled[at]))
    data = next(numeric, len(rows))
    if data == wide[0]:
        # Notes such as "Version, 3" are as wide as a narrow table, but a blank row ends them.
        for at in wide[:20]:
            if at and not filled[at - 1] and not _holds_number(filled[at]):
                return at
        raise ValueError(
            f"row {data + 1} holds numbers, and no row above it names the columns. Name its"
            f" {len(rows[data])} columns with --names A,B,..., or call them column1, column2,"
            " ... with --no-header (names= or header=False in Python). If those numbers are the"
            f" names, use --header {data + 1}"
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
