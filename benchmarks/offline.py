"""Offline learning and off-policy estimates, judged in simulators that training never sees.

`learning` sets iql beside bc and the logs, `estimates` sets estimates beside true returns, and `peer` sets iql beside
d3rlpy's on the replay of a partly trained agent. `importing` times two sizes of table. Times need an idle machine.
Whatever is already in --root is used again.
"""

import argparse
import csv
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy import stats

from benchmarks.harness import TRAIN, note, print_table
from benchmarks.offline_tasks import TASKS, Policy, Task, true_return
from examples import warehouse
from seed_rl_lite import agents
from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.agents.commands.estimate import greedy_actions
from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.evaluation.off_policy.logs import Logs
from seed_rl_lite.storage.folder import RunFolder

PEER_REQUIREMENTS = ("torch==2.13.0", "d3rlpy==2.8.1")
CHEETAH, REPLAY_STEPS = "HalfCheetah-v5", 40_000
LATER = 1000  # Estimates come from the logs of another seed, since a policy learns the luck in its own.
NEAR = 0.01  # A policy stays near the logs if at most this share of its steps is unsupported.


def logs_of(name: str, seed: int, root: Path) -> Logs:
    """Each seed has logs of its own."""
    if not (root / f"datasets/{name}-v{seed}").exists():
        TASKS[name].write_logs(root / "table.csv", seed)
        agents.import_table(root / "table.csv", f"{name}-v{seed}", **TASKS[name].columns)
    dataset = Dataset(f"{name}-v{seed}")
    return Logs.read([(dataset, index) for index in range(len(dataset))], dataset.spaces)


def trained(agent: str, name: str, seed: int, logs: Logs, root: Path) -> Policy:
    logdir, config = root / f"{name}-{agent}-{seed}", {"bc": agents.BCConfig, "iql": agents.IQLConfig}[agent]
    if not RunFolder(logdir).is_finished():
        agents.train(config(dataset=f"{name}-v{seed}", logdir=logdir, seed=seed))
    return functools.partial(greedy_actions, agents.load_policy(logdir), logs.spaces)


def learning(given: argparse.Namespace) -> None:
    rows = []
    for name, task in TASKS.items():
        scores = []
        for seed in given.seeds:
            logs = logs_of(name, seed, given.root)
            played = [true_return(task, trained(agent, name, seed, logs, given.root)) for agent in ("bc", "iql")]
            scores.append([logs.returns.mean(), *played])
            note(f"{name}, seed {seed}: logs, bc and iql score {np.round(scores[-1])}")
        rows.append([name, *map(_by_seed, np.transpose(scores))])
    print_table(["Task", "The logs' mean", "bc", "iql"], rows)


def estimates(given: argparse.Namespace) -> None:
    from seed_rl_lite.evaluation.off_policy.estimator import Estimator

    rows, known = [], functools.cache(lambda name, policy: true_return(TASKS[name], policy))
    for name, task in TASKS.items():
        figures = []
        for seed in given.seeds:
            logs = logs_of(name, seed, given.root)
            policies = task.policies | {agent: trained(agent, name, seed, logs, given.root) for agent in ("bc", "iql")}
            estimator, numbers = Estimator(logs_of(name, seed + LATER, given.root), seed), []
            for label, policy in policies.items():
                found, truth = estimator.estimate(policy), known(name, policy)
                shown = found.reason or f"{found.mean_return:.0f} in {np.round(found.interval)}"
                note(f"{name}, seed {seed}, {label}: earns {truth:.0f}; {found.unsupported:.1%} unsupported; {shown}")
                if not found.reason:
                    numbers.append([truth, found.mean_return, *found.interval, found.unsupported])
            truths, means, low, high, unsupported = np.transpose(numbers)
            error = 100 * np.abs(means - truths)[unsupported <= NEAR].max()
            rank, held = stats.spearmanr(truths, means).statistic, np.sum((low <= truths) & (truths <= high))
            figures.append([len(truths), rank, error / np.ptp(truths), held])
        counts, ranks, errors, held = np.transpose(figures)
        with_number = f"{counts.sum():.0f} of {len(policies) * len(counts)}"
        inside = f"{held.sum():.0f} of {counts.sum():.0f}"
        rows.append([name, with_number, _by_seed(ranks, 2), _by_seed(errors), inside])
    print_table(["Task", "Got a number", "Rank correlation", "Largest error, %", "Truth in the interval"], rows)


class Logged(gym.Wrapper):
    """Appends each finished episode to a table, with its final observation."""

    def __init__(self, env: gym.Env, path: Path) -> None:
        super().__init__(env)
        self._path = path

    def reset(self, **options):
        self._seen, info = self.env.reset(**options)
        self._rows = []
        return self._seen, info

    def step(self, action):
        step = self.env.step(action)
        self._rows.append([*self._seen, *action, step[1]])
        self._seen = step[0]
        if step[2] or step[3]:
            with self._path.open("a", newline="") as file:
                episode = file.tell()
                csv.writer(file).writerows([episode, *row] for row in (*self._rows, self._seen))
        return step


def replay(root: Path) -> Dataset:
    """Makes the dataset of all that SAC sees in its first steps, and the same steps as arrays for the peer."""
    if not (root / "datasets/cheetah-replay-v0").exists():
        table, actions = root / "replay.csv", [f"a{index}" for index in range(6)]
        table.write_text(",".join(["episode", *(f"s{index}" for index in range(17)), *actions, "reward"]) + "\n")
        with tempfile.TemporaryDirectory() as logdir:
            config = agents.SACConfig(
                critic="plain", logdir=logdir, total_environment_frames=REPLAY_STEPS + 64, seed=101, num_actors=0
            )
            agents.train(config, lambda: Logged(gym.make(CHEETAH), table))
        note(agents.import_table(table, "cheetah-replay-v0", episode="episode", action=actions, reward="reward"))
    dataset = Dataset("cheetah-replay-v0")
    episodes = dataset.examples(len(dataset))
    # d3rlpy takes a truncated episode's last row as its final observation, and ignores that row's action and reward.
    padded = {
        "observations": [x["observations"] for x in episodes],
        "actions": [np.pad(x["actions"], [(0, 1), (0, 0)]) for x in episodes],
        "rewards": [np.pad(x["rewards"], (0, 1)) for x in episodes],
        "terminals": [np.zeros(len(x["observations"])) for x in episodes],
        "timeouts": [np.pad(x["truncations"], (1, 0)) for x in episodes],
    }
    np.savez(root / "replay.npz", **{key: np.concatenate(x, dtype=np.float32) for key, x in padded.items()})
    return dataset


def peer_policy(path: Path) -> Policy:
    saved = dict(np.load(path))

    def policy(leaves: list[np.ndarray]) -> list[np.ndarray]:
        x = (leaves[0] - saved["mean"]) / saved["std"]
        for layer in (0, 2, 4):
            x = x @ saved[f"arr_{layer}"].T + saved[f"arr_{layer + 1}"]
            x = np.maximum(x, 0) if layer < 4 else np.tanh(x)
        return [x]

    np.testing.assert_allclose(policy([saved["observations"]])[0], saved["actions"], atol=1e-3)
    return policy


def peer(given: argparse.Namespace) -> None:
    home, dataset = given.peers / "d3rlpy", replay(given.root)
    if not (home / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *PEER_REQUIREMENTS], check=True)
        (home / ".installed").touch()
    task, results = Task(lambda: gym.make(CHEETAH), None, {}, {}), {"iql": [], "d3rlpy": []}
    ours = ["--agent=iql", f"--dataset={dataset.name}", "--mlp_sizes=256,256", "--held_out_fraction=0"]
    script = Path(__file__).with_name("peers") / "d3rlpy_iql.py"
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as folder:
            run, actor = Path(folder, "run"), Path(folder, "actor.npz")
            theirs = [given.root / "replay.npz", actor, f"--updates={given.updates}", f"--threads={given.threads}"]
            commands = {
                "iql": [*TRAIN, *ours, f"--total_environment_frames={256 * given.updates}", f"--logdir={run}"],
                "d3rlpy": [home / "bin/python", script, *theirs],
            }
            for name, command in commands.items():
                began, before = time.monotonic(), os.times()
                subprocess.run([*command, f"--seed={seed}"], check=True, stdout=subprocess.DEVNULL, cwd=folder)
                seconds = time.monotonic() - began, sum(os.times()[2:4]) - sum(before[2:4])
                if name == "iql":
                    policy = functools.partial(greedy_actions, agents.load_policy(run), dataset.spaces)
                else:
                    policy = peer_policy(actor)
                results[name].append([true_return(task, policy, 20), *seconds])
                note(f"{name}, seed {seed}: return, seconds and processor seconds are {np.round(results[name][-1])}")
    rows = [[name, *map(_by_seed, np.transpose(figures))] for name, figures in results.items()]
    print_table([f"{given.updates:,} updates", "Return", "Seconds", "Processor seconds"], rows)


def importing(given: argparse.Namespace) -> None:
    rows = []
    for seasons in (given.seasons, 10 * given.seasons):
        with tempfile.TemporaryDirectory() as folder:
            warehouse.write_logs(table := Path(folder, "table.csv"), seasons)
            flags = [f"--table={table}", *(f"--{k}={x}" for k, x in TASKS["warehouse"].columns.items())]
            began, environment = time.monotonic(), os.environ | {"MINARI_DATASETS_PATH": folder}
            command = [TRAIN[0], "import", "--dataset=table-v0", *flags]
            _, status, used = os.wait4(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            seconds = time.monotonic() - began, used.ru_utime + used.ru_stime
            rows.append([f"{seasons * warehouse.DAYS:,}", *np.round(seconds, 1), used.ru_maxrss // 1000])
    print_table(["Rows", "Seconds", "Processor seconds", "Peak MB"], rows)


def _by_seed(values: np.ndarray, digits: int = 0) -> str:
    return f"{np.median(values):,.{digits}f} ({'; '.join(f'{x:,.{digits}f}' for x in values)})"


def main() -> None:
    parts = {"importing": importing, "learning": learning, "estimates": estimates, "peer": peer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--root", type=Path, default=Path("runs/offline"), help="Keeps the datasets and the runs.")
    parser.add_argument(
        "--peers", type=Path, default=Path(__file__).with_name(".peers"), help="Keeps the peer's environment."
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--seasons", type=int, default=2000, help="The episodes of the smaller table in `importing`.")
    parser.add_argument("--updates", type=int, default=20_000, help="The updates of each contender in `peer`.")
    parser.add_argument("--threads", type=int, default=usable_cores(), help="PyTorch's threads.")
    given = parser.parse_args()
    given.root, given.peers = given.root.absolute(), given.peers.absolute()
    given.root.mkdir(parents=True, exist_ok=True)
    os.environ["MINARI_DATASETS_PATH"] = str(given.root / "datasets")
    for part in given.parts:
        parts[part](given)


if __name__ == "__main__":
    main()
