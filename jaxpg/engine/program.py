"""The compiled programs that train a tile: a stack of runs with equal shapes."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from jaxpg.algorithms.base import Algorithm, State
from jaxpg.algorithms.evaluation import evaluate
from jaxpg.algorithms.policy import Policy
from jaxpg.core import team
from jaxpg.core.tuning import tuning
from jaxpg.engine.runs import Run
from jaxpg.engine.tally import Tally
from jaxpg.envs.protocol import Env

_EVALUATION = 0xE7A1_0000
"""Folded into a run's key to give a stream that training never touches."""


class Inputs(NamedTuple):
    """What differs between the runs of a tile."""

    algo: Algorithm
    env: Env
    seed: Array


class Carry(NamedTuple):
    state: State
    tally: Tally
    sound_updates: Array
    """Updates before the first that left a parameter infinite or NaN."""


def inputs_of(runs: list[Run], evaluations: int = 0) -> Inputs:
    """The runs' settings after so many evaluations, stacked on the host."""

    def stack(*values: Any) -> np.ndarray:
        stacked = np.asarray(values, np.float32 if isinstance(values[0], int | float) else None)
        return stacked.astype(jax.dtypes.canonicalize_dtype(stacked.dtype))

    algo, env = jax.tree.map(stack, *((run.config.algo_after(evaluations), run.config.env) for run in runs))
    return Inputs(algo, env, np.array([run.seed for run in runs], np.uint32))  # type: ignore[arg-type]


@jax.jit
def start_state(inputs: Inputs) -> State:
    return inputs.algo.init(inputs.env, jax.random.key(inputs.seed))


@jax.jit
def _update(inputs: Inputs, state: State) -> tuple[State, dict[str, Array]]:
    return inputs.algo.update(inputs.env, state)


def _advance(inputs: Inputs, carry: Carry, updates: Array, new_tally: Array) -> Carry:
    """Do `updates` updates. The count is data, so that chunks of any length share one program."""

    def update(_: Array, carry: Carry) -> Carry:
        state, metrics = _update(inputs, carry.state)
        learned = jax.tree.leaves((state.actor.params, state.critic.params, state.scaling))
        zero = sum((x.ravel() * 0).sum() for x in learned)  # unless one is not finite; many times quicker than `all`
        sound = (carry.sound_updates == carry.state.updates) & (zero == 0)
        return Carry(state, carry.tally.add(metrics), carry.sound_updates + sound)

    tally = jax.tree.map(lambda x: jnp.where(new_tally, 0.0, x), carry.tally)
    return lax.fori_loop(0, updates, update, carry._replace(tally=tally))


def _assess(inputs: Inputs, state: State, episodes: int) -> tuple[Array, Policy]:
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(inputs.seed), _EVALUATION), state.updates)
    return evaluate(inputs.algo, inputs.env, state, key, episodes).mean(), inputs.algo.policy(inputs.env, state)


class Program:
    """`start`, `advance` and `assess`, compiled for tiles of one shape on one device or team of devices."""

    def __init__(self, inputs: Inputs, episodes: int, devices: np.ndarray) -> None:
        self._width = len(inputs.seed)
        self._mesh = Mesh(devices, (team.NETWORKS, team.ROWS)) if devices.size > 1 else None
        self.sharding = (
            NamedSharding(self._mesh, PartitionSpec()) if self._mesh else SingleDeviceSharding(devices.item())
        )
        self.metric_names: list[str] = []

        def start(inputs: Inputs) -> Carry:
            # A user's own network may factorise, too.
            state = (sequential_vmap(start_state) if tuning().lapack_blocks else start_state)(inputs)
            self.metric_names = sorted(jax.eval_shape(_update, inputs, state)[1])
            return Carry(state, Tally.empty(len(self.metric_names)), jnp.zeros_like(state.updates))

        with ThreadPoolExecutor() as pool:  # XLA compiles each program while Python traces the next

            def build(fn: Any, stacked: int, *args: Any, donate: tuple[int, ...] = ()) -> Any:
                spread = self._spread(fn, stacked)
                traced = jax.jit(spread, in_shardings=self.sharding, out_shardings=self.sharding, donate_argnums=donate)
                lowered = traced.lower(*args)
                return lowered.out_info, pool.submit(lowered.compile, dict(tuning().compiler_options))

            carry, started = build(start, 1, inputs)
            _, advanced = build(_advance, 2, inputs, carry, np.int32(0), np.False_, donate=(1,))
            _, assessed = build(functools.partial(_assess, episodes=episodes), 2, inputs, carry.state)
        self.start, self.advance, self.assess = started.result(), advanced.result(), assessed.result()

    def _spread(self, fn: Callable[..., Any], stacked: int) -> Callable[..., Any]:
        """`fn` over the runs in its first `stacked` arguments, and over the team if there is one."""

        def over_runs(*args: Any) -> Any:
            if self._width > 1:
                return jax.vmap(fn, [0] * stacked + [None] * (len(args) - stacked))(*args)
            # Without vmap, branches stay branches and matrix products stay plain.
            result = fn(*jax.tree.map(lambda x: x[0], args[:stacked]), *args[stacked:])
            return jax.tree.map(lambda x: x[None], result)

        if self._mesh is None:
            return over_runs
        return jax.shard_map(over_runs, mesh=self._mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Program | None = None


_slots: defaultdict[Any, Any] = defaultdict(lambda: functools.lru_cache(maxsize=64)(lambda key: _Slot()))
"""The latest programs of each device or team."""
_slots_lock = threading.Lock()


def program_for(runs: list[Run], devices: np.ndarray) -> Program:
    """The program for this tile. It is compiled once, however many threads ask."""
    config = runs[0].config
    with _slots_lock:
        slot = _slots[devices.shape, tuple(devices.flat)]((config.program_key, len(runs), matmul_precision()))
    with slot.lock:
        if slot.program is None:
            slot.program = Program(inputs_of(runs), config.options.eval_episodes, devices)
        return slot.program


def metric_names(run: Run) -> list[str]:
    """The columns of a run's curve."""
    inputs = jax.tree.map(lambda x: x[0], inputs_of([run]))
    return ["eval_return", *jax.eval_shape(_update, inputs, jax.eval_shape(start_state, inputs))[1]]


def matmul_precision() -> str:
    return jax.config.values["jax_default_matmul_precision"] or "default"
