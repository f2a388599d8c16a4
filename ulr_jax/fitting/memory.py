"""Refuses, before any work, a job that cannot fit in memory."""

import functools
import os
from pathlib import Path

import jax

from ulr_jax.tracing import on_cpu, working_dtype

_SURELY_FITS = 2**28


@functools.cache
def _host_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    allowed = container.read_text().strip() if container.is_file() else "max"
    return min(physical, int(allowed)) if allowed.isdigit() else physical


def available_bytes() -> float:
    """The memory of all devices together, since a job may be spread over them."""
    if on_cpu():
        return _host_bytes() * jax.process_count()
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", float("inf")) * jax.device_count()


def require_memory(needs: dict[str, int]) -> None:
    """Raises `MemoryError` unless these counts of numbers fit together.

    Each key says what would shrink its part. The counts are lower bounds, so nothing that could
    run is refused.
    """
    size = sum(needs.values()) * working_dtype().itemsize
    if size > _SURELY_FITS and size > available_bytes():
        raise MemoryError(
            f"this job needs at least {size / 1e9:,.1f} GB, and there are"
            f" {available_bytes() / 1e9:,.1f} GB: {max(needs, key=needs.__getitem__)}"
        )
