"""Settings that the replay agents share."""

from collections.abc import Mapping
from typing import Annotated, Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.config import ReplayBufferConfig
from seed_rl_lite.learner.config import Schedule
from seed_rl_lite.networks.config import Activation
from seed_rl_lite.runs.review import Review
from seed_rl_lite.settings import About, require, settings

from ..concerns import unsuited_scale
from ..config import RunConfig


@settings
class OffPolicyConfig(ReplayBufferConfig, RunConfig):
    activation: Activation = "relu"
    learning_rate: float = 1e-3
    clip_norm: float | None = 10.0
    unroll_length: int = 8

    def concerns(self, review: Review) -> Mapping[str, str]:
        return {**super().concerns(review), **unsuited_scale(review, 0.1, 1e4)}

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        """The later steps of a relabelled sample were taken for another goal, so longer targets are too low."""
        return super().implied_defaults(spaces) | ({"n_steps": 1} if self.hindsight_ratio else {})

    def check_feed_forward(self) -> None:
        require(
            not self.has_memory,
            f"{self.agent} replays single transitions, so it cannot use --core, --use_last_action or "
            "--use_time_step: r2d2, vtrace and the on-policy agents can",
        )


@settings
class QConfig(OffPolicyConfig):
    title = "Q-learning"

    num_envs: int = 16
    total_environment_frames: int = 200_000
    dueling: Annotated[bool, About("Split Q into a state value and advantages.", fixed=True)] = True
    update_target_every_n_step: Annotated[int, About("Updates between copies to the target network.", least=1)] = 100
    eval_epsilon: Annotated[float, About("Epsilon of the export's sample signature.", least=0, most=1)] = 0.01
    exploration_persistence: Annotated[
        int, About("The most steps for which a random action is repeated.", least=1, most=100_000, before=1)
    ] = 64
    exploration_temperature: Annotated[
        float, About("Of the softmax that picks all other actions, in mean TD errors; 0: greedy.", least=0, before=0.0)
    ] = 1.0

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return isinstance(spaces.action, gym.spaces.Discrete)

    def epsilon(self, envs: np.ndarray, steps: int) -> np.ndarray | float:
        """The share of random actions in these environments, after so many steps."""
        raise NotImplementedError


@settings
class FeedForwardQConfig(QConfig):
    mlp_sizes: tuple[int, ...] = (128, 128)
    final_epsilon: Annotated[float, About("Where epsilon ends, falling from 1.", least=0, most=1)] = 0.02
    exploration_fraction: Annotated[float, About("The part of the run over which it falls.", above=0, most=1)] = 0.4

    def epsilon(self, envs: np.ndarray, steps: int) -> float:
        progress = steps * self.num_action_repeats / self.total_environment_frames
        return 1 + (self.final_epsilon - 1) * min(1, progress / self.exploration_fraction)

    def check(self) -> None:
        super().check()
        self.check_feed_forward()


@settings
class CriticConfig(OffPolicyConfig):
    title = "Critics"

    num_envs: int = 2
    total_environment_frames: int = 100_000
    mlp_sizes: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    updates_per_step: float = 1.0
    learning_rate_schedule: Schedule = "constant"
    clip_norm: float | None = None
    polyak: Annotated[float, About("The share of a target network that each update keeps.", least=0, most=1)] = 0.995

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return all(isinstance(x.space, gym.spaces.Box) and x.space.dtype.kind == "f" for x in spaces.action_leaves)

    def epsilon(self, steps: int) -> float:
        """Every action is random until learning starts, and none after."""
        return float(steps < self.replay_buffer_min_size)

    def unread(self, spaces: Spaces, custom_encoder: bool) -> set[str]:
        return (super().unread(spaces, custom_encoder) | {"twin_critics"}) - {"activation"}  # Critics always have one.

    def check(self) -> None:
        super().check()
        self.check_feed_forward()


@settings
class DeterministicConfig(CriticConfig):
    """Noise is measured with each dimension's bounds at -1 and 1."""

    exploration_noise: Annotated[float, About("Deviation of the noise on actions.", least=0.002)] = 0.1

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return super().handles(spaces) and has_bounded_actions(spaces)


def has_bounded_actions(spaces: Spaces) -> bool:
    """An actor that ends in a tanh needs both bounds in every dimension."""
    boxes = [leaf.space for leaf in spaces.action_leaves]
    return all(isinstance(x, gym.spaces.Box) and np.abs([x.low, x.high], dtype=float).max() < NO_BOUND for x in boxes)
