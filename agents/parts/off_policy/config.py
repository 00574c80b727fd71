"""Settings that the replay agents share."""

from typing import Annotated, Any, ClassVar

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.config.runtime import Activation, Schedule, asks_for_memory
from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig, ReplaySizes

from ...config import RunConfig

FinalEpsilon = Annotated[float, About("Epsilon falls linearly from 1 to this.", least=0, most=1)]
ExplorationFraction = Annotated[float, About("Epsilon falls over this fraction of the run.", above=0, most=1)]
NormalizeValues = Annotated[bool, About("Learn values in a running unit that follows the rewards.")]
# As a fraction of half the action's range.
ExplorationNoise = Annotated[float, About("The standard deviation of the noise on actions.", least=0.002)]
BurnIn = Annotated[int, About("The steps before each sequence that only warm up the state.", least=0)]


class SequenceSizes(ReplaySizes):
    """The sizes of a buffer from which a policy with a memory replays unrolls, each after its `burn_in`."""

    config: Any

    @property
    def item_length(self) -> int:
        return self.config.burn_in + self.config.unroll_length if self.has_memory else super().item_length


@settings
class QConfig(ReplayBufferConfig, RunConfig):
    """The base of the agents that learn the values of discrete actions."""

    title = "Q-learning"

    num_envs: int = 16
    total_environment_frames: int = 200_000
    unroll_length: int = 8
    mlp_sizes: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"
    learning_rate: float = 1e-3
    clip_norm: float | None = 10.0
    normalize_values: NormalizeValues = True
    dueling: Annotated[bool, About("Split Q into a state value and advantages.", fixed=True)] = True
    update_target_every_n_step: Annotated[int, About("Updates between copies to the target network.", least=1)] = 100
    eval_epsilon: Annotated[float, About("The epsilon of the export's sample signature.", least=0, most=1)] = 0.01
    exploration_persistence: Annotated[
        int, About("Repeat a random action for up to this many steps.", least=1, most=100_000)
    ] = 64
    exploration_temperature: Annotated[
        float, About("The softmax temperature of the other actions, in mean TD errors. 0 is greedy.", least=0)
    ] = 1.0

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return isinstance(spaces.action, gym.spaces.Discrete)


@settings
class CriticConfig(ReplayBufferConfig, RunConfig):
    """The base of the agents that learn a critic of continuous actions."""

    title = "Critics"
    takes_memory: ClassVar[bool] = False

    num_envs: int = 2
    total_environment_frames: int = 100_000
    unroll_length: int = 8
    mlp_sizes: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"
    batch_size: int = 256
    updates_per_step: float = 1.0
    learning_rate: float = 1e-3
    learning_rate_schedule: Schedule = "constant"
    clip_norm: float | None = None
    polyak: Annotated[float, About("The fraction of a target network that an update keeps.", least=0, most=1)] = 0.995

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        return all(isinstance(x.space, gym.spaces.Box) and x.space.dtype.kind == "f" for x in spaces.action_leaves)

    def unread(self, spaces: Spaces, custom_encoder: bool) -> set[str]:
        return (super().unread(spaces, custom_encoder) | {"twin_critics"}) - {"activation"}  # Critics always have one.

    def check(self) -> None:
        super().check()
        if not self.takes_memory:
            check_feed_forward(self)


def check_feed_forward(config: RunConfig) -> None:
    """Raises a `UserError` if the settings ask for a memory, which single transitions cannot train."""
    require(
        not asks_for_memory(config),
        f"{config.agent} replays single transitions, so it cannot use --core, --use_last_action or --use_time_step: "
        "r2d2, sac, vtrace and the on-policy agents can",
    )


def has_bounded_actions(spaces: Spaces) -> bool:
    """Returns whether every action has both bounds, which an actor that ends in a tanh needs."""
    boxes = [leaf.space for leaf in spaces.action_leaves]
    return all(isinstance(x, gym.spaces.Box) and np.abs([x.low, x.high], dtype=float).max() < NO_BOUND for x in boxes)
