"""Training from Python: pick a config, call `train`, then `load_policy` or `evaluate`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seed_rl_lite.errors import TrainingError, UserError

    from .a2c.config import A2CConfig
    from .bc.config import BCConfig
    from .c51.config import C51Config
    from .commands.evaluate import evaluate
    from .commands.train import Result, train
    from .ddpg.config import DDPGConfig
    from .dqn.config import DQNConfig
    from .feudal.config import FeudalConfig
    from .naf.config import NAFConfig
    from .policy import load_policy
    from .ppo.config import PPOConfig
    from .presets import preset
    from .r2d2.config import R2D2Config
    from .sac.config import SACConfig
    from .tdm.config import TDMConfig
    from .trpo.config import TRPOConfig
    from .vpg.config import VPGConfig
    from .vtrace.config import VTraceConfig

__all__ = [
    "A2CConfig",
    "BCConfig",
    "C51Config",
    "DDPGConfig",
    "DQNConfig",
    "FeudalConfig",
    "NAFConfig",
    "PPOConfig",
    "R2D2Config",
    "Result",
    "SACConfig",
    "TDMConfig",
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

_MODULES = {"preset": ".presets", "load_policy": ".policy", "evaluate": ".commands.evaluate"}
_MODULES |= dict.fromkeys(("TrainingError", "UserError"), "seed_rl_lite.errors")
_MODULES |= dict.fromkeys(("Result", "train"), ".commands.train")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command can answer Ctrl-C from its first moment."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name) or f".{name.removesuffix('Config').lower()}.config"
    return getattr(importlib.import_module(module, __name__), name)


def __dir__() -> list[str]:
    return [*__all__, *globals()]
