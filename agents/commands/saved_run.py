"""Opens a trained run, and finds its default policy. Every command that reads a policy goes through here."""

import contextlib
import copy
import dataclasses
import functools
import json
import logging
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seed_rl_lite.config.fields import describe
from seed_rl_lite.config.flags import parse_settings
from seed_rl_lite.config.resolving import derived_values
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.console import say
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.critic_keys import acting_record
from seed_rl_lite.envs.set_sizes import resized
from seed_rl_lite.envs.source import EnvSource, no_env
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.export.loaded_policy import DamagedExport
from seed_rl_lite.export.manifest import MANIFEST, described, read_manifest, without_text
from seed_rl_lite.hardware.devices import check_backend, import_tensorflow
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.storage.choice import doubt_about_cost
from seed_rl_lite.storage.files import PathLike, replacing, tensorflow_path
from seed_rl_lite.storage.folder import FORMAT_VERSION, RunFolder

from .. import catalog
from ..policy import TrainedPolicy
from .sources import check_stored_code, environment_of

if TYPE_CHECKING:
    from seed_rl_lite.storage.checkpoints import Checkpoint

_log = logging.getLogger("seed_rl_lite")


class Found(NamedTuple):
    """A run's policy, with a function that writes it to a folder as a SavedModel, given `share_env_kwargs`."""

    policy: TrainedPolicy
    write: Callable[[Path, bool], None]


def load_policy(
    path: PathLike, *, best: bool = False, last: bool = False, team: str = "", max_set_size: int | None = None
) -> TrainedPolicy:
    """Loads a trained policy.

    Args:
        path: An exported SavedModel, or a run folder. A run gives its last policy, unless that is clearly worse than
            its best.
        best: Whether a run gives its best policy in any case.
        last: Whether a run gives its last policy in any case.
        team: The team whose policy to load. A game with several teams needs it.
        max_set_size: The most items in a set, if a run's policy is to take more than it was trained for.

    Returns:
        A policy that plays one episode at a time, with `act`, `reset`, `inspect` and `imitate`.
    """
    if RunFolder(path).flags.exists():
        return SavedRun(path).of_team(team).policy(best, last, max_set_size=max_set_size).policy
    require(max_set_size is None, f"{path} has a fixed max_set_size: give the run folder to change it")
    exports = _exports_at(RunFolder(path), best, last)
    return TrainedPolicy.load(exports[_chosen(team, list(exports))])


def load_policies(path: PathLike) -> dict[str, TrainedPolicy]:
    """Loads the default policy of each team of a run folder or an export, by the team's name."""
    if RunFolder(path).flags.exists():
        return SavedRun(path).policies()
    return {name: TrainedPolicy.load(own) for name, own in _exports_at(RunFolder(path), False, False).items()}


def _exports_at(folder: RunFolder, best: bool, last: bool) -> dict[str, Path]:
    """Returns each team's export, from a folder that is an export, or is a run's folder without its flags."""
    if not folder.model().exists() and (exports := _exports_in(folder.path)):
        require(
            not best and not last, f"{folder.path} is one export: give the run folder to choose its best or last policy"
        )
        return exports
    last = last and folder.model("last").exists()
    directory = tensorflow_path(folder.model("best" if best else "last" if last else "saved"))
    return _exports_in(directory) or {"": directory}


def _exports_in(directory: Path) -> dict[str, Path]:
    """Returns the folder if it is an export, and otherwise the exports of teams in it, by the team's name."""
    if (directory / MANIFEST).exists():
        return {(read_manifest(directory) or {}).get("team", ""): directory}
    return {x.name: x for x in sorted(directory.glob("*")) if (read_manifest(x) or {}).get("team") == x.name}


def _chosen(team: str, teams: Sequence[str]) -> str:
    """Returns the name of the team that was asked for, or else of the only one."""
    require(not team or any(teams), f"this policy is not that of a team: leave out --team={team}")
    require(
        team in teams or (not team and len(teams) == 1),
        f"choose one of the teams {', '.join(teams)}, as with --team={teams[0]} or team={teams[0]!r}",
    )
    return team or teams[0]


class SavedRun:
    """A run folder that is opened for reading. It raises a `UserError` if the folder holds no run.

    Attributes:
        folder: The run folder.
        flags: Its stored flags.
        subfolder: Where the run's exports keep the team that `of_team` has chosen, if there are several.
    """

    def __init__(self, logdir: PathLike) -> None:
        self.folder = RunFolder(logdir)
        self.flags = self.folder.read_flags()
        require("agent" in self.flags, f"there is no run in {self.folder.path}: give the --logdir that train was given")
        self.subfolder = ""
        self._damage: UserError | None = None

    @functools.cached_property
    def checkpoint(self) -> "Checkpoint | None":
        """The newest intact checkpoint, if there is one. An intact export is usable without it."""
        import_tensorflow()
        from seed_rl_lite.storage import checkpoints

        try:
            return checkpoints.newest(self.folder.checkpoints)
        except UserError as error:
            self._damage = error
            return None

    @property
    def teams(self) -> list[str]:
        """The names of the teams of a game. Any other run has one, whose name is empty."""
        return (self.checkpoint.teams if self.checkpoint else list(_exports_in(self.folder.model()))) or [""]

    def of_team(self, team: str) -> "SavedRun":
        """Returns the run as if it had only that team. The only team of a run needs no name."""
        team, run = _chosen(team, self.teams), copy.copy(self)
        run.checkpoint, run.subfolder = self.checkpoint and self.checkpoint.of_team(team), team * (len(self.teams) > 1)
        return run

    def policies(
        self, best: bool = False, last: bool = False, source: EnvSource | None = None, needs: Collection[str] = ()
    ) -> dict[str, TrainedPolicy]:
        """Returns the `policy` of each team, by the team's name."""
        best = self._wants_best(best, last)
        return {team: self.of_team(team).policy(best, last, source, needs).policy for team in self.teams}

    @property
    def trained_on(self) -> Mapping[str, Any]:
        """A record of the `spaces` that the policy takes and of the run's `factory`, as far as the folder has one."""
        return acting_record(self.checkpoint.record) if self.checkpoint else read_manifest(self.folder.model()) or {}

    def policy(
        self,
        best: bool = False,
        last: bool = False,
        source: EnvSource | None = None,
        needs: Collection[str] = (),
        up_to_date: bool = False,
        in_float32: bool = False,
        max_set_size: int | None = None,
    ) -> Found:
        """Returns the policy of the newest checkpoint that `storage.choice` selects, or the one that is asked for.

        It is loaded from the run's own export if that is as new, and is otherwise built from the checkpoint.

        Args:
            best: Whether to take the best policy in any case.
            last: Whether to take the last policy in any case.
            source: An environment with the policy's spaces, for a checkpoint that does not describe them.
            needs: The functions that the caller will use. An export that lacks one is built again.
            up_to_date: Whether to build an export of an earlier format again, if possible.
            in_float32: Whether to build the policy without mixed precision, if possible.
            max_set_size: The most items in a set. By default it is that of `source`, or else the run's.
        """
        best = self._wants_best(best, last)
        if self.checkpoint and (doubt := doubt_about_cost(self.checkpoint.record, best)):
            _log.warning("this policy may break its limit: %s", doubt)
        if other := self._other_sizes(source, max_set_size):
            return self._built(best, source, in_float32, {"space_json": other})
        own = self._exported("best" if best else "last" if last or self.checkpoint else "saved")
        lacking = set(needs) - (own.policy.functions if own else set())
        if own and not (
            lacking or in_float32 or (up_to_date and own.policy.manifest["format_version"] < FORMAT_VERSION)
        ):
            return own
        try:
            return self._built(best, source, in_float32)
        except UserError:
            if own is None or lacking:
                raise
            return own

    def _wants_best(self, best: bool, last: bool) -> bool:
        require(not (best and last), "--best and --last contradict each other: pass one of them")
        if not best and not last and self.checkpoint and (collapse := self.checkpoint.collapse()):
            say(f"Using the run's best policy. --last gives the last, which is passed over because {collapse}.")
            return True
        return best

    def _other_sizes(self, source: EnvSource | None, size: int | None) -> dict[str, Any] | None:
        """Returns the run's spaces as JSON with the sets of `source` or of this `size`, if those are not its own."""
        stored, actions = (self.checkpoint.record if self.checkpoint else self.trained_on).get("space_json") or {}, None
        if "sets" not in stored:
            require(size is None, "--max_set_size needs a policy that reads a Sequence or a Graph: leave it out")
            return None
        for team in source.teams if source else ():
            size = team.spaces.set_options.size if team.spaces.set_options else size
        if source and stored["sets"]["action_set"]:  # A game's teams keep their actions.
            actions = stored["action"]["n"] if source.game else int(source.spaces.action_leaves[0].space.n)
        if size is None:
            return None
        size = describe(RuntimeConfig)["max_set_size"].validated(size)
        own = space_json.from_json(stored)
        is_same = size == stored["sets"]["size"] and (not own.action_set or (actions or size) == stored["action"]["n"])
        return None if is_same else space_json.to_json(resized(own, size, actions))

    def _exported(self, kind: str) -> Found | None:
        """Returns the run's own export of that policy, unless it is missing, damaged or older than the checkpoint."""
        directory = self.folder.model(kind if self.folder.model(kind).exists() or kind == "best" else "saved")
        directory /= self.subfolder
        manifest, steps = read_manifest(directory), self.checkpoint.record["steps"] if self.checkpoint else 0
        if not directory.exists() or (manifest and manifest["steps"] < steps):
            return None
        if manifest and kind != "saved" and kind not in (manifest["policies"] or [kind]):
            return None
        with contextlib.suppress(DamagedExport):
            if manifest:
                return Found(TrainedPolicy.load(directory), functools.partial(self._copy, directory, manifest))
        _log.warning("%s is damaged, so the policy comes from the checkpoint", directory)
        return None

    def _copy(self, directory: Path, manifest: dict[str, Any], target: Path, share_env_kwargs: bool) -> None:
        applied = [x | {"kwargs": without_text(x["kwargs"])} for x in manifest.get("env_wrappers", ())]
        about = described(self.checkpoint.record, share_env_kwargs) if self.checkpoint else {}
        about = {"env_wrappers": applied} | {key: x for key, x in about.items() if x is not None}
        with replacing(target) as draft:
            shutil.copytree(directory, draft)
            (draft / MANIFEST).write_text(json.dumps(manifest | about | {"format_version": FORMAT_VERSION}))

    def _built(self, best: bool, source: EnvSource | None, in_float32: bool, changed: Mapping[str, Any] = {}) -> Found:
        """Builds the last or the best policy of the newest checkpoint, with the `changed` entries in its record."""
        if (checkpoint := self.checkpoint) is None:
            raise self._damage or UserError(f"{self.folder.path} has no checkpoint yet: let it train for longer")
        check_backend()
        from seed_rl_lite.export.exporter import Exporter
        from seed_rl_lite.storage.agent_state import AgentState

        flags, record = self.flags, {**checkpoint.record, **changed}
        nameable = bool(flags["env_name"] or flags.get("dataset"))
        importable = not flags["agent"].startswith("__main__:") and "<" not in flags["agent"]
        require(
            importable and not record["custom_encoder"] and bool(record["space_json"] or source or nameable),
            "this run has no current export, and used Python objects that are not in its folder: call train() again, "
            "which exports it",
        )
        check_stored_code(self.folder, flags, ["agent"], "if you trust it, resume the run once with {flag}")
        config_class = catalog.find(flags["agent"])
        # The devices that it was trained on need not exist here.
        flags = flags | {"device": "auto"} | ({"mixed_precision": "false"} if in_float32 else {})
        config = config_class(**parse_settings(config_class, flags))
        if record["space_json"]:
            source = EnvSource("the run", space_json.from_json(record["space_json"]), 1, no_env)
        elif source is None or (source.spaces.summary() != record["spaces"] and nameable):
            remedy = "if you trust it, resume the run once with {flag}"
            check_stored_code(self.folder, flags, ["env_name", "env_wrappers"], remedy)
            source = environment_of(config)
        state = AgentState(RunSpec(dataclasses.replace(config, **derived_values(config, source.spaces)), source))
        weights, steps = state.policy_weights(checkpoint, best), record["steps"]
        record = {**state.described_by(checkpoint), **changed}
        exporter = Exporter(state.agent.policy, described(record))

        def write(target: Path, share_env_kwargs: bool) -> None:
            entries = {"steps": steps, "policies": ["best" if best else "last"]}
            exporter.write(target, weights, described(record, share_env_kwargs) | entries)

        return Found(exporter.live(weights, steps, TrainedPolicy), write)
