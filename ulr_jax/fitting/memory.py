"""Refuses, before any work, a job that cannot fit in memory."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from jax.sharding import Mesh

from ulr_jax import devices
from ulr_jax.tracing import on_cpu, working_dtype

_SURELY_FITS = 2**28


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits, in bytes, of this process's control groups and of all those above them."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.is_file() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 names its controllers, and gives each a tree of its own.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            file = root / "sys/fs/cgroup" / controllers / folder / name
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                yield int(limit)


@functools.cache
def _host_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *container_limits()])


def available_bytes(mesh: Mesh | None) -> float:
    """The memory of the device in use, or of all those of the mesh."""
    if on_cpu():
        hosts = 1 if mesh is None else len({device.process_index for device in mesh.devices.flat})
        return _host_bytes() * hosts
    return devices.accelerator_bytes() * (1 if mesh is None else mesh.size)


def require_memory(needs: dict[str, int], mesh: Mesh | None = None) -> None:
    """Raises `MemoryError` unless these counts of numbers fit together.

    Each key says what would shrink its part. The counts are lower bounds, so nothing that could
    run is refused. Pass a `mesh` only for numbers that are split over it.
    """
    size = sum(needs.values()) * working_dtype().itemsize
    if size > _SURELY_FITS and size > available_bytes(mesh):
        raise MemoryError(
            f"this job needs at least {size / 1e9:,.1f} GB, and there are"
            f" {available_bytes(mesh) / 1e9:,.1f} GB: {max(needs, key=needs.__getitem__)}"
        )
