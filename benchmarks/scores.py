"""The score tables: trains each row with three seeds, and scores the exported policies on 100 episodes.

Finished runs are kept under --logdir and not repeated, so the command can be stopped and started again.
"""

import argparse
import re
import statistics
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from benchmarks.scoring import Row, random_score, run
from seed_rl_lite.analysis.comparison import interquartile_mean

RECALL, BANDIT = "benchmarks.tasks:Recall-v0", "benchmarks.tasks:Bandit-v0"
META_RL = "--core=lstm --use_last_action --use_last_reward --use_time_step"
LONG_RECALL, LURE = "benchmarks.tasks:LongRecall-v0", "benchmarks.tasks:Lure-v0"
BIT_FLIP, DOOR_KEY = "benchmarks.tasks:BitFlip-v0", "benchmarks.tasks:DoorKey-v0"
FETCH_REACH = "gymnasium_robotics:FetchReach-v4"
HIDDEN_GOAL, FROM_CLONE = "benchmarks.tasks:HiddenGoal-v0", " --init_checkpoint=CLONE"
SMALL_DOOR_KEY, SPREAD = "minigrid:MiniGrid-DoorKey-5x5-v0", "mpe2.simple_spread_v4:parallel_env"
ENVPOOL = "envpool:CartPole-v1"
CURIOUS, HINDSIGHT = "--curiosity=rnd", "--hindsight_ratio=0.8"
MUJOCO, FAR_SIGHTED = "--preset=mujoco", "--discounting=0.999"
REPEAT_FIRST, REPEAT_PREVIOUS = (f"popgym:popgym-Repeat{which}Easy-v0" for which in ("First", "Previous"))
SET_ASIDE = ("BipedalWalker-v3", "Walker2d-v5", "Ant-v5", REPEAT_PREVIOUS)  # No default may be tuned on these.

# For the references, see docs/scores.md.
SUITE = [
    Row("ppo", "Acrobot-v1", 5e5, -74),
    Row("ppo", "MountainCar-v0", 1e6, -110),
    Row("ppo", "Taxi-v4", 5e5, 7.9),
    Row("ppo", "LunarLander-v3", 1.5e6, 242),
    Row("ppo", "LunarLanderContinuous-v3", 1.5e6, 271),
    Row("ppo", "BipedalWalker-v3", 2e6, 213),
    Row("ppo", "Hopper-v5", 1e6, 2410, MUJOCO),
    Row("ppo", "Walker2d-v5", 1e6, 3479, MUJOCO),
    Row("ppo", "HalfCheetah-v5", 1e6, 5819, MUJOCO),
    Row("ppo", "Ant-v5", 1e6, 1327, MUJOCO),
    Row("ppo", "Swimmer-v5", 3e6, 282, f"{MUJOCO} {FAR_SIGHTED}"),
    Row("vtrace", "Acrobot-v1", 1e6, -74),
    Row("vtrace", "MountainCar-v0", 1e6, -111),
    Row("vtrace", "Taxi-v4", 1e6, 7.9),
    Row("vtrace", "LunarLander-v3", 3e6, 156),
    Row("vtrace", "LunarLanderContinuous-v3", 3e6, 271),
    Row("vtrace", "BipedalWalker-v3", 2e6, 213),
    Row("vtrace", "Hopper-v5", 1e6, 733, MUJOCO),
    Row("vtrace", "Walker2d-v5", 2e6, 3479, MUJOCO),
    Row("vtrace", "HalfCheetah-v5", 1e6, 3041, MUJOCO),
    Row("vtrace", "Ant-v5", 2e6, 1327, MUJOCO),
    Row("vtrace", "Swimmer-v5", 3e6, 282, f"{MUJOCO} {FAR_SIGHTED}"),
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
    *(
        Row(agent, env, frames, reference, flags)
        for agent in ("sac", "ddpg")
        for env, frames, reference, flags in (
            ("LunarLanderContinuous-v3", 5e4, 271, ""),
            ("Hopper-v5", 4e4, 2326, MUJOCO),
            ("HalfCheetah-v5", 4e4, 9535, MUJOCO),
        )
    ),
    *(
        Row(agent, env, frames, 1.0, flags)
        for agent, frames, flags in (("ppo", 5e5, "--core=lstm"), ("r2d2", 2e5, ""))
        for env in (REPEAT_FIRST, REPEAT_PREVIOUS)
    ),
]

# The pairs of preset and agent that the suite leaves out.
PRESETS = [
    *(Row(agent, "HalfCheetah-v5", 1e6, flags=MUJOCO) for agent in ("a2c", "vpg", "trpo")),
    *(
        Row(agent, "ALE/Pong-v5", frames, flags=f"--preset=atari --cnn=small{more}", episodes=10)
        for agent, frames, more in (
            ("vtrace", 3e6, " --mixed_precision"),
            ("vpg", 3e6, " --mixed_precision"),
            ("dqn", 1.5e6, " --mixed_precision"),
            ("a2c", 3e6, ""),
            ("ppo", 2e6, ""),
            ("r2d2", 1.5e6, ""),
            ("c51", 1e6, ""),
            ("trpo", 3e6, " --target_return=-15"),
        )
    ),
]

ROWS = [
    Row("vtrace", "CartPole-v1", 5e5),
    Row("vtrace", "CartPole-v1", 5e5, flags="--num_actors=0"),
    Row("vtrace", "Pendulum-v1", 2e6),
    Row("vtrace", "InvertedPendulum-v5", 5e5),
    Row("vtrace", RECALL, 1.5e5, flags="--core=lstm"),
    Row("vtrace", RECALL, 1.5e5, flags="--core=gru"),
    Row("vtrace", RECALL, 1.5e5),
    Row("vtrace", BANDIT, 2e5, flags=f"{META_RL} --discounting=0.9"),
    Row("a2c", "CartPole-v1", 3e5),
    Row("vpg", "CartPole-v1", 3e5),
    Row("trpo", "CartPole-v1", 2e5, 500),
    Row("trpo", "Pendulum-v1", 5e5, -175),
    Row("ppo", "CartPole-v1", 1e5, 500),
    *(Row("ppo", "CartPole-v1", 1e5, flags=f"--policy_loss={loss}") for loss in ("kl_penalty", "awr", "vmpo")),
    Row("ppo", "Pendulum-v1", 3e5, -172),
    *(
        Row(agent, f"benchmarks.tasks:CartPole{prefix}-v0", frames, unit=unit)
        for agent, frames in (("vtrace", 5e5), ("ppo", 1e5), ("a2c", 3e5))
        for prefix, unit in (("Milli", 1e-3), ("Mega", 1e6))
    ),
    *(
        Row(agent, f"benchmarks.tasks:{task}{size}-v0", frames, flags="--num_actors=0 --num_threads=1", unit=unit)
        for agent, task, frames in (
            *((agent, "CartPole", 1e5) for agent in ("dqn", "c51", "r2d2")),
            ("sac", "Pendulum", 1e4),
            ("ddpg", "Pendulum", 7e3),
            ("naf", "Pendulum", 2e4),
        )
        for size, unit in (("Small", 1e-4), ("Large", 1e4))
    ),
    Row("dqn", "CartPole-v1", 2e5, 500),
    Row("c51", "CartPole-v1", 1e5),
    Row("r2d2", "CartPole-v1", 2e5),
    Row("r2d2", RECALL, 5e4),
    Row("sac", "Pendulum-v1", 1e4, -157),
    Row("ddpg", "Pendulum-v1", 1e4),
    Row("naf", "Pendulum-v1", 2e4),
    *(
        Row(agent, LURE, frames, flags=flags)
        for agent, frames in (("ppo", 3e5), ("vtrace", 5e5))
        for flags in (CURIOUS, "")
    ),
    *(Row("ppo", "MountainCarContinuous-v0", 3e5, 88, flags) for flags in (CURIOUS, "")),
    *(Row("ppo", DOOR_KEY, 3e5, flags=flags) for flags in (CURIOUS, "")),
    *(Row("dqn", BIT_FLIP, 3e5, flags=flags, score="success_rate") for flags in (HINDSIGHT, "")),
    Row("sac", FETCH_REACH, 1e4, flags=HINDSIGHT, score="success_rate"),
    Row("tdm", FETCH_REACH, 8e3, score="success_rate"),
    Row("feudal", "CartPole-v1", 2e5),
    Row("feudal", RECALL, 1e5),
    Row("feudal", LONG_RECALL, 2e5),
    Row("vtrace", LONG_RECALL, 2e5, flags="--core=lstm"),
    Row("bc", "CartPole-v1", None, flags="--dataset=cartpole-v0"),
    Row("bc", "HalfCheetah-v5", None, flags="--dataset=cheetah-v0"),
    *(
        Row("ppo", "LunarLander-v3", 1.5e6, flags=f"--target_return=200{start}", score=score)
        for start, score in (("", "steps"), (FROM_CLONE, "steps"), (FROM_CLONE, "lowest_return"))
    ),
    *(
        Row("bc", HIDDEN_GOAL, None, flags=f"--dataset=GOALS{shown}", score="unseen_success")
        for shown in (" --context_episodes=3", "")
    ),
    *(
        Row(agent, f"benchmarks.tasks:{task}-v0", frames, flags=flags)
        for agent, task, frames in (("ppo", "Catch", 6e4), ("sac", "Centre", 2e3))
        for flags in ("--vae_latent_size=8", "")
    ),
    Row("ppo", SMALL_DOOR_KEY, 1e5, flags="--observation_keys=image --cnn=grid"),
    *(Row("ppo", SPREAD, 1.5e5, flags=flags) for flags in ("--discounting=0.9", "")),
    Row("ppo", ENVPOOL, 1e5),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logdir", type=Path, default=Path("runs/scores"))
    tables = parser.add_mutually_exclusive_group()
    tables.add_argument("--suite", action="store_true", help="The suite of tasks with references, not the other rows.")
    tables.add_argument("--presets", action="store_true", help="The pairs of preset and agent outside the suite.")
    parser.add_argument("--only", default="", help="A regular expression for row names, such as ppo_Hopper.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    table: list[dict[str, str]] = []
    scaled: dict[str, list[float]] = {}
    rows = SUITE if given.suite else PRESETS if given.presets else ROWS
    for row in (row for row in rows if re.search(given.only, row.name)):
        results = [run(row, seed, given.logdir) for seed in given.seeds]
        scores = [result[row.score] / row.unit for result in results]
        median, digits = statistics.median(scores), 2 if max(map(abs, scores)) < 20 else 0
        cells = {
            "Agent": f"`{row.agent}`",
            "Environment": row.task + " ‡" * (row.env in SET_ASIDE),
            "Flags": f"`{row.flags}`" if row.flags else "",
            "Steps": f"{row.frames or results[0]['steps']:,.0f}",
            "Median": f"**{median:z,.{digits}f}**",
            f"Seeds {'; '.join(map(str, given.seeds))}": "; ".join(f"{score:z,.{digits}f}" for score in scores),
            "Reference": "" if row.reference is None else f"{row.reference:,g}",
        }
        if given.suite and row.reference is not None:
            random = random_score(row)
            share = (median - random) / (row.reference - random)
            scaled.setdefault(row.agent + " with memory" * ("popgym" in row.env), []).append(share)
            cells |= {"Random": f"{random:,.{2 if abs(random) < 2 else 0}f}", "Scaled": f"{share:.2f}"}
        table.append(cells | {"Minutes": f"{statistics.median(result['minutes'] for result in results):.1f}"})
    if not table:
        parser.error(f"no row's name matches {given.only!r}")
    print_table(list(table[0]), [list(cells.values()) for cells in table])
    if scaled:  # With four copies of each task, one at the edge of the middle half counts in part.
        means = [
            [name, len(x), f"{interquartile_mean(np.repeat(x, 4)):.2f}", f"{min(x):.2f}"] for name, x in scaled.items()
        ]
        print_table(["Agent", "Tasks", "Interquartile mean", "Lowest"], means)


if __name__ == "__main__":
    main()
