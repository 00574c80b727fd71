"""From flags to code: the config class that `--agent` names, and the add-ons that other flags ask for."""

from typing import TYPE_CHECKING

from seed_rl_lite import user_code
from seed_rl_lite.errors import UserError
from seed_rl_lite.learner.devices import import_tensorflow
from seed_rl_lite.settings import require

from .a2c.config import A2CConfig
from .bc.config import BCConfig
from .c51.config import C51Config
from .ddpg.config import DDPGConfig
from .dqn.config import DQNConfig
from .feudal.config import FeudalConfig
from .naf.config import NAFConfig
from .parts.config import RunConfig
from .ppo.config import PPOConfig
from .r2d2.config import R2D2Config
from .sac.config import SACConfig
from .tdm.config import TDMConfig
from .trpo.config import TRPOConfig
from .vpg.config import VPGConfig
from .vtrace.config import VTraceConfig

if TYPE_CHECKING:
    from seed_rl_lite.learner.add_ons import AddOn

_CONFIGS: list[type[RunConfig]] = [
    VTraceConfig,
    PPOConfig,
    A2CConfig,
    VPGConfig,
    TRPOConfig,
    R2D2Config,
    DQNConfig,
    C51Config,
    SACConfig,
    DDPGConfig,
    NAFConfig,
    TDMConfig,
    FeudalConfig,
    BCConfig,
]
AGENTS = {config.agent: config for config in _CONFIGS}


def find(agent: str, onednn: str = "auto") -> type[RunConfig]:
    module, _, name = agent.strip().rpartition(":")
    if not module:
        known = f"one of {', '.join(AGENTS)}, or module:ConfigClass"
        require(name.lower() in AGENTS, f"--agent must be {known}, not {agent!r}")
        return AGENTS[name.lower()]
    import_tensorflow(onednn)  # The module will, and its settings are read only once.
    found = user_code.find(agent.strip(), "--agent")
    if not (isinstance(found, type) and issubclass(found, RunConfig)):
        raise UserError(f"--agent={agent} must name the agent's config: a class that derives from RunConfig")
    return found


def add_ons(config: RunConfig) -> "list[AddOn]":
    if config.curiosity == "none" and not config.vae_latent_size:
        return list(config.make_add_ons())
    import_tensorflow(config.onednn)
    from .rnd.add_on import RND
    from .vae.add_on import VAE

    return [*[RND()] * (config.curiosity == "rnd"), *[VAE()] * bool(config.vae_latent_size), *config.make_add_ons()]
