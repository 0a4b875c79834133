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
from jaxpg.core.tuning import untuned
from jaxpg.envs.spaces import Box, Discrete, Observations
from jaxpg.errors import JaxpgError
from jaxpg.networks.gru import remembering
from jaxpg.networks.models import Actor, Torso
from jaxpg.networks.registry import OwnNetwork, stored_network


class Policy(struct.PyTreeNode):
    actor: Actor = struct.field(pytree_node=False)
    actions: Discrete | Box
    params: Any
    obs_scale: tuple[Array, Array] | None
    probe: Array | None = None
    """What a user's own network made of fixed rows. It tells whether the code that loads the weights is the same."""

    def probed(self) -> Self:
        if not isinstance(self.actor.torso.network, OwnNetwork):
            return self
        rows = jnp.sin(jnp.arange(3.0 * self.observations.size)).reshape(3, -1)
        with jax.default_matmul_precision("highest"):
            features = jax.jit(self.actor.torso.apply)({"params": self.params["params"].get("torso", {})}, rows)
        return self.replace(probe=jnp.float32(features))

    @property
    def observations(self) -> Observations:
        return self.actor.torso.observations

    @property
    def recurrent(self) -> bool:
        return self.actor.torso.network == "gru"

    def __call__(self, obs: Any) -> Array:
        """Greedy environment actions for a batch of raw observations."""
        if self.recurrent:
            raise JaxpgError("This policy has a memory. Use policy.step(policy.initial_state(n), obs, done).")
        return self.step(self.initial_state(0), obs, False)[1]

    def initial_state(self, n: int) -> Array:
        """The memory of `n` environments at the start of an episode. A feed-forward policy's is empty."""
        return jnp.zeros((n, self.actor.torso.hidden[-1] if self.recurrent else 0))

    def step(self, memory: Array, obs: Any, done: Any) -> tuple[Array, Array]:
        """The next memory and the actions. `done` marks environments whose `obs` begins a new episode."""
        return _step(self, memory, *(np.asarray(x) if isinstance(x, list) else x for x in (obs, done)))

    def act(self, memory: Array, obs: Array, done: Any = False) -> tuple[Array, Array]:
        """`step` for encoded observations."""
        if jax.export.is_symbolic_dim(obs.shape[0]):  # an export, which runs on any back end and any batch
            with untuned():
                return self._act(memory, obs, done)
        return self._act(memory, obs, done)

    def _act(self, memory: Array, obs: Array, done: Any) -> tuple[Array, Array]:
        obs = obs if self.obs_scale is None else normalize(obs, *self.obs_scale)
        if not self.recurrent:
            policy: Any = self.actor.apply(self.params, obs)
            return memory, self.actions.to_env(policy.mode())
        expected = obs.shape[0], self.actor.torso.hidden[-1]
        if memory.shape != expected or np.shape(done) not in (expected[:1], ()):
            got = f"{memory.shape} and {np.shape(done)}"
            raise JaxpgError(f"Expected a memory of shape {expected} and done of shape {expected[:1]}; got {got}.")
        memory = jnp.where(jnp.asarray(done, bool)[..., None], 0.0, memory)
        policy, after = remembering(self.actor, self.params, obs, {"actor": memory})
        return after["actor"], self.actions.to_env(policy.mode())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `__call__`, or `step` if there is a memory: as ONNX if the name ends in .onnx, or for `jax.export`."""
        from jaxpg.algorithms.export import export

        export(self, Path(path).expanduser())

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A description that JSON can hold, and the arrays by name."""
        description = {
            "network": str(self.actor.torso.network),
            "hidden": self.actor.torso.hidden,
            "activation": self.actor.torso.activation,
            "head": self.actor.head,
            "size": self.actor.size,
            "obs_shapes": self.observations.shapes,
            "obs_categories": self.observations.categories,
            "obs_names": self.observations.names,
        }
        arrays = traverse_util.flatten_dict(self.params, sep="/")
        if isinstance(self.actions, Box):
            arrays |= {"action_low": self.actions.low, "action_high": self.actions.high}
        if self.obs_scale is not None:
            arrays |= {"obs_mean": self.obs_scale[0], "obs_std": self.obs_scale[1]}
        return description, arrays | ({} if self.probe is None else {"probe": self.probe})

    @classmethod
    def from_arrays(cls, description: dict[str, Any], arrays: dict[str, Any]) -> Self:
        tree = traverse_util.unflatten_dict({name: jnp.asarray(x) for name, x in arrays.items()}, sep="/")
        size = description["size"]
        shapes, names = tuple(map(tuple, description["obs_shapes"])), tuple(description.get("obs_names", ()))
        observations = Observations(shapes, tuple(description["obs_categories"]), names)
        layers = tuple(description["hidden"]), description["activation"]
        policy = cls(
            Actor(Torso(stored_network(description["network"]), *layers, observations), description["head"], size),
            Box(tree["action_low"], tree["action_high"]) if "action_low" in tree else Discrete(size),
            {"params": tree["params"]},
            (tree["obs_mean"], tree["obs_std"]) if "obs_mean" in tree else None,
        ).probed()
        if (now := policy.probe) is not None:
            then = arrays["probe"]
            if now.shape != then.shape or np.abs(now - then).max() > 0.05 * np.abs(then).max():  # room for bfloat16
                raise JaxpgError(f"{description['network']} has changed since this policy was trained with it.")
        return policy


@jax.jit
def _step(policy: Policy, memory: Array, obs: Any, done: Any) -> tuple[Array, Array]:
    return policy.act(memory, policy.observations.encode(obs), done)
