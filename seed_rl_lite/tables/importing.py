"""Turns a table of logs into a Minari dataset, and describes what it made of it."""

import functools
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from minari.data_collector import EpisodeBuffer

from seed_rl_lite.envs.table_columns import COLUMNS_KEY, LOGGED_ACTION, LOGGED_REWARD, Fields, TableColumn
from seed_rl_lite.errors import require
from seed_rl_lite.evaluation.dataset_draft import DatasetDraft, new_dataset_path
from seed_rl_lite.storage.files import writing
from seed_rl_lite.tables.episodes import Episodes, LoggedEpisode
from seed_rl_lite.tables.options import Roles
from seed_rl_lite.tables.reading import Table
from seed_rl_lite.tables.review import Review
from seed_rl_lite.tables.schema import Schema

_log = logging.getLogger(__name__)
_MAX_OFFSET = 2.0**14  # float32 would blur a column that lies this many times its range from 0.
_LARGE_SHARE = 0.25  # A warning follows if the rows that give no transition hold more of the rewards than this.
_LABELS_SHOWN = 12


def import_table(path: Path, name: str, roles: Roles) -> str:
    """Stores the table at `path` as the new dataset `name`, and returns a description for the user."""
    target, roles = new_dataset_path(name, "import"), roles.checked()
    table = Table(path, roles.named, roles.encoding)
    schema = Schema(table, roles)
    with DatasetDraft(name, "import") as draft, writing(target), tempfile.TemporaryFile(dir=draft.folder) as scratch:
        episodes = Episodes(table, schema, scratch)
        converter = _Converter(schema, Review(schema, episodes))
        draft.create(converter.metadata, description=f"Imported from {path.name}.", **converter.spaces())
        for episode in episodes:
            if buffer := converter.buffer(episode):
                draft.add(buffer)
        require(
            converter.transitions > 0,
            f"every episode has one row, so no row shows what followed it: name another column than {roles.episode!r} "
            "as --episode, or if each decision stands alone, give --terminated a column that is always TRUE",
        )
        draft.publish()
    for warning in converter.warnings():
        _log.warning("%s", warning)
    return "\n".join(converter.description(table.names))


class _Converter:
    """Converts episodes to Minari's form, and counts the rows that give no transition."""

    def __init__(self, schema: Schema, review: Review) -> None:
        self._schema, self._review = schema, review
        leaks = {} if schema.roles.observation else review.leaks
        self._left_out = schema.left_out | {name: f"{how}, and so gives the future away" for name, how in leaks.items()}
        self._observation = Fields([column for column in schema.observation if column.name not in leaks])
        require(bool(self._observation.columns), "every other column gives the future away: add what was known before")
        self._action = Fields(schema.action)
        self._observed, self._acted = (
            [schema.places[column.name] for column in fields.columns] for fields in (self._observation, self._action)
        )
        successors = [schema.successors.get(column.name, "") for column in self._observation.columns]
        self._successors = [schema.places[name] for name in successors] if all(successors) else []
        self.metadata = {COLUMNS_KEY: {"observation": self._observation.to_json(), "action": self._action.to_json()}}
        self.transitions = self._cut = self._dropped = 0
        self._rewards = self._cut_rewards = 0.0  # The magnitudes of all rewards, and of those that give no transition.

    def spaces(self) -> dict[str, Any]:
        """Returns the spaces. An observation may be any number, and an action stays within the logged range."""
        low, high, endless = self._review.low, self._review.high, np.full(len(self._observed), np.inf)
        return {
            "observation_space": self._observation.space(-endless, endless, self._dtype),
            "action_space": self._action.space(low[self._acted], high[self._acted], np.float32),
        }

    def buffer(self, episode: LoggedEpisode) -> EpisodeBuffer | None:
        """Returns an episode as Minari stores it, or None if it has no transition."""
        steps, infos = episode.steps, None
        observations, rewards = steps[:, self._observed], steps[:, self._schema.places[self._schema.roles.reward]]
        self._rewards += np.abs(rewards).sum()
        if episode.final is not None:
            observations = np.vstack([observations, episode.final[self._observed]])
        elif self._successors and np.isfinite(final := steps[-1, self._successors]).all():
            observations = np.vstack([observations, final])
        elif episode.terminated:  # The format needs a row here, but nothing bootstraps from it.
            observations = np.vstack([observations, observations[-1]])
        else:
            infos = {LOGGED_ACTION: self._action.packed(steps[:, self._acted], np.float32), LOGGED_REWARD: rewards}
            self._cut, self._cut_rewards = self._cut + 1, self._cut_rewards + abs(rewards[-1])
        length = len(observations) - 1
        self.transitions, self._dropped = self.transitions + length, self._dropped + (not length)
        if not length:
            return None
        is_last = np.arange(length) == length - 1
        return EpisodeBuffer(
            observations=self._observation.packed(observations, self._dtype),
            actions=self._action.packed(steps[:length, self._acted], np.float32),
            rewards=rewards[:length],
            terminations=is_last & episode.terminated,
            truncations=is_last & (not episode.terminated),
            infos=infos,
        )

    def warnings(self) -> Iterator[str]:
        yield from self._review.warnings(column.name for column in self._observation.columns)
        rows = sum(self._review.lengths)
        if self._cut_rewards > max(_LARGE_SHARE, 2 * self._cut / rows) * self._rewards:
            yield (
                f"the episodes' last rows hold {self._cut_rewards / self._rewards:.0%} of the rewards, and are not "
                "learned from: if the episodes really end there, give --terminated a column that says so"
            )
        lengths, names = self._review.lengths, len(self._schema.episodes)
        if max(lengths) > 1 and min(lengths.count(1), len(lengths) - names) > len(lengths) / 2:
            yield (
                "most episodes have one step, as the rows that end them follow each other: make --terminated and "
                "--truncated true only in an episode's last row"
            )
        for column in self._observation.columns:
            if len(column.labels) > max(_LABELS_SHOWN, rows / 2):
                yield f"nearly every row has its own {column.name!r}: leave it out with --observation"

    def description(self, names: list[str]) -> Iterator[str]:
        """Yields a line for each of the table's columns, and then the statistics of the episodes."""
        review, roles = self._review, self._schema.roles
        made = {name: f"left out: {reason}" for name, reason in self._left_out.items()}
        made |= {roles.episode: "episode", roles.terminated: "terminated", roles.truncated: "truncated"}
        columns = {"observation": self._observation.columns, "action": self._action.columns}
        for role, group in (columns | {"reward": [TableColumn(roles.reward)]}).items():
            made |= {column.name: f"{role}: {self._content(column)}" for column in group}
        for name in names:
            yield f"{name:{max(map(len, names))}}  {made.get(name, 'left out: --observation does not name it')}"
        count, ended = len(review.lengths), review.terminations
        yield f"\n{count:,} episodes, of which {ended:,} terminate and {count - ended:,} are truncated"
        for title, values in (("Lengths", review.lengths), ("Returns", review.returns)):
            yield f"{title}: {min(values):,.6g} to {max(values):,.6g}, with a mean of {np.mean(values):,.6g}"
        yield f"{self.transitions:,} transitions"
        if count > len(self._schema.episodes):
            yield f"{count - len(self._schema.episodes):,} episodes follow the end of another with the same name."
        if self._cut:
            yield f"{self._cut:,} episodes have no final observation, so their last rows give no transition."
        if self._dropped:
            yield f"{self._dropped:,} of those have no other row, and are left out."

    @functools.cached_property
    def _dtype(self) -> type:
        low, high = self._review.low[self._observed], self._review.high[self._observed]
        return np.float64 if ((high > low) & (np.abs(low) > _MAX_OFFSET * (high - low))).any() else np.float32

    def _content(self, column: TableColumn) -> str:
        if labels := column.labels:
            more = ", ..." * (len(labels) > _LABELS_SHOWN)
            noun = "categories" if len(labels) > 1 else "category"
            return f"{len(labels):,} {noun} ({', '.join(map(str, labels[:_LABELS_SHOWN]))}{more})"
        place = self._schema.places[column.name]
        return f"numbers from {self._review.low[place]:,.6g} to {self._review.high[place]:,.6g}"
