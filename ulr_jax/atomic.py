"""Writing a file so that no reader, and no crash, ever finds half of it."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

type AnyPath = str | os.PathLike[str]


def is_stream(path: AnyPath) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which must never be replaced."""
    descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    return descriptor or (os.path.exists(path) and not os.path.isfile(path))


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of `path` once the block has ended without error."""
    if is_stream(path):
        with open(path, "ab") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
