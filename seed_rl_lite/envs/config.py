"""Which environment to step."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from seed_rl_lite.settings import About, Settings, settings


@settings
class EnvConfig(Settings):
    title = "Environment"

    env_name: Annotated[str, About("A Gymnasium id, or module:Id to import a module first.", fixed=True)] = ""
    env_kwargs: Annotated[Mapping[str, Any], About("Arguments for the environment, as a JSON object.")] = (
        dataclasses.field(default_factory=dict)
    )
    num_action_repeats: Annotated[int, About("Frames for which each action is held.", least=1, fixed=True)] = 1
    vectorization: Annotated[
        Literal["auto", "python"],
        About("auto prefers the environment's own vector version; python never does."),
    ] = "auto"
    info_keys: Annotated[
        tuple[str, ...], About("Keys of each episode's final info, such as lives,level, to log as info/KEY.")
    ] = ()
