"""Playing a saved policy on its environment, or on a variant of it."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpg.algorithms.evaluation import episode_returns
from jaxpg.algorithms.policy import Policy
from jaxpg.envs import checks, registry, vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.source import Source
from jaxpg.errors import JaxpgError
from jaxpg.names import reference_to
from jaxpg.results.files import writing
from jaxpg.results.manifest import typable
from jaxpg.results.tables import Results
from jaxpg.settings import Setting

MOST_FRAMES = 200
_PLAYBACK = 0x91A7_0000
"""Folded into the key, so that no episode is one that training or its evaluations saw."""


def play(
    results: Results,
    run_id: str | None,
    settings: dict[str, Any],
    episodes: int,
    seed: int,
    gif: str | os.PathLike[str] | None,
) -> tuple[str, np.ndarray]:
    """The run that was chosen, and its returns. See `Results.evaluate`."""
    episodes = Setting(0, bounds={"at_least": 1, "at_most": 10_000_000}, name="episodes", kind=int).check(episodes)
    seed = Setting(0, bounds={"at_least": 0, "below": 2**32}, name="seed", kind=int).check(seed)
    if gif is not None and Path(gif).suffix.lower() != ".gif":
        raise JaxpgError(f"The picture's name must end in .gif; got {gif}.")
    settings = {name.lower(): value for name, value in settings.items()}
    given = settings.get("env")
    if not isinstance(given, str | None):
        settings["env"] = registry.make_env(given).name if _is_object(given) else reference_to(given)
    changes = {name: value for name, value in settings.items() if name.startswith("env.")}
    trained_with = {
        name for name in results.varied if name in changes and results.runs[name].isin([changes[name]]).any()
    }
    run_id = run_id or results.best_run({n: x for n, x in settings.items() if n not in changes or n in trained_with})
    policy = results.policy(run_id, network=settings.get("network"))
    config_id = run_id.rpartition("-")[0]
    env = _environment(results.configs[config_id], results.own_envs.get(config_id) if given is None else given, changes)
    if _interface(env) != _interface(policy):
        raise JaxpgError(f"{', '.join(changes)} changes the observations or actions, so the policy no longer fits.")
    key = jax.random.fold_in(jax.random.key(seed), _PLAYBACK)
    if gif is not None:
        with writing(Path(gif)):
            env.draw(*_episode(policy, env, key), Path(gif).expanduser())
    return run_id, np.asarray(jax.jit(episode_returns, static_argnums=3)(policy, env, key, episodes))


def _interface(side: Env | Policy) -> Any:
    return side.observations.shapes, side.observations.categories, type(side.actions), side.actions.size


def _is_object(env: Any) -> bool:
    """Whether it brings its own parameters, as no name, class or function does."""
    return not (isinstance(env, str | None) or (callable(env) and Source(env).is_factory))


def _environment(config: dict[str, Any], given: Any, changes: dict[str, Any]) -> Env:
    """An object is taken as it is. A name or a class is built with the stored parameters."""
    name = config["settings"]["env"]
    own = {key[4:]: value for key, value in typable(config["settings"]).items() if key.startswith("env.")}
    if _is_object(given):
        env = registry.make_env(given)
    elif config.get("env_object"):
        raise JaxpgError(f"The policy was trained on an object of {name}. Pass that to results.evaluate(env=...).")
    elif callable(given):
        env = registry.make_env(given, **own)
    elif ":" in name and given != name:  # nothing in a folder may choose code to run
        raise JaxpgError(f"The policy was trained on {name}, which is code to import. To allow that, add env={name}.")
    else:
        env = registry.make_env(name, **own)
    env = registry.make_env(env, **{key[4:]: value for key, value in changes.items()})
    checks.check_shapes(env)
    return env


def _episode(policy: Policy, env: Env, key: jax.Array) -> tuple[list[Any], list[float]]:
    """The first states of one episode, and the return so far at each."""

    @jax.jit
    def advance(memory: jax.Array, obs: jax.Array, state: Any, key: jax.Array) -> Any:
        memory, action = policy.act(memory, obs)
        return memory, vector.step(env, key[None], state, action)

    first, *keys = jax.random.split(key, MOST_FRAMES)
    obs, state = jax.jit(vector.reset)(env, first[None])
    memory, states, returns = policy.initial_state(1), [state], [0.0]
    for key in keys:
        memory, step = advance(memory, obs, states[-1], key)
        if (step.terminated | step.truncated).item():
            break
        obs = step.obs
        states.append(step.state)
        returns.append(returns[-1] + step.reward.item())
    return [jax.tree.map(lambda x: x[0], state) for state in states], returns
