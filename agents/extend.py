"""The public names on which all agents and add-ons are built. Importing this module imports TensorFlow."""

from seed_rl_lite.hardware.devices import import_tensorflow

import_tensorflow()

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.envs.columns import FromInfo, FromPolicy
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.feed import Feed, Fresh
from seed_rl_lite.feeds.replay.buffer import Sample
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.replay.feed import Replay
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.add_ons import AddOn
from seed_rl_lite.learner.agent import Agent, Setup
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import Loss, Report, repeat
from seed_rl_lite.named_state import Part, trainable
from seed_rl_lite.networks.policy import Decision, History, Observation, Policy
from seed_rl_lite.networks.statistics import masked_mean
from seed_rl_lite.networks.towers import TowerPolicy
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.training.health_checks import Review

from .config import RunConfig

__all__ = [
    "AUTO",
    "About",
    "AddOn",
    "Agent",
    "Decision",
    "Descent",
    "Feed",
    "Fresh",
    "FromInfo",
    "FromPolicy",
    "History",
    "Loss",
    "Observation",
    "Part",
    "Policy",
    "Replay",
    "ReplayBufferConfig",
    "Report",
    "Review",
    "RunConfig",
    "Sample",
    "Setup",
    "Spaces",
    "TowerPolicy",
    "Unroll",
    "WeightCopy",
    "masked_mean",
    "repeat",
    "settings",
    "trainable",
]
