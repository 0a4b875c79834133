"""Seeded property tests of the parsers, the planner and the shuffle. Those of returns are in test_core.py."""

import contextlib
import io
import itertools
import json

import jax
import numpy as np
from helpers import grid_runs
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import jaxpg
from jaxpg.core.shuffle import permutation
from jaxpg.engine.plan import Plan, tile_width
from jaxpg.settings import settings_of, show
from jaxpg.sweeps.overrides import parse_overrides
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.spec import read_spec

DECLARED = settings_of(jaxpg.PPO)
VALID = st.fixed_dictionaries(
    {},
    optional={
        "lr": st.floats(0, 1e30),
        "critic_lr": st.none() | st.floats(0, 1),
        "total_timesteps": st.integers(1, 10**15),
        "anneal_lr": st.booleans(),
        "hidden": st.lists(st.integers(1, 512), max_size=3).map(tuple),
        "activation": st.sampled_from(DECLARED["activation"].choices),
    },
)
PIECES = [*"[](){},:=-.\"'!?|>%@`#~ \n\té01", "1e3", "none", "true", "range(", ".nan", ".inf", "!!int ", "2001-13-01"]
ATOMS = (
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.sampled_from(["", "x", "1e-3", "none", "normal"])
)
KEYS = st.sampled_from(["value", "values", "min", "max", "distribution", "q", "probabilities", "parameters", "name"])
JUNK = st.recursive(ATOMS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))
SPEC_KEYS = ["method", "metric", "early_terminate", "pbt", "seed", "seeds", "test_seeds", "earlier", "sampler_seed"]


@given(VALID, st.sampled_from([str.lower, str.upper, str.title]))
def test_settings_survive_being_shown_and_typed_again(values, case):
    typed = parse_overrides(f"{case(name)}={show(value)}" for name, value in values.items())
    assert jaxpg.PPO(**{name: x for name, (x,) in typed.items()}).settings == jaxpg.PPO().settings | values


@settings(max_examples=500)
@given(st.sampled_from(list(DECLARED)), st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_any_typed_value_is_refused_clearly_or_becomes_a_settled_one(name, text):
    with contextlib.suppress(jaxpg.JaxpgError):
        for value in itertools.islice(parse_overrides([f"{name}={text}"])[name], 3):
            checked = DECLARED[name].check(value)
            assert DECLARED[name].check(checked) == checked


def config_ids(spec):
    return [trial.config.id for trial in Search(read_spec(spec)).batches[0]]


@given(VALID, st.sampled_from([str.lower, str.upper]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_spec_means_the_same_as_a_dict_as_json_and_as_yaml(tmp_path_factory, values, case, encoding):
    fixed = {"algo": "ppo", "env": "CartPole-v1", "preset": None} | values
    spec = json.loads(json.dumps({case("parameters"): {case(name): {"value": x} for name, x in fixed.items()}}))
    YAML(typ="safe").dump(spec, block := io.StringIO())
    expected = [grid_runs(jaxpg.PPO(**values), "CartPole-v1")[0].config.id]
    assert config_ids(spec) == expected
    for text in (json.dumps(spec), block.getvalue()):
        path = tmp_path_factory.getbasetemp() / "été 1.yaml"
        path.write_text(text, encoding, newline="\r\n")
        assert config_ids(path) == expected


@settings(max_examples=500)
@given(st.sampled_from([*SPEC_KEYS, "lr", "hidden", "num_envs", "env.gravity", "algo", "env", "network"]), JUNK)
def test_any_value_in_a_spec_is_refused_clearly_or_gives_runs_within_the_cap(key, value):
    spec = {"method": "random", "run_cap": 3, "parameters": {"algo": "ppo", "env": "CartPole-v1"}}
    (spec if key in SPEC_KEYS else spec["parameters"])[key] = value
    with contextlib.suppress(jaxpg.JaxpgError):
        assert 1 <= len(config_ids(spec)) <= 3


@given(st.integers(1, 40), st.sets(st.sampled_from([4, 8, 64]), min_size=1), st.sets(st.integers(0, 3), min_size=1))
def test_the_planner_puts_each_run_in_one_tile_among_its_like(seeds, num_envs, levels):
    runs = grid_runs("ppo", "CartPole-v1", seeds=[seeds], num_envs=list(num_envs), lr=[1e-3, 1e-2], preset=[None])
    plan, progress = Plan(runs), dict(zip(runs, itertools.cycle(levels)))
    tiles = plan.cut(runs, {run.config.id: plan.shapes[run.config.program_key].width for run in runs}, progress.get)
    assert sorted(run.id for tile in tiles for run in tile.runs) == sorted(run.id for run in runs)
    for tile in tiles:
        assert len(tile.runs) <= tile.width
        assert len({(run.config.algo.num_envs, progress[run], tile.updates) for run in tile.runs}) == 1


@given(st.integers(1, 10**6), st.integers(1, 64), st.integers(0, 20), st.sampled_from([1, 4, 16, 4096]))
def test_tiles_fit_in_memory_and_give_no_lane_more_than_its_share(runs, lanes, room, num_envs):
    assert 1 <= tile_width(jaxpg.PPO(num_envs=num_envs), runs, lanes, room) <= min(max(room, 1), -(-runs // lanes))


@settings(max_examples=10)
@given(st.integers(1, 20_000), st.integers(0, 2**31 - 1))
def test_a_shuffle_of_any_size_is_a_permutation(n, seed):
    assert (np.sort(jax.jit(permutation, static_argnums=1)(jax.random.key(seed), n)) == np.arange(n)).all()
