"""Measures remote actors beside an earlier release, and simulators that call in.

`python -m benchmarks.scale_out [PART ...]` runs the parts that are named, or else all of them.
"""

import argparse
import contextlib
import json
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import psutil

from benchmarks import cluster
from benchmarks.harness import ENDLESS, ROOT, TRAIN, Run, checked_out, measure, note, print_table, running
from seed_rl_lite.agents import VTraceConfig, evaluate
from seed_rl_lite.client import connect
from seed_rl_lite.envs.source import make_source

STEP_SECONDS = 0.005
ENVS_PER_ACTOR = 32
SERVE = [*TRAIN, "--serve=127.0.0.1:0"]
# Each release has this function, and runs its own.
_TIME_ROUND_TRIPS = """
import sys
from benchmarks.scale_out import round_trip_microseconds
from seed_rl_lite.actors.ray_pool import RayPool, connected
with connected(sys.argv[1]):
    print(*(round_trip_microseconds(RayPool, sys.argv[2])[0] for _ in range(3)))
"""


def round_trip_microseconds(pool_class: type, env_name: str) -> tuple[float, int]:
    """The learner's own processor time for one step of a group of 8, without inference, and the bytes moved."""
    config = VTraceConfig(env_name=env_name, num_envs=16, env_batch_size=8, num_actors=1)
    pool = pool_class(make_source(config), config, 0)
    pool.start(0)
    began, trips = 0.0, 0
    while trips < 520:
        for group in pool.receive(1.0)[0]:
            trips += 1
            began = time.process_time() if trips == 20 else began
            pool.send(group)
    spent = time.process_time() - began
    pool.close()
    return spent / (trips - 20) * 1e6, sum(array.nbytes for array in pool.groups[0].results()) // 8


def trips(options: argparse.Namespace) -> None:
    """What a round trip costs the learner, as the median of three."""
    from seed_rl_lite.actors.process_pool import ProcessPool

    rows = []
    with checked_out(options.baseline) as earlier, ray_cluster(cpus=2) as address:
        for env_name in ("CartPole-v1", "ALE/Pong-v5"):
            local, size = statistics.median_low(round_trip_microseconds(ProcessPool, env_name) for _ in range(3))
            command = [sys.executable, "-c", _TIME_ROUND_TRIPS, address, env_name]
            outputs = [subprocess.check_output(command, cwd=tree, text=True) for tree in (ROOT, earlier)]
            note(f"{env_name}: {outputs}")
            remote = [statistics.median(map(float, output.splitlines()[-1].split())) for output in outputs]
            rows.append([env_name, *(f"{x:,.0f}" for x in (size, local, *remote))])
    print_table(["Environment", "Bytes per step", "Local, µs", "Ray, µs", f"Ray at {options.baseline}, µs"], rows)


def actors(options: argparse.Namespace) -> None:
    """The rate on an environment that sleeps through each step."""

    def rate(tree: Path, count: int, *flags: str) -> str:
        train = ["env", f"--chdir={tree}", sys.executable, "-m", "seed_rl_lite.agents", "train", ENDLESS, *flags]
        sizes = [f"--num_actors={count}", f"--num_envs={count * ENVS_PER_ACTOR}", f"--batch_size={max(16, 4 * count)}"]
        command = [*train, "--env_name=benchmarks.tasks:SlowCartPole-v0", "--unroll_length=4", *sizes]
        got = measure(command, seconds=8, warm_up=4 + 0.8 * count).rate  # Until the last actor has started.
        note(f"{count} actors of {tree} {flags}: {got:,.0f}")
        return f"{got:,.0f} ({got * STEP_SECONDS / count:.0%})"

    rows = []
    with checked_out(options.baseline) as earlier:
        for count in options.actors:
            with ray_cluster(cpus=count) as address:
                remote = [rate(tree, count, f"--ray_address={address}") for tree in (ROOT, earlier)]
            rows.append([count, f"{count / STEP_SECONDS:,.0f}", *remote])
    print_table(["Actors", "Ideal steps per second", "Ray", f"Ray at {options.baseline}"], rows)


def learning(options: argparse.Namespace) -> None:
    """Four simulators train on CartPole. After 10,000 steps, one is killed and another is frozen."""
    rows = []
    for agent in options.agents:
        for seed in options.seeds:
            flags = [f"--agent={agent}", f"--seed={seed}", "--target_return=475", "--total_environment_frames=100000"]
            with running([*SERVE, *flags]) as run, simulators(run, 4) as (killed, frozen, *others):
                run.wait_for(lambda row: row["steps"] >= 10_000)
                killed.kill()
                frozen.send_signal(signal.SIGSTOP)
                run.process.wait()
                assert [x.wait(60) for x in (run.process, *others)] == [0] * 3, run.log.read_text()
                last, scores = run.folder.read_metrics()[-1], evaluate(run.folder.path, "CartPole-v1", num_episodes=100)
            figures = (last[name] for name in ("episode_return", "steps", "stale_steps", "seconds"))
            rows.append([agent, seed, *(f"{x:,.0f}" for x in (scores["mean_return"], *figures))])
            note(str(rows[-1]))
    print_table(["Agent", "Seed", "Evaluated return", "Training return", "Steps", "Stale steps", "Seconds"], rows)


def clients(options: argparse.Namespace) -> None:
    """The learner's processor time for each step of `ppo`, and its memory while simulators come and go."""
    rows = []
    for count in (4, 40):
        with running([*SERVE, "--agent=ppo", ENDLESS]) as run, simulators(run, count):
            learner, marks = psutil.Process(run.process.pid), []
            for steps in (20_000, 60_000):
                row = run.wait_for(lambda row, steps=steps: row["steps"] >= steps)
                marks.append((row["steps"], row["seconds"], sum(learner.cpu_times()[:2])))
        steps, seconds, spent = (after - before for before, after in zip(*marks, strict=True))
        rows.append([count, f"{steps / seconds:,.0f}", f"{spent / steps * 1e6:,.0f}"])
    print_table(["Simulators", "Steps per second", "Learner's µs per step"], rows)

    rows, env = [], gym.make("CartPole-v1")
    with running([*SERVE, "--agent=ppo", ENDLESS]) as run:
        service = service_of(run)
        for visit in range(1, 6001):
            with connect(service["address"], service["token"], env.observation_space, env.action_space) as agent:
                action = agent.start(env.reset()[0])
                for _ in range(5):
                    action = agent.step(*env.step(action)[:2])
            if visit % 1500 == 0:
                rows.append([f"{visit:,}", f"{psutil.Process(run.process.pid).memory_info().rss / 1e6:,.1f}"])
    print_table(["Simulators that have come and gone", "Learner's memory, MB"], rows)


@contextlib.contextmanager
def ray_cluster(cpus: int) -> Iterator[str]:
    with cluster.local_cluster() as nodes:
        for _ in range(2):
            nodes.add_node(num_cpus=-(-cpus // 2))
        yield nodes.address


@contextlib.contextmanager
def simulators(run: Run, count: int) -> Iterator[list[subprocess.Popen[bytes]]]:
    command = [sys.executable, ROOT / "examples/simulator.py", run.folder.path]
    service_of(run)
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)) for _ in range(count)]
        for process in processes:
            stack.callback(process.kill)
        yield processes


def service_of(run: Run) -> dict[str, Any]:
    while not run.folder.service.exists():
        assert run.process.poll() is None, run.log.read_text()
        time.sleep(0.1)
    return json.loads(run.folder.service.read_text())


def main() -> None:
    parts = {part.__name__: part for part in (trips, actors, learning, clients)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--baseline", default="802a05d", help="the commit to compare with")
    parser.add_argument("--actors", type=int, nargs="+", default=[32, 64])
    parser.add_argument("--agents", nargs="+", default=["ppo", "dqn"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    if cluster.is_isolated():
        main()
    else:
        sys.exit(cluster.run_isolated([sys.executable, "-m", "benchmarks.scale_out", *sys.argv[1:]]).returncode)
