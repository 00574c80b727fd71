"""Divides a game's players into teams, each of which has one policy, and into sides, which oppose each other."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import UserError, require

MAX_TEAMS = 32  # Each team compiles its own update.
_NAME = r"\w[\w-]{0,63}"  # A team's name is also that of a folder.


class Team(NamedTuple):
    """The players who share one policy.

    Attributes:
        name: The team's name.
        seats: The positions of its players among the game's `possible_agents`.
        spaces: The spaces of each of those players.
    """

    name: str
    seats: tuple[int, ...]
    spaces: Spaces


@dataclasses.dataclass(frozen=True)
class Game:
    """The description of a PettingZoo environment.

    Attributes:
        players: Its `possible_agents`. A player's position among them is its seat.
        teams: Its teams. Each player is in exactly one.
        turn_based: Whether it has the AEC interface.
    """

    players: tuple[Any, ...]
    teams: tuple[Team, ...]
    turn_based: bool

    @property
    def sides(self) -> dict[str, tuple[int, ...]]:
        """The seats that an opponent takes or leaves together, by name.

        They are the teams, or else the stems of the players' names, or else the single players.
        """
        by_team = {team.name: team.seats for team in self.teams}
        singly: dict[str, tuple[int, ...]] = {str(player): (seat,) for seat, player in enumerate(self.players)}
        return next((sides for sides in (by_team, _by_stem(self.players)) if len(sides) > 1), singly)

    def team_of(self, seat: int) -> int:
        """Returns the index of the team that has `seat`."""
        return next(index for index, team in enumerate(self.teams) if seat in team.seats)

    def names(self, seats: Iterable[int]) -> list[str]:
        """Returns the names of the players in `seats`."""
        return [str(self.players[seat]) for seat in seats]


def teams_of(players: Sequence[Any], spaces: Sequence[Spaces], chosen: Mapping[str, Any]) -> tuple[Team, ...]:
    """Returns the teams that `--teams` has `chosen`, or else the default ones.

    Args:
        players: The game's possible players.
        spaces: The spaces of each. Players whose spaces are equal have the same object.
        chosen: The patterns of each team's players, by the team's name. It may be empty.
    """
    seats = _matching(players, chosen) if chosen else _default_teams(players, spaces)
    require(
        len(seats) <= MAX_TEAMS,
        f"the game has {len(seats)} teams, and the limit is {MAX_TEAMS}: let players share teams with --teams, and pad "
        "their spaces to be equal",
    )
    require(len(set(map(str.lower, seats))) == len(seats), "two teams' names differ only in case: set --teams")
    for name, (first, *others) in seats.items():
        require(
            bool(re.fullmatch(_NAME, name)), f"--teams needs names of up to 64 letters, digits, _ and -, not {name!r}"
        )
        if (other := next((seat for seat in others if spaces[seat] is not spaces[first]), None)) is not None:
            ours, theirs = (" ".join(f"{x.observation} and {x.action}".split()) for x in (spaces[first], spaces[other]))
            raise UserError(
                f"the team {name} has one policy, but the spaces of {players[first]} are {ours}, and those of "
                f"{players[other]} are {theirs}: give them different --teams"
            )
    return tuple(Team(name, own, spaces[own[0]]) for name, own in seats.items())


def _default_teams(players: Sequence[Any], spaces: Sequence[Spaces]) -> dict[str, tuple[int, ...]]:
    """Returns one team if all spaces are equal, and otherwise one for each stem, or for each player of a mixed stem."""
    stems = _by_stem(players)
    if len(set(map(id, spaces))) == 1:
        return {_folder_name(next(iter(stems))) if len(stems) == 1 else "all": tuple(range(len(players)))}
    teams: list[tuple[str, tuple[int, ...]]] = []
    for stem, seats in stems.items():
        is_alike = len({id(spaces[seat]) for seat in seats}) == 1
        teams += [(stem, seats)] if is_alike else [(str(players[seat]), (seat,)) for seat in seats]
    named = {_folder_name(name): seats for name, seats in teams}
    require(len(named) == len(teams), "the players' names are too alike to name their teams: name those with --teams")
    return named


def _matching(players: Sequence[Any], chosen: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    names, seats = list(map(str, players)), {}
    listed = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
    for team, given in chosen.items():
        patterns = given if isinstance(given, list | tuple) else [given]
        require(
            bool(patterns) and all(isinstance(pattern, str | int) for pattern in patterns),
            f'--teams must give each team patterns of players, like {{"red": ["red_*"]}}, but {team} has {given!r}',
        )
        found: set[int] = set()
        for pattern in map(str, patterns):
            own = {i for i, name in enumerate(names) if name == pattern or fnmatch.fnmatchcase(name, pattern)}
            require(bool(own), f"the pattern {pattern!r} in --teams matches no player: the players are {listed}")
            found |= own
        seats[str(team)] = tuple(sorted(found))
    for seat, name in enumerate(names):
        holders = [team for team, own in seats.items() if seat in own]
        require(
            len(holders) == 1, f"--teams puts {name} in {' and '.join(holders) or 'no team'}: put it in exactly one"
        )
    return dict(sorted(seats.items(), key=lambda team: team[1]))


def _by_stem(players: Sequence[Any]) -> dict[str, tuple[int, ...]]:
    """Groups the seats by their players' names without a final number, so that `speaker_0` is in `speaker`."""
    stems: dict[str, tuple[int, ...]] = {}
    for seat, player in enumerate(players):
        stem = re.sub(r"[_\- ]?\d+$", "", str(player)) or "player"
        stems[stem] = (*stems.get(stem, ()), seat)
    return stems


def _folder_name(name: str) -> str:
    return re.sub(r"^-|[^\w-]", "_", name)[:64]
