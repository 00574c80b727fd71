"""seed-rl-lite beside its peers on the same work. Run it on an idle machine.

The first round tries each of a peer's settings, and later rounds repeat the best one.
"""

import argparse
import contextlib
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import ENDLESS, PARTS, TRAIN, Timing, measure, note, print_table
from seed_rl_lite.actors.config import usable_cores
from seed_rl_lite.envs.config import EnvConfig
from seed_rl_lite.envs.group import make_group
from seed_rl_lite.envs.source import resolve
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.runs.folder import RunFolder

US = "seed-rl-lite"
SCRIPTS = Path(__file__).with_name("peers")
PEERS = {  # What to install, and what to run.
    "sb3": ("stable-baselines3==2.9.2 gymnasium[mujoco] ale-py", "baselines.py stable_baselines3 {work}"),
    "sbx": ("sbx-rl==0.28.0 gymnasium[mujoco] ale-py", "baselines.py sbx {work}"),
    "sample-factory": ("sample-factory==2.1.1", "factory.py"),
}
THREADS = ["--threads=1", f"--threads={usable_cores()}"]


class Work(NamedTuple):
    env: EnvConfig
    num_envs: int
    flags: str
    peers: dict[str, list[str]]  # The settings to try.
    first_steps: int = 0


WORKS = {
    "A": Work(
        EnvConfig(env_name="CartPole-v1", vectorization="python"),
        64,
        "--unroll_length=32 --batch_size=64",
        {"sb3": THREADS, "sbx": [""], "sample-factory": ["--serial", "--workers=1", "--workers=2"]},
    ),
    "B": Work(EnvConfig(env_name="CartPole-v1"), 512, "--unroll_length=32 --batch_size=64", {}),
    "C": Work(
        EnvConfig(env_name="HalfCheetah-v5"),
        8,
        "--agent=ppo --unroll_length=256 --batch_size=8 --num_epochs=10 --minibatch_size=64",
        {"sb3": [*THREADS, "--subprocesses"], "sbx": ["", "--subprocesses"]},
    ),
    "D": Work(
        EnvConfig(env_name="ALE/Pong-v5"),
        16,
        "--preset=atari --unroll_length=16 --batch_size=16",
        {"sb3": [f"{t} --env_threads={usable_cores()}" for t in THREADS], "sbx": [f"--env_threads={usable_cores()}"]},
    ),
    "E": Work(
        EnvConfig(env_name="Pendulum-v1"),
        1,
        "--agent=sac --batch_size=256 --updates_per_step=1 --replay_buffer_min_size=100",
        {"sb3": THREADS, "sbx": ["--train_freq=1", "--train_freq=8"]},
        first_steps=110,
    ),
}


def peer_command(peers: Path, name: str, work: str) -> list[str]:
    requirements, invocation = PEERS[name]
    python, installed = peers / name / "bin/python", peers / name / ".installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", peers / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch==2.13.0", *requirements.split()], check=True)
        installed.touch()
    script, *arguments = invocation.format(work=work).split()
    return [str(python), str(SCRIPTS / script), *arguments]


def environment_rate(work: Work) -> float:
    """One core, with random actions."""
    source = resolve(work.env)
    with contextlib.closing(make_group(source, Steps.allocate(source, work.num_envs), 0, (0,))) as group:
        actions = [[source.spaces.action.sample() for _ in range(work.num_envs)] for _ in range(50)]
        group.start()
        steps, seconds = 0, 0.0
        for turn in range(10**9):
            group.steps.action[0][:] = actions[turn % 50]
            steps += int((~group.steps.done).sum())
            began = time.perf_counter()
            group.step()
            seconds += time.perf_counter() - began
            if seconds > 1.5:
                break
    return steps / seconds


def time_work(name: str, peers: Path, rounds: int, seconds: float) -> dict[str, list[Timing]]:
    work = WORKS[name]
    ours = [*TRAIN, ENDLESS, f"--env_name={work.env.env_name}", f"--vectorization={work.env.vectorization}"]
    candidates = {US: [[*ours, f"--num_envs={work.num_envs}", *work.flags.split()]]}
    for peer, settings in work.peers.items():
        candidates[peer] = [[*peer_command(peers, peer, name), *setting.split()] for setting in settings]
    timings: dict[str, list[Timing]] = {contender: [] for contender in candidates}
    for _ in range(rounds):
        for contender, commands in candidates.items():
            tried = [(measure(command, seconds, first_steps=work.first_steps), command) for command in commands]
            for timing, command in tried:
                note(f"{name} {contender}: {timing.rate:,.0f}/s, {timing.stolen:.0%} stolen  {shlex.join(command[2:])}")
            best, command = max(tried, key=lambda pair: pair[0].rate)
            candidates[contender] = [command]
            timings[contender].append(best)
    return timings


def race(peers: Path, seeds: int) -> None:
    """The whole command, imports to exit, until the last 100 episodes of CartPole-v1 average 475."""
    commands = {
        US: [*TRAIN, "--env_name=CartPole-v1", "--target_return=475"],
        "sb3": peer_command(peers, "sb3", "race"),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for seed in range(1, seeds + 1):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as logdir:
                began = time.monotonic()
                status = subprocess.run([*command, f"--seed={seed}", f"--logdir={logdir}"], capture_output=True)
                took = time.monotonic() - began
                reached = (
                    status.returncode == 0 and RunFolder(logdir).read_metrics()[-1].get("episode_return", 475) >= 475
                )
            times[name].append(took if reached else float("inf"))
    medians = {name: statistics.median(values) for name, values in times.items()}
    print_table(
        ["To 475 on CartPole-v1", "Seconds, by seed", "Median", "Ratio"],
        [
            [name, ", ".join(f"{t:.1f}" for t in times[name]), f"{median:.1f}", f"{median / medians['sb3']:.2f}"]
            for name, median in medians.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--works", nargs="+", default=[*WORKS, "race"], choices=[*WORKS, "race"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4.0, help="Of steady training in each run.")
    parser.add_argument("--peers", type=Path, default=Path(__file__).with_name(".peers"), help="Their environments.")
    given = parser.parse_args()
    rows, profiles, fastest_peer = [], [], {}
    for name in (name for name in WORKS if name in given.works):
        timings = time_work(name, given.peers, given.rounds, given.seconds)
        rates = {who: statistics.median(timing.rate for timing in runs) for who, runs in timings.items()}
        fastest_peer[name] = max((rate for who, rate in rates.items() if who != US), default=fastest_peer.get("A"))
        for who, runs in timings.items():
            spread = f"{min(t.rate for t in runs):,.0f} to {max(t.rate for t in runs):,.0f}"
            ratio = f"{rates[who] / fastest_peer[name]:.2f}" if fastest_peer[name] else ""
            rows.append(
                [name, who, f"{rates[who]:,.0f}", spread, ratio, f"{statistics.median(t.start_up for t in runs):.1f}"]
            )
        rows.append([name, "environments alone, one core", f"{environment_rate(WORKS[name]):,.0f}", "", "", ""])
        shares = [statistics.median(timing.shares[part] for timing in timings[US]) for part in PARTS]
        profiles.append([name, *(f"{share:.0%} ({share / rates[US] * 1e6:,.1f} µs)" for share in shares)])
    if rows:
        print_table(["Work", "Who", "Steps a second", "Range", "Ratio to the fastest peer", "Start-up, s"], rows)
        print_table(["Share of our time (for a step)", *PARTS], profiles)
    if "race" in given.works:
        race(given.peers, seeds=5)


if __name__ == "__main__":
    main()
