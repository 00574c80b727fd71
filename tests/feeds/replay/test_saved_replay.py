import shutil

import numpy as np
import pytest

from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.storage import checkpoints
from seed_rl_lite.training.run import Training
from tests.harness import checkpoint, saved, task_for, train
from tests.toy_envs import Counter

pytestmark = pytest.mark.no_export
SETTINGS = {"save_replay": True, "priority_exponent": 0.5}


def held(buffer):
    return [x.copy() for x in (*buffer._arrays, buffer._states, buffer._cursors, *buffer._tree._levels)]


@pytest.mark.parametrize(("agent", "more"), [("sac", {}), ("r2d2", {"burn_in": 2}), ("tdm", {})])
def test_a_killed_run_resumes_with_the_buffer_of_its_last_checkpoint(tmp_path, monkeypatch, agent, more):
    """A copy of the folder, made just before a checkpoint would have appeared, is what a kill leaves there."""
    buffers, restored, save, checkpoint_save, refill = {}, [], Training._save, checkpoints.save, Buffer.refill

    def saving(self):
        buffers[self._stats.steps] = held(self._feed.buffer)
        save(self)

    def killed(directory, new):
        if new.record["steps"] > 150 and not (tmp_path / "killed").exists():
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
        checkpoint_save(directory, new)

    monkeypatch.setattr(Training, "_save", saving)
    monkeypatch.setattr(checkpoints, "save", killed)
    monkeypatch.setattr(Buffer, "refill", lambda self, x: refill(self, x) or restored.append(held(self)))
    train(tmp_path / "run", task_for(agent), agent, save_checkpoint_secs=0, **SETTINGS, **more)
    before = checkpoint(tmp_path / "killed")
    expected, updates = buffers[before.record["steps"]], before.variables["descent/steps"]
    budget = {"total_environment_frames": before.record["steps"] + 35, "replay_buffer_min_size": 100}
    train(tmp_path / "killed", task_for(agent), agent, **SETTINGS, **more, **budget)
    for ours, theirs in zip(restored[0], expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert saved(tmp_path / "killed")["descent/steps"] > updates  # It did not wait to refill.
    assert len(list(tmp_path.glob("killed/checkpoints/*.npz"))) == 1


def test_no_transition_joins_the_saved_steps_to_the_new_and_a_damaged_buffer_is_only_a_warning(tmp_path, caplog):
    def run(frames, **more):
        train(tmp_path, lambda: Counter(50), "dqn", total_environment_frames=frames, **SETTINGS, **more)
        (file,) = tmp_path.glob("checkpoints/*.npz")
        return file

    run(60)
    file = run(120)
    with np.load(file, allow_pickle=False) as rows:
        times, done = rows["rows_0"][0, :, 0], rows["rows_4"][0]
    assert ((np.diff(times) == 1) | done[:-1]).all() and (times == 0).sum() == 2
    file.write_bytes(file.read_bytes()[:400] + b"!" + file.read_bytes()[401:])
    run(180)
    run(240, num_envs=2)
    assert "replay.npz is damaged" in caplog.text and "filled with another --num_envs" in caplog.text
