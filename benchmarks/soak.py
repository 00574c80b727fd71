"""Signals actors and learners at random, 200 times over three runs. Each must still finish, solve and tidy up."""

import argparse
import collections
import contextlib
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import TRAIN, note
from seed_rl_lite.actors.process_pool import SHARED_MEMORY
from seed_rl_lite.agents import evaluate
from seed_rl_lite.storage.folder import RunFolder

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
COMMON = ["--num_actors=2", "--save_checkpoint_secs=0.3", "--xla=off"]


class Task(NamedTuple):
    flags: str
    frames: float
    solved: float
    kills: int


TASKS = {
    "on-policy": Task("--agent=ppo --env_name=CartPole-v1", 2e5, 475, 67),
    "recurrent": Task("--agent=vtrace --core=lstm --env_name=benchmarks.tasks:Recall-v0", 4e5, 0.95, 67),
    "replay": Task("--agent=c51 --env_name=CartPole-v1", 1.5e5, 475, 66),
}


def require(holds: bool, failure: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {failure}")


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def soak(name: str, folder: RunFolder, rng: random.Random) -> None:
    task, shared_before, actors_seen = TASKS[name], set(SHARED_MEMORY.iterdir()), set()
    kills: collections.Counter[str] = collections.Counter()

    def launch() -> psutil.Popen:
        flags = [*task.flags.split(), f"--total_environment_frames={task.frames}", f"--logdir={folder.path}"]
        return psutil.Popen([*TRAIN, *COMMON, *flags], stderr=subprocess.DEVNULL)

    learner, saved, training = launch(), 0, False
    while kills.total() < task.kills:
        # Most kills wait for training to be under way; the rest fall wherever they fall, start-up included.
        patience = time.monotonic() + (600 if rng.random() < 0.8 else rng.uniform(0, 5))
        while time.monotonic() < patience and folder.newest_checkpoint_steps() <= saved and learner.poll() is None:
            time.sleep(0.05)
        training |= folder.newest_checkpoint_steps() > saved
        time.sleep(rng.uniform(0, 0.3))
        require(learner.poll() is None, f"the run ended with status {learner.returncode} after {kills}")
        actors, number = [actor for actor in learner.children() if is_alive(actor)], rng.choice(SIGNALS)
        actors_seen.update(actors)
        victim = "actor" if actors and rng.random() < 0.6 else "learner"
        with contextlib.suppress(psutil.NoSuchProcess):
            (rng.choice(actors) if victim == "actor" else learner).send_signal(number)
        kills[f"{number.name} to the {victim}"] += 1
        if victim == "learner":
            status = learner.wait(120)
            if training and number != signal.SIGKILL:
                require(status == 0, f"{number.name} ended the run with status {status}")
                reported = folder.read_metrics()[-1]["steps"]
                require(folder.newest_checkpoint_steps() == reported, f"{number.name} lost steps")
        require(folder.newest_checkpoint_steps() >= saved, "a checkpoint was lost")
        saved = folder.newest_checkpoint_steps()
        note(f"{name}: {number.name} to the {victim} after step {saved:,}")
        if victim == "learner":
            learner, training = launch(), False
    while learner.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            actors_seen.update(learner.children())
        time.sleep(0.5)

    require(learner.returncode == 0, f"the last launch ended with status {learner.returncode}")
    require(folder.newest_checkpoint_steps() >= task.frames, "the last launch stopped short")
    require(not any(map(is_alive, actors_seen)), "an actor is still running")
    require(set(SHARED_MEMORY.iterdir()) <= shared_before, "shared memory was left behind")
    require(not [*folder.path.rglob("*.draft"), *folder.path.glob("*.old")], "a half-written file was left behind")
    score = evaluate(folder.path, num_episodes=100)["mean_return"]
    require(score >= task.solved, f"the policy scores only {score}")
    print(f"{name}: scores {score:.2f} and leaves nothing behind, after {dict(sorted(kills.items()))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", nargs="+", default=list(TASKS), choices=list(TASKS))
    given = parser.parse_args()
    for number in SIGNALS[1:]:  # Under nohup or in the background, the runs would inherit that some are ignored.
        signal.signal(number, signal.default_int_handler)
    for name in given.runs:
        with tempfile.TemporaryDirectory() as scratch:
            soak(name, RunFolder(Path(scratch)), random.Random(f"{name} {given.seed}"))
