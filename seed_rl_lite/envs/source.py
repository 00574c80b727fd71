"""Turns an environment id or factory into an `EnvSource`, from which any process can make environments."""

import dataclasses
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from seed_rl_lite.config.runtime import RuntimeConfig, cost_key_of
from seed_rl_lite.envs import registry
from seed_rl_lite.envs.columns import Column, FromInfo, InfoColumn
from seed_rl_lite.envs.info import GAME_COLUMNS, SEAT_COLUMNS, metric_columns
from seed_rl_lite.envs.making import EnvFactory, Makers, makers_of, no_env
from seed_rl_lite.envs.suites import atari
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.fingerprints import fingerprint

__all__ = ["EnvFactory", "EnvSource", "make_source", "no_env"]
_MAKING = ("env_name", "env_kwargs", "env_wrappers", "observation_keys", "num_action_repeats", "vectorization")


@dataclasses.dataclass(frozen=True)
class EnvSource(Makers):
    """A picklable description of an environment: the functions that make it, and how a run reads it.

    Attributes:
        columns: The columns to fill from `info`, by name.
        factory: A fingerprint of the user's factory, by which a run can tell it from a different one.
        settings: The flags that would make the same environment again.
        limits_are_terminal: Whether truncation is treated as termination.
        as_given: Whether `--env_mode` is `as_given`.
    """

    columns: Mapping[str, InfoColumn] = dataclasses.field(default_factory=dict)
    factory: str = ""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    limits_are_terminal: bool = False
    as_given: bool = False

    @property
    def seats(self) -> int:
        """The number of slots of `--num_envs` that one environment takes.

        It is one for each player of a game, two with same-step autoreset, and otherwise one.
        """
        return len(self.game.players) if self.game else 1 + self.same_step

    @property
    def teams(self) -> "list[EnvSource]":
        """This source once for each team of a game, with that team's spaces. Any other source is its only entry."""
        return [dataclasses.replace(self, spaces=team.spaces) for team in self.game.teams] if self.game else [self]

    @property
    def has_env(self) -> bool:
        """Whether an environment can be made. A run on a dataset may have only the spaces."""
        return self.make is not no_env or self.make_vector is not None

    def preprocessing(self) -> dict[str, Any]:
        """Returns what this package does to the environment's steps, which the user of an export must do too."""
        emulator = atari.preprocessing(self.name, self.settings.get("env_kwargs", {}), self.own_repeats)
        return {"action_repeats": self.repeats} | ({"atari": emulator} if emulator else {})

    def to_bytes(self) -> bytes:
        """Serialises the source, together with Gymnasium's registry, to be sent to an actor."""
        try:
            return pickle.dumps((registry.packed(), cloudpickle.dumps(self)))
        except Exception as error:
            raise UserError(
                f"the environment factory cannot be sent to actors ({error}): create the objects that it uses "
                "inside it, or set num_actors=0"
            ) from error

    @staticmethod
    def from_bytes(data: bytes) -> "EnvSource":
        """Restores a source from `to_bytes`, and registers the specs that came with it."""
        specs, source = pickle.loads(data)
        registry.unpack(specs)
        return pickle.loads(source)

    def filling(self, declared: Mapping[str, Column]) -> "EnvSource":
        """Returns a copy of the source that also fills the `FromInfo` columns among `declared`."""
        own = {name: column for name, column in declared.items() if isinstance(column, FromInfo)}
        for name in declared:
            require(name not in self.columns, f"{name!r} is a metric's name: give the column a different name")
        return dataclasses.replace(self, columns={**self.columns, **own})


def make_source(config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns the source for `factory`, or else for `config.env_name`.

    It makes the environment once, in order to read its spaces and to reject an unsupported one before the run starts.
    """
    makers = makers_of(config, factory)
    require(not makers.game or config.cost_limit is None, "--cost_limit is not for games with several players: drop it")
    return EnvSource(
        **vars(makers),
        columns={
            **metric_columns(config.info_keys, cost_key_of(config)),
            **(GAME_COLUMNS | SEAT_COLUMNS if makers.game else {}),
        },
        factory=fingerprint(factory),
        settings={name: getattr(config, name) for name in (*_MAKING, "atari_mode", "env_mode")},
        as_given=config.env_mode == "as_given",
        limits_are_terminal=config.time_limits == "terminal",
    )
