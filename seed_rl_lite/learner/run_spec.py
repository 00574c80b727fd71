"""The description of a run, from which it is launched."""

import copy
import dataclasses
import importlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from seed_rl_lite.config.runtime import RuntimeConfig, values_of
from seed_rl_lite.envs.columns import Column
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.fingerprints import fingerprint

if TYPE_CHECKING:
    from seed_rl_lite.learner.add_ons import AddOn
    from seed_rl_lite.networks.encoders import CustomEncoder
    from seed_rl_lite.training.callbacks import Callback


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """Holds everything that is needed to launch a run.

    Attributes:
        config: The resolved settings.
        source: The source of the training environments.
        encoder: The user's encoder, or None for the default one.
        add_ons: The run's add-ons.
        eval_source: The source of the environments for evaluation during training.
        callbacks: The user's callbacks.
        notes: Lines to print at the start of the run, which say where its settings came from.
        unplanned: The config as it was before `hardware.plan` fitted it to this machine.
    """

    config: RuntimeConfig
    source: EnvSource
    encoder: "CustomEncoder | None" = None
    add_ons: "Sequence[AddOn]" = ()
    eval_source: EnvSource | None = None
    callbacks: "Sequence[Callback]" = ()
    notes: Sequence[str] = ()
    unplanned: RuntimeConfig | None = None

    def settings(self) -> dict[str, Any]:
        """Returns the settings to store in the run folder."""
        return values_of(self.unplanned or self.config)

    def by_team(self) -> "list[RunSpec]":
        """Returns what the agent of each team is built from: its own spaces and add-ons, and its share of the slots."""
        if self.source.game is None or len(teams := self.source.game.teams) == 1:
            return [self]
        specs, batch = list[RunSpec](), sizes_of(self.config).unrolls_per_batch
        for team, source in zip(teams, self.source.teams, strict=True):
            config = dataclasses.replace(self.config, num_envs=self.config.num_envs // source.seats * len(team.seats))
            if sizes_of(config).unrolls_per_batch != (share := batch // source.seats * len(team.seats)):
                config = dataclasses.replace(config, batch_size=share)
            add_ons = copy.deepcopy(self.add_ons) if specs else self.add_ons
            own = {"config": config, "source": source, "add_ons": add_ons, "unplanned": self.unplanned or self.config}
            specs.append(dataclasses.replace(self, **own))  # type: ignore[arg-type]
        return specs

    def objects(self) -> dict[str, str]:
        """Returns the fingerprints of the Python objects that the run is given, which its settings do not show."""
        add_ons = ",".join(map(fingerprint, self._own_add_ons()))
        objects = {"factory": self.source.factory, "encoder": fingerprint(self.encoder), "add_ons": add_ons}
        return {name: text for name, text in objects.items() if text}

    def _own_add_ons(self) -> "list[AddOn]":
        return [add_on for add_on in self.add_ons if not type(add_on).__module__.startswith("seed_rl_lite.")]

    def agent_class(self) -> type:
        """Imports the class that the config's `entry_point` names."""
        cls = type(self.config)
        require(cls.entry_point is not None, f"{cls.__name__} names no agent: set its entry_point to the agent's class")
        if isinstance(cls.entry_point, type):
            return cls.entry_point
        owner = next(base for base in cls.__mro__ if "entry_point" in vars(base))
        module, _, name = str(cls.entry_point).rpartition(":")
        found = importlib.import_module(module or owner.__module__, sys.modules[owner.__module__].__package__)
        require(hasattr(found, name), f"the entry_point of {cls.__name__} is {name}, which {found.__name__} lacks")
        return getattr(found, name)

    @property
    def has_user_code(self) -> bool:
        """Returns whether the graphs contain the user's code: an encoder, an add-on or an agent."""
        return self.encoder is not None or bool(self._own_add_ons()) or ":" in self.config.agent

    def columns(self) -> dict[str, Column]:
        """Returns the columns of the config and the add-ons. Two may share a name if they declare the same column."""
        merged: dict[str, Column] = {}
        for declared in (self.config.columns(), *(add_on.columns for add_on in self.add_ons)):
            for name, column in declared.items():
                require(isinstance(column, Column), f"the column {name!r} must be a FromInfo or a FromPolicy")
                first = merged.setdefault(name, column)
                require(first == column, f"the column {name!r} is declared as {first} and as {column}: rename one")
        return merged
