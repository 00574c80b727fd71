"""Gathers the statistics of a table's episodes, and finds the columns that give the future away."""

import array
import re
from collections.abc import Iterable, Iterator

import numpy as np

from seed_rl_lite.tables.episodes import LoggedEpisode
from seed_rl_lite.tables.schema import Schema

_FUTURE_WORDS = re.compile(r"(^|[\W_])(next|future|tomorrow|cum|cumulative|cumsum|running.total|to.go)($|[\W_])")
_CLOCKS = re.compile(r"t|step|time.?(step|stamp)?|date|period|day|week")
_TOLERANCE = 0.03  # Rounded cells may miss an identity by this share of the standard deviation of the rewards in it.
_LEAST_STEPS = 10
_LEAKS = (
    "it is a running total that includes the row's own reward",
    "it is the sum of the rewards that are still to come",
    "it is the total reward of the whole episode",
)


class Review:
    """Reads all episodes once.

    Attributes:
        lengths: The number of rows with an action in each episode.
        returns: The sum of each episode's rewards.
        terminations: The number of episodes that terminate.
        low: [C], the smallest value of each column.
        high: [C], the largest.
        leaks: For each column of the observation that is made of later rewards, how it is.
    """

    def __init__(self, schema: Schema, episodes: Iterable[LoggedEpisode]) -> None:
        self._schema, width, place = schema, len(schema.places), schema.places[schema.roles.reward]
        self.lengths, self.returns, self.terminations = array.array("q"), array.array("d"), 0
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        # The squared errors of each of `_LEAKS`, of a total of the earlier rewards, and of a copy of the reward.
        errors, self._falls, self._rises = np.zeros((5, width)), np.zeros(width), np.zeros(width)
        variation = np.zeros((5, 1))  # That of the rewards which each is compared with.
        for cells, _, terminated in episodes:
            rewards, changes = cells[:, place, None], np.diff(cells, axis=0)
            self.lengths.append(len(cells))
            self.returns.append(rewards.sum())
            self.terminations += terminated
            self.low, self.high = np.fmin(self.low, cells.min(0)), np.fmax(self.high, cells.max(0))
            # A debt also falls by each reward, but only the sum of the rewards to come always falls to 0.
            falls = -np.diff(cells, axis=0, append=0)
            misses = changes - rewards[1:], falls - rewards, cells - rewards.sum(), changes - rewards[:-1]
            errors += [np.square(miss).sum(0) for miss in (*misses, cells - rewards)]
            compared = rewards[1:], rewards, rewards, rewards[:-1], rewards
            variation += [[len(part) * part.var() if len(part) else 0.0] for part in compared]
            self._falls += (changes < 0).sum(0)
            self._rises += (changes > 0).sum(0)
        enough = sum(self.lengths) - len(self.lengths) >= _LEAST_STEPS
        self._holds = (errors < _TOLERANCE**2 * variation) & enough
        self.leaks = {
            column.name: leak
            for column in schema.observation
            for leak, holds in zip(_LEAKS, self._holds, strict=False)
            if holds[schema.places[column.name]] and not column.labels
        }

    def warnings(self, observed: Iterable[str]) -> Iterator[str]:
        """Yields a warning for each sign that the `observed` columns, or the order of the rows, are a mistake."""
        places, remedy = self._schema.places, "unless it is known before the action, leave it out with --observation"
        for name in observed:
            if name in self.leaks:
                yield f"the column {name!r} gives the future away, as {self.leaks[name]}: leave it out of --observation"
            elif self._holds[-1, places[name]]:
                yield f"the column {name!r} equals the reward, and may give the future away: {remedy}"
            elif self._holds[-2, places[name]]:
                yield f"the column {name!r} is a running total of the earlier rewards: {remedy}"
            elif _FUTURE_WORDS.search(name):
                yield f"by its name, the column {name!r} may give the future away: {remedy}"
        for name, place in places.items():
            is_clock = name in self._schema.dates or _CLOCKS.fullmatch(name)
            if is_clock and self._falls[place] > self._rises[place] / 2:
                yield (
                    f"the column {name!r} often runs backwards within an episode, whose steps are read in the order of "
                    "the rows: if it is the time, sort the table by it and import it again"
                )
