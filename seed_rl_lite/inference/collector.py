"""Acts for the groups of a pool, and turns their steps into batches of unrolls."""

import abc
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.feeds.unroll import Rollout
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.inference import Inference
from seed_rl_lite.inference.rotation import Rotation
from seed_rl_lite.inference.unroll_builder import Batcher, UnrollBuilder
from seed_rl_lite.networks.snapshot import Snapshot

if TYPE_CHECKING:
    from seed_rl_lite.learner.agent import Agent

Weights = Sequence[Snapshot]  # One snapshot for each team. A run that is no game has one team.


class Completion(NamedTuple):
    """Says that a group has finished unrolls.

    Attributes:
        group: The group's number.
        unrolls: How many unrolls it has finished.
        batches: The batches that are now full. Each entry is for one update, and has a batch for some teams, by index.
    """

    group: int
    unrolls: int
    batches: list[dict[int, Rollout]]


class Collector(abc.ABC):
    """The part of the learner that faces the actors.

    Attributes:
        inferences: All the objects that compute actions.
        version: The number of updates behind the weights that are acting.
        spare_batches: The batches of further room that it needs, for unrolls that wait for a batch to fill.
    """

    inferences: list[Inference]
    version: int
    spare_batches = 0

    @abc.abstractmethod
    def load(self, weights: Weights, version: int) -> None:
        """Acts with `weights` from now on. Steps record their `version`, from which the policy lag is measured."""

    @abc.abstractmethod
    def act(self, groups: Sequence[int], steps: int) -> None:
        """Writes the actions for the newest steps of the `groups`, after the run has collected `steps` steps."""

    @abc.abstractmethod
    def observe(self, group: int) -> Iterator[Completion]:
        """Records the newest step of `group`, and yields what that completes."""

    @abc.abstractmethod
    def lose(self, group: int) -> None:
        """Ends the episodes of a group whose actor was lost."""


class LockstepCollector(Collector):
    """Collects for one policy, from groups whose slots all take a step at the same time."""

    def __init__(
        self,
        agent: "Agent[Any]",
        pool: Pool,
        placement: Placement,
        episodes: Episodes,
        rng: np.random.Generator,
        weights: Weights,
        version: int,
    ) -> None:
        config, layout, size, sizes = agent.config, agent.layout, pool.group_size, sizes_of(agent.config)
        self._episodes, self._has_visitors, self.version = episodes, pool.has_visitors, version
        self.inferences = [Inference(agent, len(pool.groups), size, placement, rng, weights[0])]
        self._builders = [
            UnrollBuilder(layout, config.unroll_length, steps, i * size) for i, steps in enumerate(pool.groups)
        ]
        self._batcher = Batcher(layout, config.unroll_length, sizes.unrolls_per_batch)
        rotates = pool.has_visitors and not agent.feed.drops_stale_steps
        self._rotation = Rotation(len(pool.groups), sizes.rows_per_env / config.unroll_length) if rotates else None

    def load(self, weights: Weights, version: int) -> None:
        self.inferences[0].load(weights[0])
        self.version = version

    def act(self, groups: Sequence[int], steps: int) -> None:
        builders = [self._builders[group] for group in groups]
        for builder, decided in zip(builders, self.inferences[0].decide(builders, steps), strict=True):
            builder.acted(decided, self.version)

    def observe(self, group: int) -> Iterator[Completion]:
        builder, rotation = self._builders[group], self._rotation
        if rotation:
            rotation.joined(group)
        if builder.observe():
            yield self._completion(group)
            if rotation and (idle := rotation.partner_of(group)) is not None:
                if self._builders[idle].pad():
                    yield self._completion(idle)
                builder.trade_slots(self._builders[idle])

    def lose(self, group: int) -> None:
        if self._rotation:
            self._rotation.left(group)
        if self._has_visitors:  # Leaving is no failure, so the steps so far are sound.
            self._builders[group].truncate()
        else:
            self._builders[group].abandon(self._episodes, self.version)

    def _completion(self, group: int) -> Completion:
        builder = self._builders[group]
        batches = [{0: batch} for batch in self._batcher.add(builder.rollout)]
        builder.roll_over(self._episodes)
        return Completion(group, builder.rollout.env.size, batches)
