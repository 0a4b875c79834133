"""A trained policy that stands alone: no environment and no algorithm is needed to use or store it."""

import os
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct, traverse_util
from jax import Array

from jaxpg.core.moments import normalize
from jaxpg.envs.spaces import Box, Discrete, Observations
from jaxpg.networks.models import MLP, Actor


class Policy(struct.PyTreeNode):
    actor: Actor = struct.field(pytree_node=False)
    observations: Observations = struct.field(pytree_node=False)
    actions: Discrete | Box
    params: Any
    obs_scale: tuple[Array, Array] | None

    def __call__(self, obs: Any) -> Array:
        """Greedy environment actions for a batch of raw observations."""
        return _act(self, np.asarray(obs) if isinstance(obs, list) else obs)

    def initial_state(self, n: int) -> Array:
        """The memory of `n` environments at the start of an episode. A feed-forward policy's is empty."""
        return jnp.zeros((n, 0))

    def step(self, memory: Array, obs: Any, done: Array) -> tuple[Array, Array]:
        """The next memory and the actions. `done` marks environments whose `obs` begins a new episode."""
        return memory, self(obs)

    def act(self, obs: Array) -> Array:
        """Greedy environment actions for encoded observations."""
        policy: Any = self.actor.apply(self.params, obs if self.obs_scale is None else normalize(obs, *self.obs_scale))
        return self.actions.to_env(policy.mode())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `__call__` for batches of any size: as ONNX if the name ends in .onnx, or else for `jax.export`."""
        from jaxpg.algorithms.export import export

        export(self, Path(path).expanduser())

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A description that JSON can hold, and the arrays by name."""
        description = {
            "network": "mlp",
            "hidden": self.actor.torso.hidden,
            "activation": self.actor.torso.activation,
            "head": self.actor.head,
            "size": self.actor.size,
            "obs_shapes": self.observations.shapes,
            "obs_categories": self.observations.categories,
        }
        arrays = traverse_util.flatten_dict(self.params, sep="/")
        if isinstance(self.actions, Box):
            arrays |= {"action_low": self.actions.low, "action_high": self.actions.high}
        if self.obs_scale is not None:
            arrays |= {"obs_mean": self.obs_scale[0], "obs_std": self.obs_scale[1]}
        return description, arrays

    @classmethod
    def from_arrays(cls, description: dict[str, Any], arrays: dict[str, Any]) -> Self:
        tree = traverse_util.unflatten_dict({name: jnp.asarray(x) for name, x in arrays.items()}, sep="/")
        size = description["size"]
        return cls(
            Actor(MLP(tuple(description["hidden"]), description["activation"]), description["head"], size),
            Observations(tuple(map(tuple, description["obs_shapes"])), tuple(description["obs_categories"])),
            Box(tree["action_low"], tree["action_high"]) if "action_low" in tree else Discrete(size),
            {"params": tree["params"]},
            (tree["obs_mean"], tree["obs_std"]) if "obs_mean" in tree else None,
        )


@jax.jit
def _act(policy: Policy, obs: Any) -> Array:
    return policy.act(policy.observations.encode(obs))
