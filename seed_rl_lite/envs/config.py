"""Which environment to step."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from seed_rl_lite.envs import wrapping
from seed_rl_lite.settings import About, Settings, settings


@settings
class EnvConfig(Settings):
    title = "Environment"

    env_name: Annotated[
        str, About("A Gymnasium id; module:Id to import a module first; module:callable; or envpool:Task.", fixed=True)
    ] = ""
    env_kwargs: Annotated[Mapping[str, Any], About("Arguments for the environment, as a JSON object.")] = (
        dataclasses.field(default_factory=dict)
    )
    env_wrappers: Annotated[
        str, About('Innermost first: module:Class,... or JSON such as [{"module:Class": {"argument": 1}}].')
    ] = ""
    observation_keys: Annotated[
        tuple[str, ...], About("Keep only these keys of a Dict observation, and its action_mask.")
    ] = ()
    time_limits: Annotated[
        Literal["bootstrap", "terminal"], About("Whether a time limit only cuts an episode, or is part of the task.")
    ] = "bootstrap"
    num_action_repeats: Annotated[int, About("Frames for which each action is held.", least=1, fixed=True)] = 1
    vectorization: Annotated[
        Literal["auto", "python"],
        About("auto prefers the environment's own vector version; python never does."),
    ] = "auto"
    info_keys: Annotated[
        tuple[str, ...], About("Keys of each episode's final info, such as lives,level, to log as info/KEY.")
    ] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "env_wrappers", wrapping.flag_text(wrapping.parsed(self.env_wrappers)))
        super().__post_init__()
