"""Treats the feeds of a run's teams as one."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.source import EnvFactory
from seed_rl_lite.learner.loop import Trainee
from seed_rl_lite.storage.checkpoints import team_prefix
from seed_rl_lite.storage.state import RunState


class TeamFeeds:
    """Opens a feed for each team, and registers its closing with `stack`.

    Attributes:
        trainees: Each team's agent with its feed.
    """

    def __init__(
        self, state: RunState, rngs: Sequence[np.random.Generator], make_env: EnvFactory, stack: contextlib.ExitStack
    ) -> None:
        self._state, self.trainees = state, list[Trainee]()
        for (name, team), rng in zip(state.teams.items(), rngs, strict=True):
            feed = team.make_feed(rng)
            stack.callback(feed.close)
            feed.open(make_env)
            self.trainees.append(Trainee(team.agent, feed, f"/{name}" * (len(state.teams) > 1)))

    def envs_called(self, calls: Sequence[EnvCall]) -> None:
        for trainee in self.trainees:
            trainee.feed.envs_called(calls)

    def contents(self) -> dict[str, np.ndarray]:
        return self._state.joined(trainee.feed.contents() for trainee in self.trainees)

    def refill(self, contents: Mapping[str, np.ndarray]) -> None:
        for name, trainee in zip(self._state.teams, self.trainees, strict=True):
            if own := _Part(contents, team_prefix(name, self._state.teams)):
                trainee.feed.refill(own)


class _Part(Mapping[str, np.ndarray]):
    """The arrays whose names have a prefix. Each is read from its file only when it is asked for."""

    def __init__(self, whole: Mapping[str, np.ndarray], prefix: str) -> None:
        self._whole, self._names = whole, {name.removeprefix(prefix): name for name in whole if name.startswith(prefix)}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._whole[self._names[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
