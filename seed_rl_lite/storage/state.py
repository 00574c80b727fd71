"""Captures the state of a run as a checkpoint, and restores it from one."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from seed_rl_lite.config.runtime import cost_key_of
from seed_rl_lite.console import alert, say
from seed_rl_lite.envs.episodes import Episodes
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.inference.games.opponents import OpponentPool
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.learner.run_stats import TRAINING_RETURN, EvalStats, RunStats, criterion_of
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.snapshot import Snapshot
from seed_rl_lite.storage import checkpoints, choice
from seed_rl_lite.storage.agent_state import AgentState
from seed_rl_lite.storage.changes import changes_since
from seed_rl_lite.storage.checkpoints import Arrays, Checkpoint, arrays_of, team_prefix
from seed_rl_lite.storage.folder import RunFolder

_COUNTERS = ("steps", "updates", "stale_steps", "seconds", "best_return", "best_spread")
# If one of these changes, earlier scores cannot be compared with later ones.
_TASK_SETTINGS = {"env_kwargs", "env_wrappers", "factory", "cost_key"}
_EVAL_SETTINGS = {"eval_env_kwargs", "eval_episodes", "dataset", "cost_limit"}


class RunState:
    """Holds a run's agents and its statistics. All are newly initialised until `open` or `restore` is called.

    Attributes:
        teams: The agent of each team of a game, by name. Any other run has one, whose name is empty.
        stats: The run's counters, recent episodes and best policy.
        identity: The part of a checkpoint's record that describes the run: its settings, spaces and Python objects.
        restored: The checkpoint that the run resumed from, in today's format, or None.
        changes: What differs from the restored checkpoint, by setting or by key of the record.
        new_task: Whether the run resumes on another task, for which the earlier scores and steps do not count.
        forgot_best: Whether resuming discarded the best policy, because the task or the criterion changed.
    """

    def __init__(self, run_spec: RunSpec) -> None:
        self._config = config = run_spec.config
        game, states = run_spec.source.game, [AgentState(spec, i) for i, spec in enumerate(run_spec.by_team())]
        self.teams = dict(zip([team.name for team in game.teams] if game else [""], states, strict=True))
        self.identity = dict(states[0].identity)
        if game:
            for team, state in zip(game.teams, states, strict=True):
                state.identity |= {"team": team.name, "players": game.names(team.seats)}
            own = ("team", "players", "spaces", "space_json")
            self.identity["teams"] = {name: {key: x.identity[key] for key in own} for name, x in self.teams.items()}
        self._criterion = "" if criterion_of(config) == TRAINING_RETURN else criterion_of(config).metric
        seats = config.num_envs if config.serve else run_spec.source.seats  # Most slots may never see a simulator.
        players = game.players if game and config.needs_actors else ()
        self._episodes = functools.partial(
            Episodes, config.num_envs, config.info_keys, seats=seats, players=players, cost_key=cost_key_of(config)
        )
        self.stats = RunStats(self._episodes(), evaluations=EvalStats(self._criterion))
        self.restored: Checkpoint | None = None
        self.changes: dict[str, str] = {}
        self.new_task = self.forgot_best = False

    def joined(self, by_team: Iterable[Arrays]) -> Arrays:
        """Returns the arrays of all the teams, each under a name that says whose it is."""
        teams = zip(self.teams, by_team, strict=False)
        return {team_prefix(name, self.teams) + key: x for name, arrays in teams for key, x in arrays.items()}

    def checkpoint(self) -> Checkpoint:
        """Returns the run's current state as a `Checkpoint`."""
        stats, episodes, states = self.stats, self.stats.episodes, self.teams.values()
        record = self.identity | {name: getattr(stats, name) for name in _COUNTERS}
        record |= {"episodes": list(episodes.recent), "info": {k: list(v) for k, v in episodes.info.recent.items()}}
        record["opening"] = episodes.opening[:: len(episodes.opening) // 1000 + 1], episodes.later_count
        record |= {"standing": dataclasses.asdict(stats.evaluations), "comparable": len(stats.comparable_returns())}
        record["last_is_best"] = choice.last_is_best(record)
        variables, feed = (
            self.joined(arrays_of(named(x.agent)) for x in states),
            self.joined(x.feed_state() for x in states),
        )
        opponents = {steps: self._named(weights) for steps, weights in stats.opponents.policies.items()}
        return Checkpoint(record, variables, self._named(stats.best_weights), feed, opponents=opponents)

    def open(self, folder: RunFolder) -> bool:
        """Restores the newest checkpoint in `folder`, or else applies `init_checkpoint`. Returns whether it resumed."""
        checkpoint = checkpoints.newest(folder.checkpoints, set_aside_damaged=True)
        if checkpoint is not None:
            self.restore(checkpoint)
        elif self._config.init_checkpoint:
            self._start_from(*checkpoints.find(self._config.init_checkpoint))
        return checkpoint is not None

    def restore(self, checkpoint: Checkpoint) -> None:
        """Restores the whole training state, after checking that the checkpoint fits this run's settings."""
        record, config, then = checkpoint.record, self._config, checkpoint.teams or [""]
        require(
            len(then) == len(self.teams) == 1 or set(then) == set(self.teams),
            f"the checkpoint was made with the teams {', '.join(then) or 'none'} (now {', '.join(self.teams)}): use "
            "the same --teams and --env_kwargs, or start a new run in another --logdir",
        )
        names = then if len(then) == 1 else self.teams
        parts = [(x, x.restore(checkpoint.of_team(name))) for name, x in zip(names, self.teams.values(), strict=True)]
        variables, best = self.joined(own.variables for _, own in parts), self.joined(own.best for _, own in parts)
        self.restored = dataclasses.replace(checkpoint, variables=variables, best=best)
        episodes = self._episodes(record["episodes"], record["info"])
        episodes.opening, episodes.later_count = record["opening"]
        self.stats = RunStats(episodes, **{name: record[name] for name in _COUNTERS})
        self.stats.best_weights = [state.weights_from(own.best) for state, own in parts if own.best]
        self.stats.opponents = OpponentPool(
            (steps, [Snapshot.of(x.agent.policy.weights, x.weights_from(own.opponents[steps])) for x, own in parts])
            for steps in checkpoint.opponents
        )
        self.stats.evaluations = evaluations = EvalStats(**record["standing"])
        self.stats.resume(record["comparable"])
        self.changes = changes = changes_since(record, self.identity)
        if changes:
            alert(f"Changed since the checkpoint: {'; '.join(changes.values())}")
        goes_on = record["steps"] * config.num_action_repeats < config.total_environment_frames
        if goes_on and changes.keys() & _TASK_SETTINGS:
            say(f"This new task starts from the weights alone. The run so far goes to until-{record['steps']}.")
            self.new_task, self.stats.episodes = True, self._episodes()
            self.stats.resume(0)
            self._forget_best()
        elif goes_on and (
            evaluations.criterion != self._criterion or (self._criterion and changes.keys() & _EVAL_SETTINGS)
        ):
            say(f"The best policy is judged anew. The earlier one goes to best_model-until-{record['steps']}.")
            self._forget_best()

    def _forget_best(self) -> None:
        self.forgot_best, self.stats.best_return, self.stats.best_weights = True, None, ()
        self.stats.evaluations = EvalStats(self._criterion, steps=self.stats.evaluations.steps)

    def _named(self, weights: Sequence[Any]) -> Arrays:
        return self.joined(state.named_weights(own) for state, own in zip(self.teams.values(), weights, strict=False))

    def _start_from(self, checkpoint: Checkpoint, best: bool) -> None:
        """Starts each team from the team of the same name. A single policy of another name starts every team."""
        offered = checkpoint.teams or [""]
        for name in offered if len(offered) == 1 and offered[0] in self.teams else self.teams:
            require(
                name in offered or len(offered) == 1,
                f"--init_checkpoint has the teams {', '.join(offered)}: use the same --teams, or name the export of "
                f"one, such as saved_model/{offered[0]} in that run's folder",
            )
            try:
                self.teams[name].start_from(checkpoint.of_team(name if name in offered else offered[0]), best)
            except UserError as error:
                raise UserError(f"for the team {name}, " * (len(self.teams) > 1) + str(error)) from None
