"""Scores sets, graphs, limits on cost, privileged critics and recurrent SAC, from the exports of three seeds.

python -m benchmarks.real_tasks [sets graphs limits cheetah critics memory] [--logdir=DIR] [--seeds=11,12,13]

A finished run is not trained again, so the same command continues after an interruption.
"""

import argparse
import functools
import json
import math
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tasks import Dispatch
from seed_rl_lite import agents
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.storage.folder import RunFolder

_EPISODES = 200
Row = tuple[str, list[float]]


class Runs:
    """Trains and scores one setting on each seed, in this process."""

    def __init__(self, root: Path, seeds: list[int]) -> None:
        self._root, self._seeds = root, seeds

    def train(self, name: str, agent: str, task: str, frames: int, **settings: Any) -> list[Path]:
        folders = [self._root / name / f"seed-{seed}" for seed in self._seeds]
        env = task if "-v" in task else f"benchmarks.tasks:{task}-v0"
        for seed, folder in zip(self._seeds, folders, strict=True):
            if not RunFolder(folder).is_finished():
                own = {"logdir": folder, "seed": seed, "total_environment_frames": frames, "num_actors": 0}
                agents.train(AGENTS[agent](**own | settings), env)
        return folders


def scores(folders: list[Path], key: str = "mean_return", episodes: int = _EPISODES, **env_kwargs: Any) -> list[float]:
    """Returns one score of each run's export."""
    return [_evaluated(folder, episodes, json.dumps(env_kwargs))[key] for folder in folders]


@functools.cache
def _evaluated(folder: Path, episodes: int, env_kwargs: str) -> dict[str, Any]:
    return agents.evaluate(folder, num_episodes=episodes, env_kwargs=json.loads(env_kwargs))


def steps_until(folders: list[Path], metric: str, level: float) -> list[float]:
    """Returns the steps after which each run's `metric` first reached `level`."""
    curves = [RunFolder(folder).read_metrics() for folder in folders]
    return [next((x["steps"] for x in rows if (x.get(metric) or -math.inf) >= level), math.inf) for rows in curves]


def played(choose: Callable[[np.ndarray], Any], **sizes: int) -> float:
    """Returns the mean return on `Dispatch` of a rule that chooses from the jobs' profits."""
    env, total = Dispatch(**sizes), 0.0  # type: ignore[arg-type]
    for seed in range(2000):
        env.reset(seed=seed)
        total += sum(env.step(choose(env.profits()))[1] for _ in range(10))
    return total / 2000


def sets(runs: Runs) -> Iterator[Row]:
    many, rng = {"min_jobs": 40, "max_jobs": 40}, np.random.default_rng(0)
    rule, rule_40 = played(np.argmax), played(np.argmax, **many)
    random, random_40 = (played(lambda x: rng.integers(len(x)), **sizes) for sizes in ({}, many))
    yield "Dispatch: the greedy rule and random play, then both with 40 jobs", [rule, random, rule_40, random_40]
    shared = {"discounting": 0.5, "eval_episodes": 200}
    folders = runs.train("sets", "ppo", "Dispatch", 12_000, action_set="jobs", eval_every_frames=1000, **shared)
    yield "Set policy: return", scores(folders)
    yield "Set policy: steps to 95% of the rule", steps_until(folders, "eval/return", 0.95 * rule)
    yield "Set policy: return with 40 jobs", (returns := scores(folders, "mean_return", _EPISODES, **many))
    yield "Its share of the rule's lead over random", [(x - random_40) / (rule_40 - random_40) for x in returns]
    padded = {"env_kwargs": {"padded": True}, "eval_every_frames": 10_000}
    folders = runs.train("padded", "ppo", "Dispatch", 200_000, **padded, **shared)
    yield "Padded MLP: return after 200,000 steps", scores(folders)
    yield "Padded MLP: steps to 95% of the rule", steps_until(folders, "eval/return", 0.95 * rule)


def graphs(runs: Runs) -> Iterator[Row]:
    folders = runs.train("graphs", "ppo", "TwoHops", 6_000, action_set="ring", discounting=0.5)
    yield "TwoHops: return, of at most 10", scores(folders)


def limits(runs: Runs) -> Iterator[Row]:
    best = math.sqrt(50 * 2 * math.log(16) / 3.75)
    small = {"critic": "plain", "mlp_sizes": (64, 64), "batch_size": 128}
    for agent, frames, settings in (("ppo", 150_000, {}), ("vtrace", 150_000, {}), ("sac", 20_000, small)):
        for unit in (1, 1000):
            own = {"cost_limit": 2 * unit, "env_kwargs": {"cost_unit": unit}, "discounting": 0.9, **settings}
            folders, name = runs.train(f"{agent}-{unit}", agent, "Haul", frames, **own), f"Haul, {agent}, cost x {unit}"
            yield f"{name}: cost / limit", [x / 2 / unit for x in scores(folders, "episode_cost")]
            yield f"{name}: return / best", [x / best for x in scores(folders)]


def cheetah(runs: Runs) -> Iterator[Row]:
    settings = {"env_wrappers": "benchmarks.tasks:Speeding", "cost_limit": 50, "num_envs": 8, "discounting": 0.99}
    folders = runs.train("cheetah", "ppo", "HalfCheetah-v5", 200_000, eval_every_frames=10_000, **settings)
    yield "HalfCheetah: steps above 1 m/s, with a limit of 50", scores(folders, "episode_cost", 20)
    yield "HalfCheetah: return", scores(folders, episodes=20)


def critics(runs: Runs) -> Iterator[Row]:
    shared = {"discounting": 0.5, "info_keys": "hits"}
    for name, own in (("privileged", {"critic_keys": "gust"}), ("plain", {"env_kwargs": {"reveals": False}})):
        folders = runs.train(name, "ppo", "Gusts", 60_000, **own, **shared)
        yield f"Gusts, {name} critic: steps until training episodes have 16 hits", steps_until(folders, "info/hits", 16)
        yield f"Gusts, {name} critic: hits", scores(folders, "info/hits")


def memory(runs: Runs) -> Iterator[Row]:
    folders = runs.train("memory", "sac", "BlindPendulum", 15_000, core="gru", mlp_sizes=(64, 64))
    yield "Pendulum without its velocity: return", scores(folders)


def main() -> None:
    parts = {part.__name__: part for part in (sets, graphs, limits, cheetah, critics, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. The default is all.")
    parser.add_argument("--logdir", type=Path, default=Path("runs/real-tasks"))
    parser.add_argument("--seeds", default="11,12,13")
    options = parser.parse_args()
    runs = Runs(options.logdir, list(map(int, options.seeds.split(","))))
    for name in options.parts or parts:
        for title, values in parts[name](runs):
            row = {"what": title, "median": statistics.median(values), "all": [round(x, 3) for x in values]}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
