"""Runs a command, and turns its errors and warnings into single lines."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from ulr_jax.cli.arguments import parse
from ulr_jax.cli.terminal import announcing_compilation, tell
from ulr_jax.compilation_cache import use_compilation_cache


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 for bad input. Bad usage exits with 2."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if "jax" not in sys.modules:  # A program that has loaded JAX keeps its own settings.
            use_compilation_cache()
        command = importlib.import_module(f"ulr_jax.cli.{arguments.command}")
        with warnings.catch_warnings(), announcing_compilation():
            warnings.simplefilter("default", UserWarning)
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation")
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            command.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again at exit.
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 141
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return 1
    except (ValueError, MemoryError) as error:
        tell(f"error: {str(error) or 'out of memory'}")
        return 1
    except RuntimeError as error:
        # XLA has one class for all its errors, and puts their code first.
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        cause = str(error).splitlines()[0].partition(": ")[2]
        tell(f"error: the device ran out of memory: use fewer rows or columns. {cause}")
        return 1
    except KeyboardInterrupt:
        tell("interrupted")
        return 130
    return 0
