"""The finished blocks of a sweep, on disk, from which a killed run resumes."""

import contextlib
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ulr_jax.atomic import replacing

Block = dict[str, np.ndarray]


def digest(*arrays: np.ndarray | None) -> str:
    """Changes if any shape or value does."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(b"none" if array is None else str(array.shape).encode())
        if array is not None:
            total.update(np.ascontiguousarray(array, float).data)
    return total.hexdigest()


class Checkpoint:
    """A folder of blocks. Each file appears whole or not at all, whenever the process dies."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        """Refuses a folder that other settings or data have written to."""
        self.folder, self._record = folder, folder / "ulr-jax-sweep.json"
        self._settings = settings = json.loads(json.dumps(settings))
        self._started = self._record.exists()
        if not self._started:
            return
        try:
            earlier = dict(json.loads(self._record.read_bytes()))
        except (TypeError, ValueError):
            raise ValueError(f"{self._record}: damaged; delete the folder to start anew") from None
        changes = [
            "other data" if name == "data" else f"{name} {earlier.get(name)}, not {value}"
            for name, value in settings.items()
            if earlier.get(name) != value
        ]
        if changes:
            raise ValueError(
                f"{folder}: cannot resume a sweep that had {'; '.join(changes)}. Repeat its"
                " command, or delete that folder to start anew"
            )

    def _file(self, data_set: int, first_repeat: int) -> Path:
        return self.folder / f"ulr-jax-block-{data_set}-{first_repeat}.npz"

    def read(self, data_set: int, first_repeat: int) -> Block | None:
        """A block, or None if it is missing or damaged and must be computed."""
        if not self._started:
            return None
        try:
            with open(self._file(data_set, first_repeat), "rb") as stream, np.load(stream) as block:
                return dict(block)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def write(self, data_set: int, first_repeat: int, block: dict[str, Any]) -> None:
        # Only now, so that a command that fails at once does not block its own correction.
        if not self._started:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._remove_blocks()  # Nothing vouches for them.
            with replacing(self._record) as stream:
                stream.write(json.dumps(self._settings, indent=1).encode())
            self._started = True
        with replacing(self._file(data_set, first_repeat)) as stream:
            np.savez(stream, **block)

    def _remove_blocks(self) -> None:
        for pattern in ("ulr-jax-block-*.npz", ".ulr-jax-*.partial"):
            for file in self.folder.glob(pattern):
                file.unlink(missing_ok=True)

    def remove(self) -> None:
        """Deletes its own files, and the folder if it holds no others."""
        self._remove_blocks()
        self._record.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()
