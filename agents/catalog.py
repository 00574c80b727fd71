"""Every agent, by the name that `--agent` takes."""

from seed_rl_lite.runs.config import RunConfig

from .a2c.config import A2CConfig
from .c51.config import C51Config
from .ddpg.config import DDPGConfig
from .dqn.config import DQNConfig
from .ppo.config import PPOConfig
from .r2d2.config import R2D2Config
from .sac.config import SACConfig
from .trpo.config import TRPOConfig
from .vpg.config import VPGConfig
from .vtrace.config import VTraceConfig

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
]
AGENTS = {config.agent: config for config in _CONFIGS}
