"""Kills actors and the learner at random, 30 times in all. The run must still finish, solve and tidy up."""

import argparse
import contextlib
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import TRAIN, note
from seed_rl_lite.actors.process_pool import SHARED_MEMORY
from seed_rl_lite.agents import evaluate
from seed_rl_lite.runs.folder import RunFolder

KILLS = 30
FLAGS = ["--env_name=CartPole-v1", "--num_actors=2", "--save_checkpoint_secs=0.3", "--total_environment_frames=1.5e6"]


def require(holds: bool, failure: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {failure}")


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def soak(folder: RunFolder, rng: random.Random) -> None:
    shared_before, kills, actors_seen = set(SHARED_MEMORY.iterdir()), {"actor": 0, "learner": 0}, set()

    def launch() -> psutil.Popen:
        return psutil.Popen([*TRAIN, *FLAGS, f"--logdir={folder.path}"], stderr=subprocess.DEVNULL)

    learner, saved = launch(), 0
    while sum(kills.values()) < KILLS:
        # Most kills wait for training to be under way; the rest fall wherever they fall, start-up included.
        while rng.random() < 0.995 and folder.newest_checkpoint_steps() <= saved and learner.poll() is None:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 0.5))
        require(learner.poll() is None, f"the run ended with status {learner.returncode} after {kills}")
        actors = [actor for actor in learner.children() if is_alive(actor)]
        actors_seen.update(actors)
        victim = "actor" if actors and rng.random() < 0.7 else "learner"
        (rng.choice(actors) if victim == "actor" else learner).kill()
        kills[victim] += 1
        require(folder.newest_checkpoint_steps() >= saved, "a checkpoint was lost")
        saved = folder.newest_checkpoint_steps()
        note(f"killed the {victim} after step {saved:,}")
        if victim == "learner":
            learner.wait()
            learner = launch()
    while learner.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            actors_seen.update(learner.children())
        time.sleep(0.5)

    require(learner.returncode == 0, f"the last launch ended with status {learner.returncode}")
    require(not any(map(is_alive, actors_seen)), "an actor is still running")
    require(set(SHARED_MEMORY.iterdir()) <= shared_before, "shared memory was left behind")
    require(not list(folder.path.rglob("*.draft")), "a half-written file was left behind")
    score = evaluate(folder.path, num_episodes=100)["mean_return"]
    require(score >= 475, f"the policy scores only {score}")
    print(f"Killed {kills['actor']} actors and {kills['learner']} learners, and nothing is left behind.")
    print(f"After {folder.newest_checkpoint_steps():,} steps, the policy scores {score:.1f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        soak(RunFolder(Path(scratch)), random.Random(parser.parse_args().seed))
