"""Decides what a run writes to its folder, and in which order: the weights first, then exports, then the buffer."""

import contextlib
import functools
import json
import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.errors import WriteError
from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.export.manifest import described
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.storage import checkpoints, sidecar_files
from seed_rl_lite.storage.files import remove, replacing, writing
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.storage.state import RunState

_log = logging.getLogger(__name__)

_CONTENTS_SHARE = 0.01  # While a run trains, saving its replay buffer takes at most this share of the time.
_ASSUMED_BYTES_PER_SECOND = 5e8  # Until a save has been timed.


class Saver:
    """Writes the checkpoints, exports and replay buffer of one launch.

    Attributes:
        saved_steps: The step count of the newest checkpoint.
    """

    def __init__(
        self,
        run_spec: RunSpec,
        folder: RunFolder,
        state: RunState,
        objects: Mapping[str, str],
        calls: Sequence[EnvCall],
    ) -> None:
        self._run_spec, self._folder, self._state, self._objects, self._calls = run_spec, folder, state, objects, calls
        self._first_step = self.saved_steps = self._contents_steps = state.stats.steps
        self._saved_scores, self._has_saved = self._scores(), False
        self._contents_saved_at, self._seconds_per_byte = time.monotonic(), 1 / _ASSUMED_BYTES_PER_SECOND
        self._has_warned = False

    @functools.cached_property
    def exporters(self) -> dict[str, Exporter]:
        """The exporter of each team's policy, by the team's name."""
        return {name: Exporter(x.agent.policy, described(x.identity)) for name, x in self._state.teams.items()}

    def write_settings(self) -> None:
        """Stores the settings of this launch, and notes that the run is under way."""
        self._folder.write_status(self._objects, finished=False)
        self._folder.write_flags(self._run_spec.settings())

    def mark_finished(self) -> None:
        self._folder.write_status(self._objects if self._has_saved else self._folder.read_objects(), finished=True)

    def save(self) -> bool:
        """Writes a checkpoint if there is anything new, and returns whether it did."""
        folder, steps = self._folder, self._state.stats.steps
        untouched = self._state.changes and not self._has_saved  # Other settings take effect only with a step.
        if steps == self.saved_steps and (untouched or not steps or self._scores() == self._saved_scores):
            return False
        if self._first_step and not self._has_saved:  # First, so that a kill never leaves it with outdated flags.
            self._keep_the_past()
            self.write_settings()
        sidecar_files.write_calls(folder, steps, self._calls)
        checkpoints.save(folder.checkpoints, self._state.checkpoint())
        self.saved_steps, self._saved_scores, self._has_saved = steps, self._scores(), True
        return True

    def save_contents(self, contents: Mapping[str, np.ndarray], final: bool = False) -> None:
        """Writes the replay buffer, if the run is ending or has earned the time. Training goes on if that fails."""
        size, began = sum(np.asarray(x).nbytes for x in contents.values()), time.monotonic()
        earned = (began - self._contents_saved_at) * _CONTENTS_SHARE >= size * self._seconds_per_byte
        if not contents or self._contents_steps == self.saved_steps or not (final or earned):
            return
        try:
            sidecar_files.write_contents(self._folder, self.saved_steps, contents)
            self._contents_steps, self._seconds_per_byte = self.saved_steps, (time.monotonic() - began) / max(size, 1)
        except WriteError as error:
            if final or not self._has_warned:
                _log.warning("the weights are saved, but not the replay buffer of %.0f MB: %s", size / 1e6, error.cause)
            self._has_warned = True
        self._contents_saved_at = time.monotonic()

    def export(self) -> str:
        """Exports the run's default policy, its best and its last. Returns the `collapse`, if there was one."""
        state, folder = self._state, self._folder
        untouched = state.stats.steps == self._first_step and not self._has_saved  # Then no new setting applies yet.
        checkpoint = state.restored if untouched and state.restored else state.checkpoint()
        collapse = checkpoint.collapse()
        self._write(folder.model(), checkpoint, best=bool(collapse))
        if checkpoint.has_other_best() and not collapse:
            self._write(folder.model("best"), checkpoint, best=True)
        else:
            with replacing(folder.model("best")) as draft:
                shutil.copytree(folder.model(), draft)
        if collapse:
            self._write(folder.model("last"), checkpoint, best=False)
        else:
            with writing(folder.model("last")):
                remove(folder.model("last"))
        return collapse

    def _write(self, directory: Path, checkpoint: checkpoints.Checkpoint, best: bool) -> None:
        policies = ["best" if best else "last"] if checkpoint.has_other_best() else ["last", "best"]
        teams = self._state.teams
        with replacing(directory) if len(teams) > 1 else contextlib.nullcontext() as draft:
            for name, state in teams.items():
                own = checkpoint.of_team(name) if draft else checkpoint
                entries = described(state.described_by(own)) | {"steps": own.record["steps"], "policies": policies}
                self.exporters[name].write(draft / name if draft else directory, state.weights_in(own, best), entries)

    def _keep_the_past(self) -> None:
        """Sets aside what a new task or criterion would replace. `until-STEP` is a run folder of its own."""
        folder, suffix = self._folder, f"until-{self._first_step}"
        if self._state.new_task and not (folder.path / suffix).exists():
            files = [
                folder.flags,
                folder.metrics,
                *folder.path.glob("*.json"),
                *folder.checkpoints.glob(f"ckpt-{self._first_step}.*"),
            ]
            with replacing(folder.path / suffix) as draft:
                (draft / folder.checkpoints.name).mkdir(parents=True)
                for file in (x for x in files if x.exists() and not sidecar_files.is_contents(x)):
                    shutil.copy(file, draft / file.relative_to(folder.path))
                for model in (x for x in map(folder.model, ("saved", "best", "last")) if x.exists()):
                    shutil.copytree(model, draft / model.name)
        with writing(folder.path / suffix):
            for file in sidecar_files.contents_files(folder) if self._state.new_task else ():
                file.replace(folder.path / suffix / folder.checkpoints.name / file.name)
        if self._state.forgot_best and self._state.restored:
            self._write(folder.path / f"best_model-{suffix}", self._state.restored, best=True)

    def _scores(self) -> str:
        """Returns what can change without a step: the scores, and the calls of `call_envs`."""
        return json.dumps([vars(self._state.stats.evaluations), self._state.stats.best_return, len(self._calls)])
