"""The Python API. Choose a config, call `train`, and then call `load_policy` or `evaluate`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seed_rl_lite.errors import TrainingError as TrainingError
    from seed_rl_lite.errors import UserError as UserError

    from .a2c.config import A2CConfig as A2CConfig
    from .bc.config import BCConfig as BCConfig
    from .c51.config import C51Config as C51Config
    from .commands.estimate import estimate as estimate
    from .commands.evaluate import evaluate as evaluate
    from .commands.importing import import_table as import_table
    from .commands.saved_run import load_policy as load_policy
    from .commands.train import Result as Result
    from .commands.train import train as train
    from .ddpg.config import DDPGConfig as DDPGConfig
    from .dqn.config import DQNConfig as DQNConfig
    from .feudal.config import FeudalConfig as FeudalConfig
    from .iql.config import IQLConfig as IQLConfig
    from .naf.config import NAFConfig as NAFConfig
    from .ppo.config import PPOConfig as PPOConfig
    from .presets import preset as preset
    from .r2d2.config import R2D2Config as R2D2Config
    from .sac.config import SACConfig as SACConfig
    from .tdm.config import TDMConfig as TDMConfig
    from .trpo.config import TRPOConfig as TRPOConfig
    from .vpg.config import VPGConfig as VPGConfig
    from .vtrace.config import VTraceConfig as VTraceConfig

_AGENTS = "A2C BC C51 DDPG DQN Feudal IQL NAF PPO R2D2 SAC TDM TRPO VPG VTrace"
_MODULES = {f"{agent}Config": f".{agent.lower()}.config" for agent in _AGENTS.split()}
_MODULES |= {"preset": ".presets", "load_policy": ".commands.saved_run", "evaluate": ".commands.evaluate"}
_MODULES |= {"import_table": ".commands.importing", "estimate": ".commands.estimate"}
_MODULES |= dict.fromkeys(("TrainingError", "UserError"), "seed_rl_lite.errors")
_MODULES |= dict.fromkeys(("Result", "train"), ".commands.train")
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that the command starts quickly enough to handle an early Ctrl-C."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, *globals()]
