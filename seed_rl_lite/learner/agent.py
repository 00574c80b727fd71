"""All that the runtime knows of an algorithm."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.columns import Column
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.feed import Batch, Feed
from seed_rl_lite.feeds.unroll import Layout, Unroll
from seed_rl_lite.learner.add_ons import AddOn, AddOns
from seed_rl_lite.learner.reports import Report
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.policy import Policy


class Setup(NamedTuple):
    """What a run gives its agent beside the config."""

    spaces: Spaces
    encoder: CustomEncoder | None
    add_ons: Sequence[AddOn]
    columns: Mapping[str, Column]


class Agent(Part, abc.ABC, Generic[Batch]):
    """Acts through `policy`, and learns in `update` from what its `feed` gives. It holds no loop, queue or file.

    A subclass is made as `cls(config, setup)`. Every variable in its attributes is checkpointed by name.
    """

    feed: type[Feed[Batch]]
    transferable: ClassVar[tuple[str, ...]] = ()  # What --init_checkpoint takes beside the policy, by name.
    persistence = 1  # The most steps for which one random action of its `exploration` is repeated.

    def __init__(self, config: RuntimeConfig, setup: Setup, policy: Policy) -> None:
        self.config, self.policy = config, policy
        policy.build()
        self.layout = Layout(policy, setup.columns)
        self.add_ons = AddOns(setup.add_ons, config, self.layout)

    def members(self) -> Mapping[str, object]:
        return {"policy": self.policy, **super().members()}  # First, so that its weights go by its names.

    @abc.abstractmethod
    def update(self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Learns from one batch. It is traced once, without AutoGraph.

        Args:
            batch: from the feed.
            progress: the fraction of the run's frames that lie behind it.
            seed: int32 [2], new for each call.
        """

    def validate(self, batch: Batch) -> Report:
        """Figures on one of the feed's `held_out` batches, as means over its real steps. It changes nothing."""
        raise NotImplementedError

    def before_evaluation(self, policy: Any) -> None:
        """Prepares the policy that is about to be evaluated during training. It is what `load_policy` returns."""

    def start_without(self, lacking: Collection[str]) -> bool:
        """Whether it can start from an --init_checkpoint that lacks these weights of the policy. If so, it prepares."""
        return False

    def observe(self, unroll: Unroll) -> None:
        """Sees each collected step once, before the feed does. Here it moves the policy's normalisers."""
        self.policy.observe(unroll.now.observation, unroll.real)

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray | float | None:
        """The chance of a random action, for all these environments or for each; always None if there is none."""
        return None
