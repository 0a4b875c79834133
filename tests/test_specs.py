import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxpg
from jaxpg.sweeps.overrides import parse_overrides
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.spec import Halving, read_spec

GRID = """\
program: train.py
command: [python3, "${program}"]
method: grid
metric:
  name: eval_return
  goal: maximize
parameters:
  ALGO: {value: ppo}
  ENV:
    values: ["CartPole-v1"]
  NUM_ENVS:
    values: [16, 64]
  LR:
    values: [5e-04, 1.0e-3, .003]
  TOTAL_TIMESTEPS: {value: 1e5}
  ANNEAL_LR: {value: True}
  SEED:
    values: [0, 1, 2]
"""
HEAD = "parameters:\n  algo: ppo\n  env: CartPole-v1\n"


@pytest.fixture
def trials(tmp_path):
    def read(content, *overrides):
        (tmp_path / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Search(read_spec(tmp_path / "s.yaml", list(parse_overrides(overrides).items()))).batches[0]

    return read


def ids(trials):
    return [run.id for trial in trials for run in trial.runs]


def column(trials, name):
    return [trial.config.settings[name] for trial in trials]


@pytest.mark.quick
def test_a_wandb_grid_is_every_combination_on_every_seed(trials):
    found = trials(GRID)
    assert column(found, "num_envs") == [16] * 3 + [64] * 3
    assert column(found, "lr") == [0.0005, 0.001, 0.003] * 2
    assert set(column(found, "total_timesteps")) == {100_000}
    assert [run.seed for run in found[0].runs] == [0, 1, 2]


@pytest.mark.parametrize(
    "content",
    [
        GRID.encode("utf-8-sig"),
        GRID.encode("utf-16"),
        GRID.replace("\n", "\r\n"),
        GRID.replace(" ", "\N{NO-BREAK SPACE}"),
        GRID.replace("method: grid", "Method: GRID").replace("values", "Values").replace("ppo", "PPO"),
        GRID.replace("[16, 64]", '["16", "64"]').replace("5e-04", "'5e-04'").replace("True", "yes"),
        GRID.replace("  ANNEAL_LR: {value: True}", "  <<: {ANNEAL_LR: {value: True}, LR: {value: 1}}"),
        json.dumps(
            {
                "seeds": 3,
                "parameters": {"algo": "ppo", "env": "CartPole-v1", "total_timesteps": 1e5, "anneal_lr": True}
                | {"num_envs": {"values": [16, 64]}, "lr": {"values": [5e-4, 1e-3, 3e-3]}},
            },
            indent="\t",
            separators=(",", ":"),
        ),
    ],
    ids=["bom", "utf16", "crlf", "nbsp", "case", "quoted", "merge", "json"],
)
def test_a_file_as_people_save_it_gives_the_same_runs(trials, content):
    assert ids(trials(content)) == ids(trials(GRID))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "methd: grid", "line 4: Unknown key 'methd'. Did you mean 'method'"),
        (HEAD + "method: bays", "line 4: .* Did you mean 'bayes'"),
        (HEAD + "method: random", "line 4: method random needs run_cap"),
        (HEAD + "  lr: 1\n  LR: 2", "line 5: LR is given twice, also at line 4"),
        (HEAD + "  seeds: 2\nseeds: 3", "line 5: seeds is given twice"),
        (HEAD + "  gama: {value: 1}", "line 4: .* Did you mean 'gamma'"),
        (HEAD + "  env.gravty: {value: 1}", "line 4: .* Did you mean 'env.gravity'"),
        (HEAD + "  env.gravity: {values: [1, high]}", "line 4: env.gravity must be a number"),
        (HEAD + "  gamma: {values: [0.9, 2]}", "line 4: gamma must be"),
        (HEAD + "  hidden: [32, 64]", "line 4: hidden is ambiguous"),
        (HEAD + "  lr:\n    value: 1\n    values: [1]", "line 6: lr is constant, which takes value but not values"),
        (HEAD + "  lr: {valeus: [1]}", "line 4: .* Did you mean 'values'"),
        (HEAD + "  lr: {values: []}", "line 4: values has no values"),
        (HEAD + "  lr: {values: 0.1}", "line 4: values must be a list"),
        (HEAD + "  lr: {values: [0,001]}", "line 4: .* one number with a comma"),
        (HEAD + "  lr: {value: 0,5}", "line 4: .* one number with a comma"),
        (HEAD + "  lr: {min: 0.1}", "line 4: lr needs"),
        (HEAD + "  lr: {min: 0.1, max: 0.01}", "line 4: lr has its min"),
        (HEAD + "  lr: {min: 0.01, max: 0.1}", "line 4: lr has a continuous distribution"),
        (HEAD + "  lr: {distribution: log_uniform_values, min: 0, max: 1}", "line 4: min must be a number, above 0"),
        (HEAD + "  lr: {values: [1, 2], probabilities: [0.5, 0.9]}", "line 4: .* add up to 1"),
        (HEAD + "  num_envs: {min: 4.0, max: 64.0}", "line 4: num_envs is a whole number"),
        (HEAD + "  gamma: {min: 0.9, max: 1.5}\nmethod: random\nrun_cap: 9", "line 4: gamma must be"),
        (HEAD + "  seed: {values: [0, 1]}\nseeds: 2", "line 4: .* overlap"),
        (HEAD + "  seed: {min: 0, max: 999}\nmethod: random\nrun_cap: 9", "line 4: .* the same seeds"),
        (HEAD + "early_terminate: {type: hyperband}", "line 4: early_terminate needs"),
        (HEAD + "early_terminate: {min_iter: 10}", "would stop nothing"),
        (HEAD + "metric: {name: entrpy}", "Did you mean 'entropy'"),
        (HEAD + "pbt: {every: 2}", "line 4: method grid has no use"),
        (HEAD + "earlier: [{until: 2, num_envs: 4}]", "line 4: `earlier` can change only"),
        (HEAD + "  lr: [1", "line 4: not valid YAML"),
        (HEAD + "  lr: !!python/name:os.system ''", "line 4: not valid YAML"),
        ("algo: ppo", "line 1: algo belongs under `parameters`"),
        ("parameters: {algo: ppo}", "names no env"),
        ("", "is not a sweep spec"),
        (HEAD + "  lr: " + "[" * 20 + "]" * 20, "nested at most 16 deep"),
        (HEAD + "  lr: " + "[" * 5000, "nested more than 16 deep"),
        (HEAD + "  lr: &a {value: *a}", "nested at most 16 deep"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(12)), "200,000 values"),
        (HEAD + "#" * 1_000_000, "larger than 1,000,000 bytes"),
        pytest.param(HEAD + "  lr: {values: [" + "1," * 400_000 + "]]]", "200,000 values", id="not even parsed"),
        (HEAD + "  num_envs: {min: 1, max: 1" + "0" * 23 + "}", "max must be a whole number, above"),
        (HEAD + "  num_envs: {min: 1, max: 1000000000000}", "the limit is 10,000,000"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_in_a_file_is_named_with_its_line(trials, text, message):
    with pytest.raises(jaxpg.JaxpgError, match=message):
        trials(text)


def test_overrides_replace_the_file_s_values(trials):
    found = trials(GRID, "lr=range(0.1,0.4,0.1)", "num_envs=8", "seeds=2", "gamma=0.5,0.9", "run_cap=5")
    assert list(zip(column(found, "lr"), column(found, "gamma"), strict=True)) == [
        (0.1, 0.5), (0.1, 0.9), (0.2, 0.5), (0.2, 0.9), (0.3, 0.5),
    ]  # fmt: skip
    assert [run.seed for run in found[0].runs] == [0, 1]
    assert [run.seed for run in trials(HEAD + "seeds: 3", "seed=range(4,9,2)")[0].runs] == [4, 6, 8]
    spec = read_spec({"early_terminate": {"min_iter": 1}}, [("early_terminate.eta", [2]), ("metric.name", ["entropy"])])
    assert (spec.halving.eta, spec.halving.min_iter, spec.metric.goal) == (2, 1, "minimize")
    assert read_spec({"early_terminate": {"min_iter": 1}}, [("early_terminate", ["none"])]).halving is None


def test_nested_parameters_and_swept_algorithms_and_environments(trials):
    text = "parameters:\n  algo: {values: [ppo, a2c]}\n  clip_eps: {values: [0.1, 0.3]}\n  env: {parameters: {g: 3}}"
    found = trials(text, "env=Pendulum-v1,CartPole-v1")
    assert column(found, "algo") == ["ppo"] * 4 + ["a2c"] * 2
    assert [trial.config.settings.get("env.g") for trial in found] == [3, 3, None, None, 3, None]


@pytest.mark.parametrize(
    ("keys", "reference"),
    [
        ({"min": 1.0, "max": 3}, stats.uniform(1, 2)),
        ({"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-2}, stats.loguniform(1e-5, 1e-2)),
        ({"distribution": "log_uniform", "min": -9, "max": -2}, stats.loguniform(math.exp(-9), math.exp(-2))),
        ({"distribution": "inv_log_uniform", "min": 2, "max": 9}, stats.loguniform(math.exp(-9), math.exp(-2))),
        ({"distribution": "inv_log_uniform_values", "min": 0.1, "max": 5}, stats.loguniform(0.1, 5)),
        ({"distribution": "normal", "mu": 3, "sigma": 2}, stats.norm(3, 2)),
        ({"distribution": "log_normal", "mu": 1}, stats.lognorm(1, scale=math.e)),
        ({"distribution": "beta", "a": 2, "b": 5}, stats.beta(2, 5)),
        ({"min": 0, "max": 10}, stats.randint(0, 11)),
        ({"values": [0, 1], "probabilities": [0.2, 0.8]}, stats.bernoulli(0.8)),
    ],
)
def test_distributions_have_the_quantiles_of_scipy_s(keys, reference):
    parameter, draws = read_spec({"parameters": {"x": keys}}).parameters["x"].value, (np.arange(50) + 0.5) / 50
    np.testing.assert_allclose(sorted(map(parameter.at, draws)), reference.ppf(draws), rtol=1e-5)


def test_quantised_and_near_one_distributions():
    def at(draws, **keys):
        return [read_spec({"parameters": {"x": keys}}).parameters["x"].value.at(draw) for draw in draws]

    assert at([0, 0.5, 1], distribution="one_minus_log_uniform_values", min=0.9, max=0.999) == [0.9, 0.99, 0.999]
    assert at([0.04, 0.06, 0.31], distribution="q_uniform", min=0, max=1, q=0.1) == [0, 0.1, 0.3]
    assert at([0, 0.5, 1], distribution="q_log_uniform_values", min=9, max=169, q=16) == [16, 32, 176]


def test_samples_depend_only_on_the_parameters_and_the_sampler_seed(trials):
    lr, gamma = "  lr: {min: 0.0, max: 1.0}\n", "  gamma: {min: 0.0, max: 1.0}\n"
    keys = "method: random\nrun_cap: 200\n"
    first = trials(HEAD + lr + gamma + keys)
    assert ids(trials(HEAD + gamma + lr + keys, "run_cap=5")) == ids(first[:5])
    assert column(trials(HEAD + lr + keys, "seed=7", "seeds=2"), "lr") == column(first, "lr")
    assert not set(column(trials(HEAD + lr + keys, "sampler_seed=1"), "lr")) & set(column(first, "lr"))
    assert abs(np.corrcoef(column(first, "lr"), column(first, "gamma"))[0, 1]) < 0.2
    assert sorted(column(trials(HEAD + keys, "num_envs=4,8,16"), "num_envs")) == [4, 8, 16]
    two = "  num_envs: {distribution: q_uniform, min: 64, max: 128, q: 64}\n"
    assert sorted(column(trials(HEAD + two + keys), "num_envs")) == [64, 128]


def test_rungs_are_wandb_s_bands():
    assert Halving(3, 3, None, None).rungs(100) == [3, 9, 27, 81]
    assert Halving(3, None, 27, 2).rungs(27) == [3, 9]
    assert Halving(2, 1, None, None).rungs(8) == [1, 2, 4]


@given(st.integers(-50, 50), st.integers(1, 40), st.integers(1, 30))
def test_a_range_of_decimals_has_no_rounding_error(start, length, step):
    text = f"x=range({start / 100},{(start + length * step) / 100},{step / 100})"
    assert list(parse_overrides([text])["x"]) == [(start + i * step) / 100 for i in range(length)]
