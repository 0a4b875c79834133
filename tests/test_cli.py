import os
import pty

import pytest

import jaxpg
from jaxpg.engine import program
from jaxpg.sweeps.overrides import parse_overrides

SMALL = ["preset=none", "num_envs=4", "num_steps=8", "hidden=[8]", "total_timesteps=320", "eval_episodes=4"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pop CartPole-v1", "Did you mean 'ppo'?"),
        ("ppo cartpole", "Did you mean 'CartPole-v1'?"),
        ("ppo CartPole-v1 gama=0.9", "Did you mean 'gamma'?"),
        ("ppo CartPole-v1 activation=rleu", "Did you mean 'relu'?"),
        ("ppo CartPole-v1 env.gravty=3", "Did you mean 'env.gravity'?"),
        ("ppo CartPole-v1,Pendulum-v1 env.gravty=3", "Did you mean 'env.gravity'?"),
        ("ppo CartPole-v1 env.gravity=high", "env.gravity must be a number; got high"),
        ("ppo CartPole-v1 gamma=0.9,1.5", "gamma must be a number, at least 0 and at most 1; got 1.5"),
        ("ppo CartPole-v1 lr=.nan", "lr must be a number"),
        ("ppo CartPole-v1 lr=0,001", "one number with a comma"),
        ("ppo CartPole-v1 total_timesteps=1,500,000", "one number with a comma"),
        ("ppo CartPole-v1 num_envs=2.5", "num_envs must be a whole number"),
        ("ppo CartPole-v1 num_minibatches=7", "num_minibatches=7 must divide"),
        ("ppo CartPole-v1 hidden=[64,0]", "hidden must be a list of whole numbers, at least 1"),
        ("ppo CartPole-v1 hidden=[64", "Cannot read the value"),
        ("ppo CartPole-v1 lr=1 LR=2", "LR is given twice"),
        ("ppo CartPole-v1 lr", "name=value"),
        ("ppo CartPole-v1 gamma=range(0,9,1e-6) seeds=2", "has 18,000,000 runs"),  # before any value is checked
        ("ppo CartPole-v1 learning_rate=0.1", "Did you mean 'lr'?"),
        ("ppo CartPole-v1 seeds=1e9", "the limit is 10,000,000"),
        ("ppo CartPole-v1 hidden=[1e6,1e6]", "Lower num_envs, num_steps or hidden"),
        ("td3 CartPole-v1", "has discrete ones. Use one of: reinforce, qac, a2c, ppo, ppo-kl, trpo."),
        ("sac toys:Unbounded", "has unbounded ones"),
        ("a2c CartPole-v1 clip_eps=0.1", "clip_eps is a setting of ppo only"),
        ("ddpg Pendulum-v1 total_timesteps=100", "nothing would be learned"),
        ("ddpg Pendulum-v1 buffer_size=2", "buffer_size must be at least"),
        ("ppo lr=3", "come before settings"),
        ("ppo nowhere:Maze", "No module named 'nowhere'"),
        ("ppo toys.py:Match", "as in toys:Match"),
        ("ppo toys:Macth", "Did you mean 'Match'?"),
        ("ppo toys:FiveValues", "gymnax's old interface"),
        ("toys:Match CartPole-v1", "is not an algorithm"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_compiles(cli, monkeypatch, tmp_path, command, message):
    monkeypatch.delattr(program, "Program")
    status, out, errors = cli("train", *command.split())
    assert (status, out, len(errors.splitlines())) == (2, "", 1)
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_values_are_read_as_people_type_them():
    networks = ["mlp", "a.b:Net(widths=(8,8),n=1)", "a:Net(n=2)"]
    assert parse_overrides([f"network={','.join(networks)}"]) == {"network": networks}
    grid = parse_overrides(["lr=1e-3, .5,0.01", "hidden=[8,8],(4,)", "total_timesteps=1_000", "anneal_lr=True"])
    assert grid == {"lr": [1e-3, 0.5, 0.01], "hidden": [[8, 8], [4]], "total_timesteps": [1000], "anneal_lr": [True]}
    algo = jaxpg.PPO(LR="1e-2", num_envs=1e2, anneal_lr="no", hidden=32, max_grad_norm="None", activation="ReLU")
    assert (
        algo.settings == jaxpg.PPO(lr=0.01, num_envs=100, hidden=(32,), max_grad_norm=None, activation="relu").settings
    )


@pytest.mark.quick
def test_train_logs_plain_lines_and_ends_with_a_table_and_the_folder(cli):
    status, out, errors = cli("train", "PPO", "toys:Constant", *SMALL, "lr=1e-3,1e-2")
    heading, first, _, times, folder = out.splitlines()
    assert status == 0
    assert heading.split()[:5] == ["algo", "env", "lr", "seeds", "eval_return"]
    assert first.split()[:5] == ["ppo", "toys:Constant", "0.001", "1", "5"]
    assert "steps/s" in times
    assert "Compiling took" in times
    assert len(jaxpg.load(folder.removeprefix("Results: ")).runs) == 2
    assert "lr=0.001,0.01" in errors
    assert "\x1b" not in errors
    assert "already holds 2 runs" in cli("train", "ppo", "toys:Constant", *SMALL, "lr=1e-3,1e-2")[2]


def test_the_exit_status_is_1_only_if_every_run_diverged(cli):
    assert cli("train", "ppo", "Pendulum-v1", *SMALL, "lr=1e38")[0] == 1
    assert cli("train", "ppo", "Pendulum-v1", *SMALL, "lr=1e38,1e-3")[0] == 0


def test_a_terminal_gets_a_bar(spawn):
    ours, theirs = pty.openpty()
    arguments = [*SMALL[:4], "total_timesteps=4e5"]
    process = spawn("-m", "jaxpg", "train", "ppo", "CartPole-v1", *arguments, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            screen += os.read(ours, 4096)
    assert process.wait() == 0
    assert all(text in screen.decode() for text in ("━", "return", "steps/s", "left"))


def test_list(cli):
    assert all(word in cli("list")[1] for word in ("ppo", "Breakout-MinAtar", "clip_eps", "eval_episodes"))
    assert "env.max_torque" in cli("list", "pendulum-v1")[1]


@pytest.mark.parametrize(
    ("arguments", "absent"), [("'--help'", "jax"), ("'train', 'ppo', 'CartPole-v1', 'gama=1'", "gymnax")]
)
def test_quick_answers_import_nothing_slow(python, arguments, absent):
    code = f"""
import atexit, sys
atexit.register(lambda: print({absent!r} in sys.modules))
sys.argv[1:] = [{arguments}]
from jaxpg.__main__ import run
run()
"""
    assert python("-c", code)[1].splitlines()[-1] == "False"


def test_importing_starts_no_back_end_and_sets_nothing(python):
    code = """
import jax
before = dict(jax.config.values)
import jaxpg
jaxpg.PPO(), jaxpg.train, jaxpg.evaluate, jaxpg.load
print(before.items() <= jax.config.values.items())
jax.config.update("jax_num_cpu_devices", 3)  # refused once the back end runs
"""
    assert python("-c", code)[:2] == (0, "True\n")
