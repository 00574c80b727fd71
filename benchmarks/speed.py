"""seed-rl-lite beside its peers on the same work. Run it on an idle machine.

The first round tries each of a peer's settings, and later rounds repeat the best one.
"""

import argparse
import compileall
import contextlib
import functools
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import seed_rl_lite.agents
from benchmarks.harness import ENDLESS, PARTS, TRAIN, Timing, checked_out, measure, note, print_table
from benchmarks.seeds import print_seeds
from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.storage.folder import RunFolder

US, INLINE = "seed-rl-lite", "seed-rl-lite --num_actors=0"
FIRST_RUN = "seed-rl-lite, with an empty compile cache"
GPU_SCALE = 16  # On a GPU, environments and batches are this many times as large, for us and the peers alike.
SCRIPTS, FLAG_FILES = Path(__file__).with_name("peers"), Path(__file__).with_name("works")
TORCH, SUITES = "torch==2.13.0", "gymnasium[mujoco] ale-py"
PEERS = {  # What to install, and what to run.
    "sb3": (f"{TORCH} stable-baselines3==2.9.2 {SUITES}", "baselines.py stable_baselines3 {benchmark}"),
    "sbx": (f"{TORCH} sbx-rl==0.28.0 {{jax}} {SUITES}", "baselines.py sbx {benchmark}"),
    "sample-factory": (f"{TORCH} sample-factory==2.1.1", "factory.py"),
    "rejax": ("rejax==0.1.3 gymnax==0.0.9 {jax}", "rejax_ppo.py"),
    "rltools": ("rltools[mkl]==2.2.1 gymnasium", "rltools_sac.py"),  # It runs on the CPU only, and needs g++.
}
THREADS = ["--threads=1", f"--threads={usable_cores()}"]


class Benchmark(NamedTuple):
    env: RuntimeConfig
    sizes: dict[str, int]  # The flags that grow on a GPU.
    flag_file: str | None  # In `works`. It names every setting that shapes the work, so that no new default moves it.
    peers: dict[str, list[str]]  # The settings to try.
    first_steps: int = 0
    inline: bool = False  # Whether to time it with --num_actors=0 too.


BENCHMARKS = {
    "default-cartpole": Benchmark(RuntimeConfig(env_name="CartPole-v1"), {}, None, {}, inline=True),
    "vtrace-cartpole": Benchmark(
        RuntimeConfig(env_name="CartPole-v1", vectorization="python"),
        {"num_envs": 64, "batch_size": 64},
        "vtrace.cfg",
        {"sb3": THREADS, "sbx": [""], "sample-factory": ["--serial", "--workers=1", "--workers=2"]},
        inline=True,
    ),
    "vtrace-vector": Benchmark(
        RuntimeConfig(env_name="CartPole-v1"),
        {"num_envs": 512, "batch_size": 64},
        "vtrace.cfg",
        {"rejax": ["--iterations=1", "--iterations=8"]},
    ),
    "ppo-halfcheetah": Benchmark(
        RuntimeConfig(env_name="HalfCheetah-v5"),
        {"num_envs": 8, "batch_size": 8, "minibatch_size": 64},
        "ppo.cfg",
        {"sb3": [*THREADS, "--subprocesses"], "sbx": ["", "--subprocesses"]},
        inline=True,
    ),
    "vtrace-pong": Benchmark(
        RuntimeConfig(env_name="ALE/Pong-v5"),
        {"num_envs": 16, "batch_size": 16},
        "pong.cfg",
        {"sb3": [f"{t} --env_threads={usable_cores()}" for t in THREADS], "sbx": [f"--env_threads={usable_cores()}"]},
    ),
    "sac-pendulum": Benchmark(
        RuntimeConfig(env_name="Pendulum-v1"),
        {"batch_size": 256},
        "sac.cfg",
        {"sb3": THREADS, "sbx": ["--train_freq=1", "--train_freq=8"]},
        first_steps=110,
    ),
    "sac-small": Benchmark(
        RuntimeConfig(env_name="Pendulum-v1"),
        {"batch_size": 100},
        "sac-small.cfg",
        {"rltools": [*THREADS, "--nomkl"]},
        first_steps=110,
    ),
}


def peer_command(given: argparse.Namespace, name: str, benchmark: str) -> list[str]:
    requirements, invocation = PEERS[name]
    home = given.peers / (name if given.device == "cpu" else f"{name}-gpu")
    python, installed = home / "bin/python", home / ".installed"
    if not installed.exists():
        wanted = requirements.format(jax="jax[cuda12]" if given.device == "gpu" else "jax").split()
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        installed.touch()
    script, *arguments = invocation.format(benchmark=benchmark).split()
    return [str(python), str(SCRIPTS / script), *arguments, f"--device={given.device}", f"--scale={given.scale}"]


def environment_rate(benchmark: Benchmark) -> float:
    """One core, with random actions."""
    source, count = make_source(benchmark.env), benchmark.sizes.get("num_envs", 1)
    with contextlib.closing(make_group(source, Steps.allocate(source, count), 0, (0,))) as group:
        actions = [[source.spaces.action.sample() for _ in range(count)] for _ in range(50)]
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


def time_benchmark(name: str, given: argparse.Namespace) -> dict[str, list[Timing]]:
    benchmark = BENCHMARKS[name]
    ours = [ENDLESS, f"--env_name={benchmark.env.env_name}", f"--vectorization={benchmark.env.vectorization}"]
    files = ("common.cfg", benchmark.flag_file) if benchmark.flag_file else ()
    ours += [f"--device={given.device}", *(f"--flagfile={FLAG_FILES / file}" for file in files)]
    ours += [f"--{flag}={size * given.scale}" for flag, size in benchmark.sizes.items()]
    candidates = {US: [[*TRAIN, *ours]], given.baseline: [[*given.train_at_baseline, *ours]]}
    candidates |= {INLINE: [[*TRAIN, *ours, "--num_actors=0"]]} if benchmark.inline else {}
    for peer in (peer for peer in benchmark.peers if peer not in given.without):
        candidates[peer] = [[*peer_command(given, peer, name), *setting.split()] for setting in benchmark.peers[peer]]
    timed = functools.partial(measure, seconds=given.seconds, first_steps=benchmark.first_steps, busy=given.busy)
    timings: dict[str, list[Timing]] = {contender: [] for contender in candidates}
    for _ in range(given.rounds):
        for contender, commands in candidates.items():
            tried = [(timed(command), command) for command in commands]
            for timing, command in tried:
                note(f"{name} {contender}: {timing.rate:,.0f}/s, {timing.stolen:.0%} stolen  {shlex.join(command[2:])}")
            best, command = max(tried, key=lambda pair: pair[0].rate)
            candidates[contender] = [command]
            timings[contender].append(best)
    return timings


def race(given: argparse.Namespace, seeds: int) -> None:
    """The whole command, imports to exit, until the last 100 episodes of CartPole-v1 average 475."""
    flags = ["--env_name=CartPole-v1", "--target_return=475", f"--device={given.device}"]
    commands = {
        FIRST_RUN: [*TRAIN, *flags],
        US: [*TRAIN, *flags],
        given.baseline: [*given.train_at_baseline, *flags],
        "sb3": peer_command(given, "sb3", "race"),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for seed in range(1, seeds + 1):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as logdir:
                if name == FIRST_RUN:
                    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "seed-rl-lite"), ignore_errors=True)
                began = time.monotonic()
                status = subprocess.run([*command, f"--seed={seed}", f"--logdir={logdir}"], capture_output=True)
                took = time.monotonic() - began
                reached = (
                    status.returncode == 0 and RunFolder(logdir).read_metrics()[-1].get("episode_return", 475) >= 475
                )
            times[name].append(took if reached else float("inf"))
    medians = {name: statistics.median(values) for name, values in times.items()}
    print_table(
        ["To 475 on CartPole-v1", "Seconds, by seed", "Median", "Ratio to sb3", f"Ratio to {given.baseline}"],
        [
            [name, ", ".join(f"{t:.1f}" for t in times[name]), f"{median:.1f}"]
            + [f"{median / medians[other]:.2f}" for other in ("sb3", given.baseline)]
            for name, median in medians.items()
        ],
    )


def summary(rates: list[float], peer: float | None) -> list[str]:
    median = statistics.median(rates)
    return [f"{median:,.0f}", f"{min(rates):,.0f} to {max(rates):,.0f}", f"{median / peer:.2f}" if peer else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*BENCHMARKS, "race", "seeds"]
    parser.add_argument("--only", nargs="+", default=everything, choices=everything)
    parser.add_argument("--baseline", default="802a05d", help="The commit to compare with.")
    parser.add_argument("--without", nargs="+", default=[], choices=PEERS, help="Peers to leave out.")
    parser.add_argument("--busy", action="store_true", help="Also time each run beside a busy process for each core.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4.0, help="Of steady training in each run.")
    parser.add_argument("--peers", type=Path, default=Path(__file__).with_name(".peers"), help="Their environments.")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--scale", type=int, help=f"Of environments and batches. Unset: 1, or {GPU_SCALE} on a GPU.")
    given = parser.parse_args()
    given.scale = given.scale or (GPU_SCALE if given.device == "gpu" else 1)
    if given.device == "gpu":  # Before any peer is installed.
        with tempfile.TemporaryDirectory() as logdir:
            trial = ["--env_name=CartPole-v1", "--device=gpu", "--total_environment_frames=1", f"--logdir={logdir}"]
            if status := subprocess.run([*TRAIN, *trial]).returncode:
                sys.exit(status)
    for package in (seed_rl_lite, seed_rl_lite.agents):  # As pip does for the peers, and for us outside a checkout.
        compileall.compile_dir(package.__path__[0], quiet=1)
    with checked_out(given.baseline) as tree, tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        given.train_at_baseline = ["env", f"PYTHONPATH={tree}", *TRAIN]
        print_rates(given)
        if "race" in given.only:
            race(given, seeds=5)
        if "seeds" in given.only:
            print_seeds()


def print_rates(given: argparse.Namespace) -> None:
    rows, profiles = [], []
    for name in (name for name in BENCHMARKS if name in given.only):
        timings = time_benchmark(name, given)
        rates = {who: statistics.median(timing.rate for timing in runs) for who, runs in timings.items()}
        peers = timings.keys() & PEERS
        fastest_peer = max((rates[peer] for peer in peers), default=None)
        rows += [
            [
                name,
                who,
                *summary([t.rate for t in runs], fastest_peer),
                f"{statistics.median(t.start_up for t in runs):.1f}",
            ]
            for who, runs in timings.items()
        ]
        if BENCHMARKS[name].flag_file:  # Without one, the run derives its number of environments.
            alone = f"{environment_rate(BENCHMARKS[name]):,.0f}"
            rows.append([name, "environments alone, one core", alone, "", "", ""])
        if given.busy:
            busy = {who: [timing.busy_rate or 0.0 for timing in runs] for who, runs in timings.items()}
            best = max((statistics.median(busy[peer]) for peer in peers), default=None)
            rows += [[f"{name}, busy", who, *summary(values, best), ""] for who, values in busy.items()]
        shares = [statistics.median(timing.shares[part] for timing in timings[US]) for part in PARTS]
        profiles.append([name, *(f"{share:.0%} ({share / rates[US] * 1e6:,.1f} µs)" for share in shares)])
    if rows:
        print_table(
            ["Benchmark", "Library", "Steps per second", "Range", "Ratio to the fastest peer", "Start-up, s"], rows
        )
        print_table(["Benchmark", *PARTS], profiles)


if __name__ == "__main__":
    main()
