"""Opens files of lines. A small compressed one could otherwise fill the memory with one line."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

from ulr_jax.atomic import AnyPath
from ulr_jax.files.formats import opener

MAX_LINE_BYTES = 2**24
_BLOCK_BYTES = 2**18


class _BoundedLines(io.RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._unended = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(min(len(buffer), _BLOCK_BYTES))
        last = max(block.rfind(b"\n"), block.rfind(b"\r"))
        first = min((at for at in map(block.find, b"\n\r") if at >= 0), default=len(block))
        if self._unended + first > MAX_LINE_BYTES:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        self._unended = len(block) - last - 1 + (self._unended if last < 0 else 0)
        buffer[: len(block)] = block
        return len(block)


@contextlib.contextmanager
def open_bytes(path: AnyPath) -> Iterator[IO[bytes]]:
    """The file, decompressed as its name implies. Reading a line past the limit is refused."""
    with (opener(path) or open)(path, "rb") as stream:
        yield io.BufferedReader(_BoundedLines(stream), _BLOCK_BYTES)


@contextlib.contextmanager
def open_text(path: AnyPath, encoding: str) -> Iterator[IO[str]]:
    """As `open_bytes`, decoded."""
    with open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding)
        except LookupError as error:
            raise ValueError(str(error)) from None
        yield text
