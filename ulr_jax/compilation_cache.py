"""JAX's persistent cache of compiled programs, kept sound and bounded."""

import contextlib
import importlib
import json
import os
import re
import sys
import zlib
from pathlib import Path

from ulr_jax.atomic import AnyPath, replacing

MAX_BYTES = 2**29
_ENTRY = re.compile(r".+-[0-9a-f]{64}-(cache|trace)")
_CHECKED = "ulr-jax-checked.json"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def use_compilation_cache(folder: AnyPath | None = None) -> Path | None:
    """Keeps compiled programs on disk, so that a later process need not trace or compile them.

    Call it before the first fit. It changes JAX's settings for the whole process. Each call deletes
    damaged entries, which JAX would never replace, and the least recently used beyond 512 MiB.
    The entries are code that will be run: do not share the folder with users you do not trust.

    Args:
        folder: Where to keep them. By default, the folder that JAX has been given, as by
            `JAX_COMPILATION_CACHE_DIR`, whose size is then JAX's affair; or else `ulr-jax/compiled`
            in the user's cache folder.

    Returns:
        The folder; or None if it is remote, or if the default one cannot be written.

    Raises:
        OSError: If the folder that was asked for cannot be made.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    from ulr_jax import stored_traces

    configured = jax.config.values["jax_compilation_cache_dir"]
    chosen: Path | None
    if folder is not None:
        chosen = Path(folder).expanduser().absolute()
        chosen.mkdir(0o700, parents=True, exist_ok=True)
    elif configured is not None:
        chosen = Path(configured) if configured and "://" not in configured else None
    else:
        chosen = cache_folder("compiled")
    threshold = "jax_persistent_cache_min_compile_time_secs"
    if jax.config.values[threshold] == 1:  # JAX's default skips most of a fit's programs.
        jax.config.update(threshold, 0.0)
    stored_traces.folder = chosen
    if chosen is None:
        return None
    if own := configured is None or folder is not None:
        compilation_cache.set_cache_dir(os.fspath(chosen))
        compilation_cache.reset_cache()  # JAX reads the setting only once.
    with contextlib.suppress(OSError):  # A cache that can only be read is still of use.
        _tend(chosen, MAX_BYTES if own else None)
    return chosen


def cache_folder(name: str) -> Path | None:
    """A folder within the user's cache folder that can be written to, or None."""
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual
    try:
        root = Path(base).expanduser() / "ulr-jax"
        root.mkdir(0o700, parents=True, exist_ok=True)  # Private, as it holds code that is run.
        (root / name).mkdir(exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return root / name if os.access(root / name, os.W_OK) else None


def _tend(folder: Path, most_bytes: int | None) -> None:
    """Deletes the damaged entries, and the stalest. Each is checked again only if it changes."""
    try:
        checked = dict(json.loads((folder / _CHECKED).read_bytes()))
    except (OSError, TypeError, ValueError):
        checked = {}
    entries = {}
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another process may be tending too.
            if _ENTRY.fullmatch(path.name):
                entries[path] = path.stat()
    sound, total = {}, 0
    for path, stat in sorted(entries.items(), key=lambda e: -max(e[1].st_atime, e[1].st_mtime)):
        mark = [stat.st_size, stat.st_mtime_ns]
        total += stat.st_size
        with contextlib.suppress(FileNotFoundError):
            fits = most_bytes is None or total <= most_bytes
            if fits and (checked.get(path.name) == mark or _is_whole(path.read_bytes())):
                sound[path.name] = mark
            else:
                path.unlink()
    if sound != checked:
        with replacing(folder / _CHECKED) as stream:
            stream.write(json.dumps(sound).encode())


def _is_whole(entry: bytes) -> bool:
    """JAX compresses an entry with zlib, or with Zstandard where it finds that."""
    decompress = zlib.decompress
    if entry.startswith(_ZSTD_MAGIC):
        name = "compression.zstd" if sys.version_info >= (3, 14) else "zstandard"
        try:
            decompress = importlib.import_module(name).decompress
        except ImportError:
            return True  # Another environment's, which this one will never read.
    try:
        decompress(entry)
    except Exception:  # Each library has an error type of its own.
        return False
    return True
