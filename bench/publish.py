"""Measures the docs' tables again, and writes them in: `python -m bench.publish [WORD ...]`.

A table follows a comment that holds its command, such as `<!-- bench.terms bias -->`. Where a
command prints several tables, the comments that repeat it take them in turn. With words, only the
commands that hold one of them are run. Timings need an idle machine.
"""

import argparse
import collections
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TABLE = r"(?:^\|.*\n)+"
MARKED = re.compile(rf"^(<!-- (bench\b.*) -->\n\n?){TABLE}", re.MULTILINE)


def tables_of(command):
    print(f"python -m {command}", file=sys.stderr, flush=True)
    words = [sys.executable, "-m", *shlex.split(command)]
    output = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return re.findall(TABLE, output, re.MULTILINE)


def refreshed(text, wanted, run=tables_of):
    """The page, with new tables for the commands that are `wanted`."""
    found, seen = {}, collections.Counter()

    def replace(marked):
        comment, command = marked.groups()
        if not wanted(command):
            return marked[0]
        if command not in found:
            found[command] = run(command)
        seen[command] += 1
        return comment + found[command][seen[command] - 1]

    return MARKED.sub(replace, text)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    failed = []
    for page in sorted((ROOT / "docs").glob("*.md")):
        for command in dict.fromkeys(m[2] for m in MARKED.finditer(page.read_text("utf-8"))):
            if any(word in command for word in words):
                # Each is written as it ends, so that a later failure loses nothing.
                try:
                    page.write_text(refreshed(page.read_text("utf-8"), command.__eq__), "utf-8")
                except subprocess.CalledProcessError:
                    failed.append(command)
    sys.exit(f"Failed, and left as they were: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
