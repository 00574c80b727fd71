"""All that a run is made from."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from seed_rl_lite.envs.columns import Column
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.runs.config import RunConfig
from seed_rl_lite.settings import require

if TYPE_CHECKING:
    from seed_rl_lite.learner.add_ons import AddOn
    from seed_rl_lite.networks.encoders import CustomEncoder
    from seed_rl_lite.runs.callbacks import Callback


@dataclasses.dataclass(frozen=True)
class Recipe:
    config: RunConfig
    source: EnvSource
    encoder: "CustomEncoder | None" = None
    add_ons: "Sequence[AddOn]" = ()
    eval_source: EnvSource | None = None  # For evaluation during training.
    callbacks: "Sequence[Callback]" = ()

    @property
    def has_user_code(self) -> bool:
        """In the graphs."""
        foreign = any(not type(add_on).__module__.startswith("seed_rl_lite.") for add_on in self.add_ons)
        return self.encoder is not None or foreign or ":" in self.config.agent

    def columns(self) -> dict[str, Column]:
        """Those of the config and of the add-ons. They may share one, if they mean the same by it."""
        merged: dict[str, Column] = {}
        for declared in (self.config.columns(), *(add_on.columns for add_on in self.add_ons)):
            for name, column in declared.items():
                require(isinstance(column, Column), f"the column {name!r} must be a FromInfo or a FromPolicy")
                first = merged.setdefault(name, column)
                require(first == column, f"the column {name!r} is declared as {first} and as {column}: rename one")
        return merged
