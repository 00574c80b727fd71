"""Looks up the config class that `--agent` names, and the add-ons that other flags ask for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from seed_rl_lite import user_code
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.hardware.devices import import_tensorflow

from .a2c.config import A2CConfig
from .bc.config import BCConfig
from .c51.config import C51Config
from .config import RunConfig
from .ddpg.config import DDPGConfig
from .dqn.config import DQNConfig
from .feudal.config import FeudalConfig
from .iql.config import IQLConfig
from .naf.config import NAFConfig
from .ppo.config import PPOConfig
from .r2d2.config import R2D2Config
from .sac.config import SACConfig
from .tdm.config import TDMConfig
from .trpo.config import TRPOConfig
from .vpg.config import VPGConfig
from .vtrace.config import VTraceConfig

if TYPE_CHECKING:
    from seed_rl_lite.learner.add_ons import AddOn

_CONFIGS: list[type[RunConfig]] = [VTraceConfig, PPOConfig, A2CConfig, VPGConfig, TRPOConfig]
_CONFIGS += [R2D2Config, DQNConfig, C51Config, SACConfig, DDPGConfig, NAFConfig, TDMConfig, FeudalConfig]
_CONFIGS += [BCConfig, IQLConfig]
AGENTS = {config.agent: config for config in _CONFIGS}


def find(agent: str, onednn: str = "auto") -> type[RunConfig]:
    """Returns the config class of an agent.

    Args:
        agent: The name of a built-in agent, or "module:ConfigClass" for a user's own.
        onednn: The `--onednn` setting. A user's module will import TensorFlow, which reads this setting only once, so
            TensorFlow is imported here first.
    """
    module, _, name = agent.strip().rpartition(":")
    if not module:
        known = f"one of {', '.join(AGENTS)}, or module:ConfigClass"
        require(name.lower() in AGENTS, f"--agent must be {known}, not {agent!r}")
        return AGENTS[name.lower()]
    require(module != "__main__", f"the agent {agent} is defined in a script: run that script to train or resume it")
    import_tensorflow(onednn)
    found = user_code.find(agent.strip(), "--agent")
    if not (isinstance(found, type) and issubclass(found, RunConfig)):
        raise UserError(f"--agent={agent} must name the agent's config: a class that derives from RunConfig")
    return found


def add_ons(config: RunConfig, own: "Sequence[AddOn]" = ()) -> "list[AddOn]":
    """Returns the add-ons that the settings ask for, followed by the user's `own`."""
    others = [*config.make_add_ons(), *own]
    if not (others or config.curiosity == "rnd" or config.vae_latent_size):
        return []
    import_tensorflow(config.onednn)
    from seed_rl_lite.learner.add_ons import AddOn

    from .add_ons.rnd.add_on import RND
    from .add_ons.vae.add_on import VAE

    for add_on in others:
        require(
            isinstance(add_on, AddOn), f"an add-on must be an instance of a class derived from AddOn, not {add_on!r}"
        )
    return [*[RND()] * (config.curiosity == "rnd"), *[VAE()] * bool(config.vae_latent_size), *others]
