"""The teachers, datasets and clones that some rows of the score table start from. Each is made once."""

import json
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import TRAIN, note

TEACHERS = {  # The flags of each dataset's teacher, and its episodes.
    "cartpole-v0": ("--env_name=CartPole-v1", 10),
    "cheetah-v0": ("--agent=ppo --preset=mujoco --env_name=HalfCheetah-v5 --total_environment_frames=1e6", 50),
    "lander-v0": ("--agent=ppo --env_name=LunarLander-v3 --total_environment_frames=1e6 --target_return=100", 50),
}
GOALS = ",".join(f"goals/seen-v{task}" for task in range(40))
_UNSEEN = 20


def prepare(flags: str, root: Path) -> str:
    """Makes what the `flags` name, and returns them as the command takes them."""
    os.environ["MINARI_DATASETS_PATH"] = str(root / "datasets")
    for name in (name for name in TEACHERS if name in flags):
        _record(name, root)
    if "GOALS" in flags and not (root / "datasets/goals/unseen-v0").exists():
        _demonstrate_goals()
    if "CLONE" in flags and not (root / "clone/saved_model").exists():
        _record("lander-v0", root)
        subprocess.run([*TRAIN, "--agent=bc", "--dataset=lander-v0", f"--logdir={root / 'clone'}"], check=True)
        _score(root / "clone")
    return flags.replace("GOALS", GOALS).replace("CLONE", str(root / "clone"))


def unseen_success(logdir: Path) -> float:
    """Over goals that no dataset of the run has. A few-shot policy is shown three episodes of each."""
    from seed_rl_lite.agents import evaluate

    scores = [evaluate(logdir, dataset=f"goals/unseen-v{task}", num_episodes=20) for task in range(_UNSEEN)]
    return float(np.mean([score["success_rate"] for score in scores]))


def _record(name: str, root: Path) -> None:
    (flags, episodes), teacher = TEACHERS[name], root / "teachers" / name
    if not (root / "datasets" / name).exists():
        subprocess.run([*TRAIN, *flags.split(), "--seed=101", f"--logdir={teacher}"], check=True)
        record = [TRAIN[0], "record", f"--logdir={teacher}", f"--dataset={name}", f"--num_episodes={episodes}"]
        subprocess.run(record, check=True, stdout=subprocess.DEVNULL)
        _score(teacher)


def _score(logdir: Path) -> None:
    score = subprocess.check_output([TRAIN[0], "evaluate", "--num_episodes=100", f"--logdir={logdir}"])
    note(f"{logdir.name} scores {json.loads(score)['mean_return']:,.1f}")


def _demonstrate_goals() -> None:
    import gymnasium as gym
    import minari
    from minari.data_collector import EpisodeBuffer

    rng, successes = np.random.default_rng(1), []
    for name in [*GOALS.split(","), *(f"goals/unseen-v{task}" for task in reversed(range(_UNSEEN)))]:
        angle, radius = rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.5)
        env, episodes = gym.make("benchmarks.tasks:HiddenGoal-v0", angle=angle, radius=radius), []
        for _ in range(10):
            first, actions, steps = env.reset(seed=int(rng.integers(2**30)))[0], [], []
            while not (steps and steps[-1][2]):
                actions.append(env.get_wrapper_attr("expert_action")())
                steps.append(env.step(actions[-1]))
            places, rewards, ends, limits, _ = map(list, zip(*steps, strict=True))
            episodes.append(EpisodeBuffer(None, None, None, [first, *places], actions, rewards, ends, limits))
            successes.append(rewards[-1])
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers(name, episodes, env)
    note(f"the expert at HiddenGoal succeeds in {np.mean(successes):.1%} of its episodes")
