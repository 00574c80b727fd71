"""Send every row of the metrics to MLflow: pip install mlflow. Any other tracker takes the same few lines."""

import dataclasses
import re

import mlflow

from seed_rl_lite.agents import PPOConfig, train


def track(run):
    figures = {re.sub(r"[(|)]", "_", name): x for name, x in run.metrics.items() if x is not None}  # As MLflow asks.
    mlflow.log_metrics(figures, step=run.metrics["frames"])


config = PPOConfig(logdir="runs/tracked", env_name="CartPole-v1", total_environment_frames=30_000)
mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run() as tracked:
    mlflow.log_params(dataclasses.asdict(config))
    train(config, callbacks=[track])
print("The return, as MLflow has it:", mlflow.get_run(tracked.info.run_id).data.metrics["episode_return"])
