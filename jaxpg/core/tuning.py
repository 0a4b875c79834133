"""Every choice that is made for speed and depends on the back end. None of them changes a random stream.

The CPU values are measured. The accelerator values leave the work to XLA and are untuned.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Tuning:
    block_rows: int | None = None
    """Networks run over blocks of at most this many rows, so that activations stay in cache."""
    vector_rows: int = 0
    """A batch this small is multiplied one row at a time: a matrix product would mostly multiply padding."""
    narrow_inputs: int = 0
    """Inputs with this few features are copied to [features, batch], which makes their weights' gradient quicker."""
    own_derivatives: bool = False
    """Layers and activations state their derivatives in the forms that XLA's CPU kernels are quickest at."""
    patch_products: bool = False
    """Convolutions are matrix products over copies of their patches. XLA's own gradient is many times slower."""
    lapack_blocks: bool = False
    """A batched factorisation holds one of XLA's threads while it waits for the others. If all do, XLA hangs."""
    skip_resets: bool = False
    """Branch around resets on steps that need none. On an accelerator a branch makes the host wait."""
    tile_runs: int = 2048
    """The most runs under one vmap."""
    tile_rows: int = 1 << 20
    """Runs join a vmap until one vector step brings this many rows of work, past which its fixed cost is small."""
    refit_tiles: bool = True
    """Compile a narrower tile for the few runs that a search has left. It can change rounding, so the CPU does not."""
    team_rows: int | None = None
    """Idle cores help with a run when there are this many rows of gradients between two exchanges."""
    bench_envs: tuple[int, ...] = (64, 1024, 16_384, 65_536)
    bench_runs: tuple[int, ...] = (1, 16, 256)
    """The sizes that `bench` tries unless it is given others."""
    compiler_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)


_DAY = 86_400
_CPU = Tuning(
    block_rows=512,
    vector_rows=4,
    narrow_inputs=16,
    own_derivatives=True,
    patch_products=True,
    lapack_blocks=jax.version.__version_info__ < (0, 11, 1),
    skip_resets=True,
    tile_runs=8,
    tile_rows=32,
    refit_tiles=False,
    team_rows=2048,
    bench_envs=(16, 128, 1024),
    bench_runs=(1, 8),
    compiler_options={
        "xla_cpu_prefer_vector_width": 512,
        "xla_backend_optimization_level": 1,  # compiles a quarter sooner, and runs as fast
        # By default XLA aborts the process when one core waits 40 s for another, as it does after Ctrl-Z.
        "xla_cpu_collective_call_warn_stuck_seconds": 7 * _DAY,
        "xla_cpu_collective_call_terminate_timeout_seconds": 7 * _DAY,
        "xla_cpu_collective_timeout_seconds": 7 * _DAY,
    },
)


_plain = contextvars.ContextVar("plain", default=False)


def tuning() -> Tuning:
    return _CPU if jax.default_backend() == "cpu" and not _plain.get() else Tuning()


@contextlib.contextmanager
def untuned() -> Iterator[None]:
    """Code that is traced inside is the same on every back end."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)
