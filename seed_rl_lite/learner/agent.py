"""The interface between an algorithm and the learner."""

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
    """Holds what a run passes to its agent in addition to the config.

    Attributes:
        spaces: The environment's observation and action spaces.
        encoder: The user's encoder, or None for the default one.
        add_ons: The run's add-ons.
        columns: The columns that the config and the add-ons have declared, by name.
    """

    spaces: Spaces
    encoder: CustomEncoder | None
    add_ons: Sequence[AddOn]
    columns: Mapping[str, Column]


class Agent(Part, abc.ABC, Generic[Batch]):
    """The base class of algorithms. An agent acts through its `policy`, and learns from batches in `update`.

    The run creates it as `cls(config, setup)`, so a subclass creates a policy and passes it to this constructor. An
    agent contains no training loop, queue or file. Every variable in its attributes is checkpointed by name.

    Attributes:
        config: The run's settings.
        policy: The policy that acts and is exported.
        layout: The shapes and dtypes of the run's rows.
        add_ons: The run's add-ons as one object, to pass to `Descent`.
        feed: The class that supplies the batches, such as `Fresh` or `Replay`.
        transferable: The names of the attributes that `--init_checkpoint` loads in addition to the policy.
        persistence: The largest number of steps for which `exploration` repeats an action, or `held_noise` a noise.
    """

    feed: type[Feed[Batch]]
    transferable: ClassVar[tuple[str, ...]] = ()
    persistence = 1

    def __init__(self, config: RuntimeConfig, setup: Setup, policy: Policy) -> None:
        self.config, self.policy = config, policy
        policy.build()
        self.layout = Layout(policy, setup.columns)
        self.add_ons = AddOns(setup.add_ons, config, self.layout)

    def members(self) -> Mapping[str, object]:
        return {"policy": self.policy, **super().members()}  # Listed first, the policy names any shared weights.

    @abc.abstractmethod
    def update(self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Learns from one batch. The method is traced once, without AutoGraph.

        Args:
            batch: One batch from the feed, as tensors: an `Unroll` from `Fresh`, or a `Sample` from `Replay`.
            progress: A scalar, the fraction of the run's frames that have been used.
            seed: [2], an int32 seed that is new for each call.

        Returns:
            A `Report` with scalar logs, and with feedback for the feed.
        """

    def validate(self, batch: Batch) -> Report:
        """Computes validation metrics, without changing any variable.

        Args:
            batch: One of the feed's `held_out` batches, as tensors.

        Returns:
            A `Report` whose logs are means over the batch's unmasked steps.
        """
        raise NotImplementedError

    def before_evaluation(self, policy: Any) -> None:
        """Prepares a policy for an evaluation during training. `policy` is of the kind that `load_policy` returns."""

    def after_evaluation(self, metrics: Mapping[str, float | None]) -> None:
        """Receives the `eval/` metrics of an evaluation during training. No update is running."""

    def start_without(self, lacking: Collection[str]) -> bool:
        """Decides whether the agent can start from an `--init_checkpoint` that lacks some of the policy's weights.

        Args:
            lacking: The names of the missing weights.

        Returns:
            True if it can, in which case this method must also make any preparations for that.
        """
        return False

    def observe(self, unroll: Unroll) -> None:
        """Sees each collected step once, before the feed does. By default it updates the policy's normalisers.

        Args:
            unroll: One round of new steps.
        """
        self.policy.observe(unroll.now.observation, unroll.real)

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray | float | None:
        """Returns the probability of a random action, as in epsilon-greedy exploration.

        Args:
            envs: [B], the indices of the environments that are about to act.
            steps: The number of steps that the run has collected.

        Returns:
            One probability for all the environments, or one for each, [B]. An agent that does not explore in this way
                must always return None.
        """
        return None

    def held_noise(self, envs: np.ndarray, steps: int) -> np.ndarray | None:
        """Returns the share of steps whose sampling noise is held for several steps, in an agent without `exploration`.

        The noise of each step keeps its distribution, but successive actions deviate from the policy in the same way.

        Args:
            envs: [B], the indices of the environments that are about to act.
            steps: The number of steps that the run has collected.

        Returns:
            The share for each environment, [B], or None if no noise is held.
        """
        return None
