"""Acts for the players who are to move, and gives each team batches of its own players' unrolls."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.envs.groups.players import ended_games, to_move
from seed_rl_lite.envs.info import PLAYER_RETURN
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.collector import Collector, Completion, Weights
from seed_rl_lite.inference.games.opponents import OpponentPool, Seating
from seed_rl_lite.inference.games.unrolls import PlayerUnrolls
from seed_rl_lite.inference.inference import Inference
from seed_rl_lite.inference.unroll_builder import Batcher

if TYPE_CHECKING:
    from seed_rl_lite.learner.agent import Agent


class GameCollector(Collector):
    """Collects from games, with one agent for each team. The moves of earlier policies go into no unroll.

    Players fill their unrolls at different times. Without a `--max_policy_lag`, each is taken when it is full. With
    one, all the unrolls of a group are taken as soon as one is full, so that the others do not grow stale.
    """

    def __init__(
        self,
        agents: "Sequence[Agent[Any]]",
        pool: Pool,
        placement: Placement,
        episodes: Episodes,
        rng: np.random.Generator,
        weights: Weights,
        version: int,
        opponents: OpponentPool,
    ) -> None:
        config, source, game, size = pool.config, pool.source, pool.source.game, pool.group_size
        assert game is not None
        self._pool, self._episodes, self._seats, self.version = pool, episodes, source.seats, version
        self._takes_all = config.max_policy_lag is not None
        self.spare_batches = int(not self._takes_all)
        games, length, groups = size // source.seats, config.unroll_length, len(pool.groups)
        self._current: list[Inference] = []
        self._earlier: list[Inference] = []
        for agent, team, own in zip(agents, game.teams, weights, strict=True):
            movers = games * (1 if game.turn_based else len(team.seats))
            self._current.append(Inference(agent, groups, size, placement, rng, own, movers))
            if config.past_opponents:  # Each earlier policy has only a few of a group's moves.
                self._earlier.append(Inference(agent, 4, size, placement, rng, own, -(-movers // 4)))
        self.inferences = self._current + self._earlier
        self._batchers = [Batcher(x.layout, length, sizes_of(x.config).unrolls_per_batch) for x in agents]
        owned = [np.isin(np.arange(size) % source.seats, team.seats) for team in game.teams]
        self._unrolls = [
            [
                PlayerUnrolls(agent.layout, length, view, is_own, group * int(is_own.sum()), not config.takes_turns)
                for agent, view, is_own in zip(agents, steps.by_team(source), owned, strict=True)
            ]
            for group, steps in enumerate(pool.groups)
        ]
        sides = list(game.sides.values())
        self._seatings = [Seating(games, sides, config.past_opponents, opponents, rng) for _ in pool.groups]
        self._finals = [name for name in source.columns if name not in agents[0].layout.from_info]
        self._results: list[list[np.ndarray]] = [[] for _ in pool.groups]  # The `_finals` of steps that ended a game.
        self._carried_over: set[int] = set()

    def load(self, weights: Weights, version: int) -> None:
        for inference, own in zip(self._current, weights, strict=True):
            inference.load(own)
        self.version = version

    def act(self, groups: Sequence[int], steps: int) -> None:
        for group in self._carried_over.intersection(groups):
            self._carried_over.remove(group)
            for unrolls in self._unrolls[group]:
                unrolls.excuse_lag(self.version)
        moving = [to_move(self._pool.groups[group]) for group in groups]
        for team, inference in enumerate(self._current):
            asking, rows = [], []
            for group, moves in zip(groups, moving, strict=True):
                unrolls, seating = self._unrolls[group][team], self._seatings[group]
                if (slots := np.flatnonzero(moves & unrolls.is_own & seating.is_learning)).size:
                    asking.append(unrolls)
                    rows.append(slots)
                for weights, slots in seating.opponents(np.flatnonzero(moves & unrolls.is_own & ~seating.is_learning)):
                    self._earlier[team].load(weights[team])
                    unrolls.acted(slots, self._earlier[team].decide_rows([unrolls], [slots], steps)[0], None)
            for index, decided in enumerate(inference.decide_rows(asking, rows, steps) if asking else ()):
                asking[index].acted(rows[index], decided, self.version)

    def observe(self, group: int) -> Iterator[Completion]:
        steps, seating, teams = self._pool.groups[group], self._seatings[group], self._unrolls[group]
        are_full = [unrolls.observe(seating.is_learning) for unrolls in teams]
        if (ended := ended_games(steps, self._seats)).size:
            returns = np.where(seating.is_learning, steps.info[PLAYER_RETURN], np.nan)
            self._results[group].append(np.stack([(steps.info | {PLAYER_RETURN: returns})[x] for x in self._finals]))
            for game in ended.tolist():
                seating.begin(game)
        if any(are_full):
            self._count_games(group)
            taken = [unrolls.take(self._takes_all) for unrolls in teams]
            self._carried_over |= {group} if self._takes_all else set()
            batches = itertools.zip_longest(*(list(x.add(own)) for x, own in zip(self._batchers, taken, strict=True)))
            by_team = [{team: batch for team, batch in enumerate(own) if batch} for own in batches]
            yield Completion(group, sum(own.env.size for own in taken), by_team)

    def lose(self, group: int) -> None:
        for unrolls in self._unrolls[group]:
            unrolls.abandon()

    def _count_games(self, group: int) -> None:
        if results := self._results[group]:
            size = self._pool.group_size
            finals = dict(zip(self._finals, np.stack(results, 1), strict=True))
            self._episodes.add_games(slice(group * size, (group + 1) * size), finals)
            results.clear()
