"""Tune presets and write them to jaxpg/algorithms/presets.toml.

For each budget in turn, sampled settings are screened on two seeds and the best few are confirmed on eight more. The
first budget at which the lower quartile reaches the target wins. Tuning uses seeds from 1000 up, so that it never sees
those that scores are reported on.
"""

import argparse
import json
import tomllib
from pathlib import Path

import numpy as np

import jaxpg

SEARCH = tomllib.loads(Path(__file__).with_name("preset_search.toml").read_text())
PRESETS = Path(__file__).parents[1] / "jaxpg" / "algorithms" / "presets.toml"
NEAR_ONE = ("gamma", "gae_lambda", "noise_correlation")


def sample(space, rng):
    def draw(name, bounds):
        logs = np.sort(np.log(1 - np.array(bounds) if name in NEAR_ONE else bounds))
        value = float(f"{np.exp(rng.uniform(*logs)):.2g}")
        return round(1 - value, 6) if name in NEAR_ONE else value

    return {name: draw(name, bounds) for name, bounds in space.items()}


def returns(algo, env, candidates, seed, seeds):
    """[candidate, seed], with a diverged run below every other."""
    fixed = {"preset": None, "seed": seed, "seeds": seeds, "evals": 1, "eval_episodes": 256, "quiet": True}
    tables = [jaxpg.train(algo, env, **candidate | fixed).runs for candidate in candidates]
    return np.array([runs["eval_return"].fillna(-1e9) for runs in tables])


def tune(algo, env, samples, finalists):
    common, own = SEARCH[algo].get("all", {}), SEARCH[algo][env]
    fixed = common.get("fixed", {}) | own.get("fixed", {})
    space = {
        name: bounds for name, bounds in (common.get("space", {}) | own.get("space", {})).items() if name not in fixed
    }
    rng, best = np.random.default_rng(0), []
    for budget in own["budgets"]:
        floats = best + [sample(space, rng) for _ in range(samples - len(best))]
        candidates = [{"total_timesteps": budget} | fixed | point for point in floats]
        leaders = np.argsort(-returns(algo, env, candidates, 1000, 2).mean(1), kind="stable")[:finalists]
        confirmed = returns(algo, env, [candidates[i] for i in leaders], 1002, 8)
        quartiles = np.quantile(confirmed, 0.25, axis=1)
        winner = np.lexsort((confirmed.mean(1), quartiles))[-1]
        print(f"{algo} {env} {budget:,}: {np.sort(confirmed[winner]).round()} {floats[leaders[winner]]}", flush=True)
        if quartiles[winner] >= own.get("target", common.get("target", {}).get(env, SEARCH["targets"][env])):
            break
        best = [floats[i] for i in leaders]
    return candidates[leaders[winner]]


def store(algo, env, preset):
    presets = tomllib.loads(PRESETS.read_text())
    presets.setdefault(algo, {})[env] = preset
    lines = ["# scripts/tune_presets.py rewrites this file. It does not search the MinAtar and physics presets."]
    for algo_name, by_env in sorted(presets.items()):
        for env_name, settings in sorted(by_env.items()):
            lines += ["", f'[{algo_name}."{env_name}"]', *(f"{key} = {json.dumps(x)}" for key, x in settings.items())]
    PRESETS.write_text("\n".join(lines) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="ALGO or ALGO/ENV; by default everything")
    parser.add_argument("--samples", type=int, default=12)
    parser.add_argument("--finalists", type=int, default=2)
    args = parser.parse_args()
    jaxpg.configure()
    for algo, tables in SEARCH.items():
        for env in tables if algo != "targets" else ():
            if env != "all" and (not args.only or {algo, f"{algo}/{env}"} & set(args.only)):
                store(algo, env, tune(algo, env, args.samples, args.finalists))


if __name__ == "__main__":
    main()
