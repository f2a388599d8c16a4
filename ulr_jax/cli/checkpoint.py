"""The finished blocks of a sweep, on disk, from which a killed run resumes."""

import contextlib
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np

from ulr_jax.atomic import replacing

Block = dict[str, np.ndarray]
_BLOCKS = "ulr-jax-block-*.npz"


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
        self.folder, self._record = folder, folder / "ulr-jax-sweep.json"
        self._settings = json.loads(json.dumps(settings))

    def __enter__(self) -> Self:
        """Claims the folder before any work, or refuses one that another sweep has claimed."""
        self._made_folder = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with open(self._record, "x", encoding="utf-8") as stream:  # Only one process can.
                stream.write(json.dumps(self._settings, indent=1))
        except FileExistsError:
            self._refuse_other_settings()
        return self

    def __exit__(self, *_: object) -> None:
        # A command that fails at once must not block its own correction.
        if not any(self.folder.glob(_BLOCKS)):
            self._record.unlink(missing_ok=True)
            if self._made_folder:
                self.remove()

    def _refuse_other_settings(self) -> None:
        try:
            earlier = dict(json.loads(self._record.read_bytes()))
        except (TypeError, ValueError):
            raise ValueError(f"{self._record}: damaged; delete the folder to start anew") from None
        changes = [
            "other data" if name == "data" else f"{name} {earlier.get(name)}, not {value}"
            for name, value in self._settings.items()
            if earlier.get(name) != value
        ]
        if changes:
            raise ValueError(
                f"{self.folder}: cannot resume a sweep that had {'; '.join(changes)}. Repeat its"
                " command, use another folder, or delete that one to start anew"
            )

    def _file(self, data_set: int, first_repeat: int) -> Path:
        return self.folder / f"ulr-jax-block-{data_set}-{first_repeat}.npz"

    def _owner(self, data_set: int, first_repeat: int) -> str:
        """What a block holds to prove which sweep it is of, and which part."""
        identity = json.dumps([self._settings, data_set, first_repeat], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()

    def read(self, data_set: int, first_repeat: int) -> Block | None:
        """A block, or None if it is missing, damaged or another's, and must be computed."""
        try:
            with open(self._file(data_set, first_repeat), "rb") as stream, np.load(stream) as file:
                block = dict(file)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        return block if str(block.pop("owner", "")) == self._owner(data_set, first_repeat) else None

    def write(self, data_set: int, first_repeat: int, block: dict[str, Any]) -> None:
        with replacing(self._file(data_set, first_repeat)) as stream:
            np.savez(stream, owner=self._owner(data_set, first_repeat), **block)

    def remove(self) -> None:
        """Deletes its own files, and the folder if it holds no others."""
        for pattern in (_BLOCKS, ".ulr-jax-*.partial", self._record.name):
            for file in self.folder.glob(pattern):
                file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()
