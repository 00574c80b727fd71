"""A curriculum: start next to the goal, and move away whenever most episodes succeed."""

from maze import Maze

from seed_rl_lite.agents import PPOConfig, train

HARDEST = 33


def raise_level(run):
    level = round(run.metrics["info/level"] or 1, 6)  # A mean over recent episodes: an integer once they share a level.
    if level % 1 == 0 and run.metrics.get("success_rate", 0) > 0.8 and level < HARDEST:
        run.call_envs("set_level", min(int(level) + 4, HARDEST))
    if run.metrics.get("eval/success_rate") == 1:
        print("Success at the hardest level:", run.metrics["eval/success_rate"])
        run.stop()


config = PPOConfig(
    logdir="runs/maze",
    env_kwargs={"level": 1},
    info_keys=["level"],
    eval_env_kwargs={"level": HARDEST},
    eval_every_frames=10_000,
    eval_episodes=1,
)
train(config, Maze, callbacks=[raise_level])
