"""One kind of error for whatever is wrong with a file."""

import contextlib
import csv
import lzma
import os
import zlib
from collections.abc import Iterator

from ulr_jax.atomic import AnyPath

_DAMAGE = (EOFError, OverflowError, csv.Error, lzma.LZMAError, zlib.error)


class FileError(ValueError):
    """A file cannot be used. The message names the file, the place and the cause."""


@contextlib.contextmanager
def blaming(path: AnyPath) -> Iterator[None]:
    """Turns the errors of reading a file, or of using its contents, into a `FileError`."""
    try:
        yield
    except (FileError, BrokenPipeError):
        raise
    except UnicodeError as error:
        raise FileError(
            f"{os.fspath(path)}: not {getattr(error, 'encoding', 'readable')} text. Save it as"
            " UTF-8, or set the encoding option, such as cp1252 or utf-16"
        ) from error
    except (OSError, ValueError, *_DAMAGE) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise FileError(f"{os.fspath(path)}: {cause}") from error
