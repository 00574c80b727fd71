"""A whole run's settings. Each agent's config derives from `RunConfig`."""

import abc
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.config import LearnerConfig
from seed_rl_lite.settings import About, describe, settings

if TYPE_CHECKING:
    from seed_rl_lite.learner.agent import Agent
    from seed_rl_lite.networks.encoders import CustomEncoder


@settings
class RunConfig(LearnerConfig, abc.ABC):
    title = "Run"
    agent: ClassVar[str]

    logdir: Annotated[str, About("The run folder. A run that is already there resumes.")] = ""
    save_checkpoint_secs: Annotated[float, About("Seconds between checkpoints; 0: after each update.", least=0)] = 60.0
    init_checkpoint: Annotated[str, About("Start from the weights of this checkpoint or run folder.")] = ""
    profile: Annotated[bool, About("Capture a TensorFlow profiler trace of a few updates in the run folder.")] = False

    @classmethod
    def handles(cls, spaces: Spaces) -> bool:
        """Whether the agent can act in this action space."""
        return True

    @abc.abstractmethod
    def make_agent(self, spaces: Spaces, encoder: "CustomEncoder | None") -> "Agent":
        """Imports the agent's module only now, so that settings and `--help` need no TensorFlow."""

    def values(self) -> dict[str, Any]:
        return {"agent": self.agent} | {name: getattr(self, name) for name in describe(type(self))}
