"""Printing. Text from files is shown as it is: never as markup, never as control codes."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_REPORTS = 10.0
# JAX reports a load from its cache as a compilation too, but that is over sooner than this.
_SECONDS_OF_COMPILING = 0.3
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


def _printable(text: object) -> str:
    return _CONTROL_CODES.sub("?", str(text))


def show(text: object = "") -> None:
    """Results, on standard output."""
    print(_printable(text))


def tell(message: str) -> None:
    """One line that is not a result, on standard error."""
    print("ulr-jax:", _printable(" ".join(message.split())), file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table whose first column names the rows. It is never cut to the terminal's width."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, name in enumerate(header):
        table.add_column(Text(_printable(name)), justify="right" if at else "left")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    # Writing by itself, rich would answer a closed pipe with exit status 1.
    lines = Console(width=10_000).render_lines(table, pad=False)
    print("\n".join("".join(piece.text for piece in line) for line in lines))


def show_frame(table: "pd.DataFrame") -> None:
    """A data frame, with its numbers to five digits."""
    texts = table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.5g}")
    show_table(list(table.columns), texts.to_numpy().tolist())


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    """On a terminal, says once that the wait is for the compiler."""
    if not sys.stderr.isatty():
        yield
        return
    from jax import monitoring

    said = threading.Event()
    timers: list[threading.Timer] = []

    def say() -> None:
        said.set()
        tell("compiling for data of this shape; a later run will be quicker")

    def started(event: str, value: float, **_: str | int) -> None:
        if event == _COMPILE_EVENT and not said.is_set():
            timers.append(threading.Timer(_SECONDS_OF_COMPILING, say))
            timers[-1].start()

    def ended(event: str, duration_secs: float, **_: str | int) -> None:
        while event == _COMPILE_EVENT and timers:
            timers.pop().cancel()

    monitoring.register_scalar_listener(started)
    monitoring.register_event_duration_secs_listener(ended)
    try:
        yield
    finally:
        ended(_COMPILE_EVENT, 0)
        monitoring.unregister_scalar_listener(started)
        monitoring.unregister_event_duration_listener(ended)


@contextlib.contextmanager
def progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the count done: a bar on a terminal, else occasional lines."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def report(done: int) -> None:
            nonlocal last
            if done < total and time.monotonic() - last >= _SECONDS_BETWEEN_REPORTS:
                last = time.monotonic()
                tell(f"{name}: {done:,} of {total:,} repeats")

        yield report
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    label = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(label, *columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(_printable(name), total=total)
        yield lambda done: bar.update(task, completed=done)
