"""Process-wide set-up: devices and the compile cache."""

import contextlib
import functools
import hashlib
import logging
import os
import platform
import re
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import platformdirs

from jaxpg.errors import JaxpgError

_PATIENCE_SECONDS = 30
"""How long the other processes of a job wait for one that has fallen silent."""


def configure(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Give JAX one CPU device for each core, and a private persistent compile cache.

    `train` and the command line call this. The devices can be set only before JAX's first computation, which importing
    gymnax is, so a program that does either first calls this at its top. What the user has set is left alone.

    With a `coordinator`, as `host:port`, this process is number `process_id` of `processes` that train each run
    together. Process 0 listens on that address and no other.
    """
    flagged = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not flagged:
        with contextlib.suppress(RuntimeError):  # too late; a job that could have used the devices says so
            jax.config.update("jax_num_cpu_devices", cores())
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := private_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        warnings.showwarning = functools.partial(_mend_cache, folder, warnings.showwarning)
    if (coordinator, processes, process_id) != (None, None, None):
        _connect(coordinator or "", processes, process_id)


def _mend_cache(folder: Path, show: Callable[..., None], message: Any, *where: Any, **more: Any) -> None:
    """JAX warns of an entry that it cannot read, and compiles, but never replaces it. It names only the function."""
    damaged = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message))
    if not damaged:
        return show(message, *where, **more)
    for entry in folder.glob(f"{damaged[1]}-*"):
        try:
            zlib.decompress(entry.read_bytes())
        except (zlib.error, OSError):
            entry.unlink(missing_ok=True)
    logging.getLogger("jaxpg").warning(f"Part of the compile cache in {folder} was damaged, and is compiled again.")


def _connect(coordinator: str, processes: int | None, process_id: int | None) -> None:
    if not re.fullmatch(r".+:\d+", coordinator) or process_id is None or not 0 <= process_id < (processes or 0):
        raise JaxpgError("Several processes need a coordinator as host:port, their number, and a process id from 0.")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",  # it would leave a SLURM task only one of its node's GPUs
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_PATIENCE_SECONDS,
        shutdown_timeout_seconds=2 * _PATIENCE_SECONDS,
    )


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cores() -> int:
    """The cores that this process may run on. Not every SLURM cluster confines a task to those that it was given."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK", allowed)))


def private_cache() -> Path | None:
    """A folder that only this user can write to, or None. Its contents are run as machine code, for one processor."""
    root = platformdirs.user_cache_path("jaxpg")
    folder = root / f"xla-{hashlib.sha256(_processor().encode()).hexdigest()[:12]}"
    try:
        for path in (root, folder):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = path.stat()
            if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                return None
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else [platform.processor()]
    traits = {line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part"))}
    return " ".join([platform.machine(), *sorted(traits or lines)])


def memory_bytes() -> int:
    """The memory of one accelerator, or of the host."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or host_memory_bytes()


def host_memory_bytes() -> int:
    """The machine's, or what a container or SLURM allows of it."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in [*limits, int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20] if limit)


def hardware() -> str:
    devices, hosts = jax.local_devices(), jax.process_count()
    own = f"{cores()} CPU core{'s' * (cores() > 1)}" if on_cpu() else f"{len(devices)} x {devices[0].device_kind}"
    return own if hosts == 1 else f"{hosts} processes with {own} each"
