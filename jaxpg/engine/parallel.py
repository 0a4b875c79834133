"""The engine's use of devices, for a user's own loop."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxpg.algorithms.base import Algorithm
from jaxpg.core import team
from jaxpg.core.tuning import tuning
from jaxpg.engine.backend import configure
from jaxpg.engine.placement import helpful_team
from jaxpg.engine.plan import tile_width
from jaxpg.errors import JaxpgError

_LANES = "jaxpg_lanes"


def parallel(run: Callable[..., Any], algo: Algorithm) -> Any:
    """`jax.jit(jax.vmap(run))`, divided among the devices as `train` would divide runs of `algo`.

    The first axis of every argument counts the runs. Only the sizes in `algo` matter. The result sets compiler options,
    so it cannot go inside another `jit` or `scan`.
    """
    configure()

    @functools.partial(jax.jit, compiler_options=dict(tuning().compiler_options))
    def all_runs(*args: Any) -> Any:
        counts = {jnp.shape(x)[:1] for x in jax.tree.leaves(args)}
        if len(counts) != 1 or counts & {(), (0,)}:
            raise JaxpgError("Each argument needs a first axis with an entry for each run, even if there is one run.")
        (count,), devices = counts.pop(), np.array(jax.local_devices(), object)
        members = helpful_team([algo], count)
        members = members if math.prod(members) * count <= len(devices) else (1, 1)
        lanes = min(count, len(devices) // math.prod(members))
        width = tile_width(algo, count, lanes, count)
        padded = np.minimum(np.arange(math.ceil(count / (lanes * width)) * lanes * width), count - 1)

        def lane(args: Any) -> Any:
            if width == 1:
                return lax.map(lambda own: run(*own), args)
            tiles = jax.tree.map(lambda x: x.reshape(len(x) // width, width, *x.shape[1:]), args)
            return jax.tree.map(lambda x: lax.collapse(x, 0, 2), lax.map(lambda own: jax.vmap(run)(*own), tiles))

        used = devices[: lanes * math.prod(members)].reshape(lanes, *members)
        mesh, by_lane = Mesh(used, (_LANES, team.NETWORKS, team.ROWS)), jax.P(_LANES)
        spread = jax.shard_map(lane, mesh=mesh, in_specs=by_lane, out_specs=by_lane, check_vma=False)
        return jax.tree.map(lambda x: x[:count], spread(jax.tree.map(lambda x: x[padded], args)))

    return all_runs
