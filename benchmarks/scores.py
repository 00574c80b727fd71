"""Trains rows of docs/scores.md with three seeds, scores their exported policies, and rewrites that page's tables.

Finished runs are kept under --logdir and not repeated, so the command can be stopped and started again.
"""

import argparse
import re
from pathlib import Path

from benchmarks import score_tables
from benchmarks.scoring import Row, finished, random_score, run

MINATAR = {"Breakout": 28, "Freeway": 58, "SpaceInvaders": 131}
SPREAD, FETCH_REACH = "mpe2.simple_spread_v4:parallel_env", "gymnasium_robotics:FetchReach-v4"
MUJOCO, HINDSIGHT = "--preset=mujoco", "--hindsight_ratio=0.8"

# For the references, see docs/scores.md. No default may be tuned on Ant.
SUITE = [
    Row("ppo", "Acrobot-v1", 5e5, -74),
    Row("ppo", "MountainCar-v0", 1e6, -110),
    Row("ppo", "MountainCarContinuous-v0", 3e5, 88),
    Row("ppo", "Taxi-v4", 5e5, 7.9),
    Row("ppo", "LunarLander-v3", 1.5e6, 242),
    Row("ppo", "LunarLanderContinuous-v3", 1.5e6, 271),
    Row("ppo", "BipedalWalker-v3", 2e6, 213),
    Row("ppo", "Hopper-v5", 1e6, 2410),
    Row("ppo", "Walker2d-v5", 1e6, 3479),
    Row("ppo", "HalfCheetah-v5", 1e6, 5819),
    Row("ppo", "Ant-v5", 1e6, 1327),
    Row("ppo", "Swimmer-v5", 3e6, 282),
    *(Row("ppo", f"MinAtar/{game}-v1", 5e6, reference) for game, reference in MINATAR.items()),
    Row("ppo", SPREAD, 1.5e5),
    *(Row("ppo", f"popgym:popgym-Repeat{x}Easy-v0", 5e5, 1.0, "--core=lstm") for x in ("First", "Previous")),
    Row("vtrace", "Acrobot-v1", 1e6, -74),
    Row("vtrace", "MountainCar-v0", 1e6, -111),
    Row("vtrace", "Taxi-v4", 1e6, 7.9),
    Row("vtrace", "LunarLander-v3", 3e6, 156),
    Row("vtrace", "LunarLanderContinuous-v3", 3e6, 271),
    Row("vtrace", "BipedalWalker-v3", 2e6, 213),
    Row("vtrace", "Hopper-v5", 1e6, 733),
    Row("vtrace", "Walker2d-v5", 2e6, 3479),
    Row("vtrace", "HalfCheetah-v5", 1e6, 3041),
    Row("vtrace", "Ant-v5", 2e6, 1327),
    Row("vtrace", "Swimmer-v5", 3e6, 282),
    Row("vtrace", SPREAD, 3e5),
    *(
        Row(agent, env, frames, reference)
        for agent in ("dqn", "c51", "r2d2")
        for env, frames, reference in (
            ("Acrobot-v1", 2e5, -77),
            ("MountainCar-v0", 2e5, -101),
            ("Taxi-v4", 5e5, 7.9),
            ("LunarLander-v3", 5e5, 154),
        )
    ),
    *(Row("r2d2", f"popgym:popgym-Repeat{x}Easy-v0", 2e5, 1.0) for x in ("First", "Previous")),
    Row("sac", "LunarLanderContinuous-v3", 5e4, 271),
    Row("sac", "Hopper-v5", 5e4, 2326),
    Row("sac", "HalfCheetah-v5", 5e4, 9535),
    Row("ddpg", "LunarLanderContinuous-v3", 5e4, 271),
    Row("ddpg", "Hopper-v5", 4e4, 2326, MUJOCO),
    Row("ddpg", "HalfCheetah-v5", 4e4, 9535, MUJOCO),
]


def own(task: str) -> str:
    return f"benchmarks.tasks:{task}-v0"


FEATURES = {
    "A2C": Row("a2c", "CartPole-v1", 3e5),
    "VPG": Row("vpg", "CartPole-v1", 3e5),
    "TRPO": Row("trpo", "Pendulum-v1", 5e5),
    "NAF": Row("naf", "Pendulum-v1", 2e4),
    "FeUdal": Row("feudal", own("Recall"), 1e5),
    "TDM": Row("tdm", FETCH_REACH, 8e3, score="success_rate"),
    "The paper's SAC": Row("sac", "Pendulum-v1", 1e4, flags="--critic=plain"),
    "KL penalty": Row("ppo", "CartPole-v1", 1e5, flags="--policy_loss=kl_penalty"),
    "AWR": Row("ppo", "CartPole-v1", 1e5, flags="--policy_loss=awr"),
    "V-MPO": Row("ppo", "CartPole-v1", 1e5, flags="--policy_loss=vmpo"),
    "Memory": Row("vtrace", own("LongRecall"), 2e5, flags="--core=lstm"),
    "Meta-RL": Row(
        "vtrace", own("Bandit"), 2e5, flags="--core=lstm --use_last_action --use_last_reward --use_time_step"
    ),
    "Large rewards": Row("ppo", own("CartPoleMega"), 1e5, unit=1e6),
    "Small rewards": Row("sac", own("PendulumSmall"), 1e4, unit=1e-4),
    "Curiosity": Row("ppo", own("Lure"), 3e5, flags="--curiosity=rnd"),
    "Hindsight": Row("dqn", own("BitFlip"), 3e5, flags=HINDSIGHT, score="success_rate"),
    "Hindsight with Box actions": Row("sac", FETCH_REACH, 1e4, flags=HINDSIGHT, score="success_rate"),
    "Behaviour cloning": Row("bc", "HalfCheetah-v5", None, flags="--dataset=cheetah-v0"),
    "Few-shot imitation": Row(
        "bc", own("HiddenGoal"), None, flags="--dataset=GOALS --context_episodes=3", score="unseen_success"
    ),
    "Fine-tuning": Row("ppo", "LunarLander-v3", 5e5, flags="--init_checkpoint=CLONE"),
    "Images": Row("sac", own("Centre"), 2e3),
    "VAE": Row("ppo", own("Catch"), 6e4, flags="--vae_latent_size=8"),
    "Boards": Row("ppo", "minigrid:MiniGrid-DoorKey-5x5-v0", 1e5, flags="--observation_keys=image"),
    "EnvPool": Row("ppo", "envpool:CartPole-v1", 1e5),
    "The MuJoCo preset": Row("trpo", "HalfCheetah-v5", 1e6, flags=MUJOCO),
    "The Atari preset": Row("r2d2", "ALE/Pong-v5", 1.5e6, flags="--preset=atari --cnn=small", episodes=10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logdir", type=Path, default=Path("runs/scores"))
    parser.add_argument("--only", default="", help="A regular expression for row names, such as ppo_Hopper.")
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3], help="Give none to only write the tables.")
    given, rows = parser.parse_args(), [*SUITE, *FEATURES.values()]
    if not (chosen := [row for row in rows if re.search(given.only, row.name)]):
        parser.error(f"no row's name matches {given.only!r}")
    for row in chosen:
        for seed in given.seeds:
            run(row, seed, given.logdir)
    stored = score_tables.read_results()
    results = {row.name: stored[row.name] for row in rows if row.name in stored}
    for row in chosen:
        if seeds := finished(row, given.logdir):
            result = results.setdefault(row.name, {"seeds": {}})
            result["seeds"] |= seeds
            if row.reference is not None and "random" not in result:
                result["random"] = round(random_score(row), 3)
    score_tables.write_results(results)
    score_tables.PAGE.write_text(score_tables.page(SUITE, FEATURES, results))


if __name__ == "__main__":
    main()
