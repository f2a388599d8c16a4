"""The user's cache folder, which holds compiled programs and unfinished sweeps."""

import os
import sys
from pathlib import Path


def cache_folder(name: str) -> Path | None:
    """A folder that can be written to, or None."""
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or usual
    try:
        root = Path(base).expanduser() / "ulr-jax"
        root.mkdir(0o700, parents=True, exist_ok=True)  # Private, as it holds code that is run.
        (root / name).mkdir(exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return root / name if os.access(root / name, os.W_OK) else None


def use_compilation_cache() -> None:
    """Sets JAX's defaults, unless the caller is a program that has loaded JAX with its own."""
    if "jax" in sys.modules:
        return
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := cache_folder("compiled")):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
