"""A whole run's settings. Each agent's config derives from `RunConfig`."""

import dataclasses
import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from seed_rl_lite.envs.columns import Column
from seed_rl_lite.envs.source import EnvFactory, EnvSource, resolve
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.config import LearnerConfig
from seed_rl_lite.runs.review import Review
from seed_rl_lite.settings import About, Settings, describe, require, settings

if TYPE_CHECKING:
    from seed_rl_lite.learner.add_ons import AddOn
    from seed_rl_lite.learner.agent import Agent
    from seed_rl_lite.runs.served import LoadedPolicy


class Criterion(NamedTuple):
    """The metric by which one policy is better than another."""

    metric: str
    sign: float = 1.0  # -1 if lower is better.


TRAINING_RETURN, EVALUATED_RETURN = Criterion("episode_return"), Criterion("eval/return")


@settings
class WatchConfig(Settings):
    title = "Evaluation during training"

    eval_every_frames: Annotated[int, About("Play the policy greedily this often; 0: never.", least=0)] = 0
    eval_episodes: Annotated[int, About("Episodes in each such evaluation.", least=1)] = 10
    eval_env_kwargs: Annotated[Mapping[str, Any], About("Arguments that differ there from --env_kwargs, as JSON.")] = (
        dataclasses.field(default_factory=dict)
    )
    patience: Annotated[
        int | None, About("Stop after this many evaluations in a row without a better one.", least=1)
    ] = None

    @property
    def criterion(self) -> Criterion:
        """What `best_model`, `patience` and `tune` go by."""
        return EVALUATED_RETURN if self.eval_every_frames else TRAINING_RETURN

    @property
    def frames_between_evaluations(self) -> int:
        return self.eval_every_frames

    @property
    def frames_between_assessments(self) -> int:
        """On the feed's held-out batches; 0 if it has none."""
        return 0

    def check(self) -> None:
        super().check()
        require(not self.patience or self.criterion != TRAINING_RETURN, "--patience needs --eval_every_frames")
        require(
            not self.eval_env_kwargs or self.frames_between_evaluations > 0,
            "--eval_env_kwargs needs --eval_every_frames",
        )


@settings
class RunConfig(WatchConfig, LearnerConfig):
    """A subclass sets `entry_point` to its agent's class, or to `module:Class`.

    The module may be relative, as in `.agent:PPO`. It is imported only once a run starts, so that settings
    and `--help` need no TensorFlow.
    """

    title = "Run"
    entry_point: ClassVar["type[Agent[Any]] | str | None"] = None
    agent: ClassVar[str] = ""  # What `--agent` takes. Outside this package it is always `module:Class`.

    logdir: Annotated[str, About("The run folder. A run that is already there resumes.")] = ""
    save_checkpoint_secs: Annotated[float, About("Seconds between checkpoints; 0: after each update.", least=0)] = 60.0
    init_checkpoint: Annotated[str, About("Start from the weights of this checkpoint or run folder.")] = ""
    profile: Annotated[bool, About("Capture a TensorFlow profiler trace of a few updates in the run folder.")] = False

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("seed_rl_lite."):
            return
        importable = cls.__module__ != "__main__" and "<" not in cls.__qualname__
        # A script's variant of an agent keeps that agent's name, under which the commands can still open it.
        if importable or "entry_point" in vars(cls) or not cls.agent:
            cls.agent = f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        """Whether the agent can act in this action space."""
        return True

    @classmethod
    def lineage(cls) -> list[str]:
        """Its name, then those of the agents that it derives from."""
        return list(dict.fromkeys(base.agent for base in cls.__mro__ if issubclass(base, RunConfig) and base.agent))

    @classmethod
    def agent_class(cls) -> "type[Agent[Any]]":
        require(cls.entry_point is not None, f"{cls.__name__} names no agent: set its entry_point to the agent's class")
        if isinstance(cls.entry_point, type):
            return cls.entry_point
        owner = next(base for base in cls.__mro__ if "entry_point" in vars(base))
        module, _, name = str(cls.entry_point).rpartition(":")
        found = importlib.import_module(module or owner.__module__, sys.modules[owner.__module__].__package__)
        require(hasattr(found, name), f"the entry_point of {cls.__name__} is {name}, which {found.__name__} lacks")
        return getattr(found, name)

    def source(self, factory: EnvFactory | None = None, first_release: bool = False) -> EnvSource:
        """The run's spaces, and its environment if it has one."""
        return resolve(self, factory, first_release)

    def brief(self, policy: "LoadedPolicy") -> None:
        """Shows a policy that `needs_demonstrations` the task on which it is about to be evaluated."""

    def columns(self) -> Mapping[str, Column]:
        """What each step should carry beside its observation, action and reward, by name."""
        return {}

    def make_add_ons(self) -> "Sequence[AddOn]":
        """The add-ons that these settings ask for."""
        return ()

    def concerns(self, review: Review) -> Mapping[str, str]:
        """Warnings about how the run is going. Each is given once, by its key."""
        return {}

    def unread(self, spaces: Spaces, custom_encoder: bool) -> set[str]:
        """The `fixed` settings that don't bear on what weights mean, so that `init_checkpoint` may differ in them."""
        unread = {"env_name", "num_action_repeats", "seed", "optimizer", "normalize_observations", "normalize_images"}
        unread |= {"cnn", "mlp_sizes", "core_size"}  # Where these and the normalisers matter, the weights do not fit.
        return unread | ({"activation"} if custom_encoder or not self.mlp_sizes else set())

    def values(self) -> dict[str, Any]:
        return {"agent": self.agent} | {name: getattr(self, name) for name in describe(type(self))}
