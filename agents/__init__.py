"""Training from Python: pick a config, call `train`, then `load_policy` or `evaluate`."""

from seed_rl_lite.errors import TrainingError, UserError
from seed_rl_lite.runs.served import load_policy

from .a2c.config import A2CConfig
from .api import Result, evaluate, train
from .c51.config import C51Config
from .ddpg.config import DDPGConfig
from .dqn.config import DQNConfig
from .ppo.config import PPOConfig
from .presets import preset
from .r2d2.config import R2D2Config
from .sac.config import SACConfig
from .trpo.config import TRPOConfig
from .vpg.config import VPGConfig
from .vtrace.config import VTraceConfig

__all__ = [
    "A2CConfig",
    "C51Config",
    "DDPGConfig",
    "DQNConfig",
    "PPOConfig",
    "R2D2Config",
    "Result",
    "SACConfig",
    "TRPOConfig",
    "TrainingError",
    "UserError",
    "VPGConfig",
    "VTraceConfig",
    "evaluate",
    "load_policy",
    "preset",
    "train",
]
