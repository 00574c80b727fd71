import shutil

import numpy as np
import pytest

from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.feeds.replay.feed import Replay
from seed_rl_lite.storage import checkpoints
from seed_rl_lite.training import saving as saving_module
from seed_rl_lite.training.run import Training
from tests.harness import checkpoint, make_agent, saved, task_for, train, write_dataset
from tests.toy_envs import Counter

pytestmark = pytest.mark.no_export
SETTINGS = {"priority_exponent": 0.5}


def held(buffer):
    return [x.copy() for x in (*buffer._arrays, buffer._states, buffer._cursors, *buffer._tree._levels)]


@pytest.mark.parametrize(("agent", "more"), [("sac", {}), ("r2d2", {"burn_in": 2}), ("tdm", {})])
def test_a_killed_run_resumes_with_the_buffer_of_its_last_checkpoint(tmp_path, monkeypatch, agent, more):
    """A copy of the folder, made just before a checkpoint would have appeared, is what a kill leaves there."""
    buffers, restored, save, checkpoint_save, refill = {}, [], Training._save, checkpoints.save, Buffer.refill

    def saving(self):
        buffers[self._stats.steps] = held(self._feeds.trainees[0].feed.buffer)
        return save(self)

    def killed(directory, new):
        if new.record["steps"] > 150 and not (tmp_path / "killed").exists():
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
        checkpoint_save(directory, new)

    monkeypatch.setattr(Training, "_save", saving)
    monkeypatch.setattr(saving_module, "_CONTENTS_SHARE", 1e9)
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
        (file,) = tmp_path.glob("checkpoints/ckpt*.npz")
        return file

    run(60)
    file = run(120)
    with np.load(file, allow_pickle=False) as rows:
        times, done = rows["rows_0"][0, :, 0], rows["rows_4"][0]
    assert ((np.diff(times) == 1) | done[:-1]).all() and (times == 0).sum() == 2
    file.write_bytes(file.read_bytes()[:400] + b"!" + file.read_bytes()[401:])
    run(180)
    assert "replay.npz is damaged" in caplog.text and (tmp_path / "checkpoints/damaged.replay.npz").exists()


def test_a_dataset_that_joins_on_a_resume_is_loaded_once(tmp_path):
    write_dataset("long-v0", Counter(9), episodes=2)
    for frames, more in ((60, {}), (120, {"dataset": "long-v0"}), (180, {})):
        train(tmp_path, Counter, "dqn", total_environment_frames=frames, **more)
    with np.load(*tmp_path.glob("checkpoints/*.npz")) as rows:
        assert (rows["rows_0"] == 5).sum() == 2


def transitions(buffer):
    (times, *_, terminated, done), (items,) = buffer._arrays, np.nonzero(buffer._tree.leaves)
    envs, starts = np.divmod(items * buffer._stride, buffer._rows)
    rows = buffer._index(envs, starts + np.arange(1 + buffer._stride)[:, None])
    real = ~done[rows[:-1]]
    assert (buffer._states[items, :1] == times[rows[0]])[real[0]].all()
    return set(zip(times[rows[:-1], 0][real], times[rows[1:], 0][real], terminated[rows[1:]][real], strict=True))


@pytest.mark.parametrize(
    ("agent", "other", "share"),
    [
        ("dqn", {"num_envs": 3, "replay_buffer_size": 480}, 0.99),
        ("dqn", {"num_envs": 1, "unroll_length": 5, "replay_buffer_size": 1000}, 1),
        ("dqn", {"replay_buffer_size": 200}, 0.4),
        ("r2d2", {"num_envs": 2, "replay_buffer_size": 800}, 0.95),
    ],
)
def test_a_buffer_of_another_layout_keeps_the_saved_steps_and_invents_none(agent, other, share):
    def empty(**settings):
        own = {"burn_in": 0} if agent == "r2d2" else {"n_steps": 1}
        made = make_agent(Counter.observation_space, Counter.action_space, agent, **own, **settings)
        return made.layout, Replay(made.config, made.layout, rng).buffer

    rng = np.random.default_rng(0)
    (layout, old), (_, new) = empty(), empty(**other)
    ends = rng.random((200, 4)) < 0.1
    for first in range(0, 160, 8):
        rollout = layout.empty(8, 4)
        rollout.observation[0][..., 0] = np.arange(first, first + 9)[:, None] + 1000 * np.arange(4)
        rollout.done[:] = rollout.terminated[:] = ends[first : first + 9]
        rollout.env[0], rollout.state[:] = np.arange(4), rollout.observation[0][:1]
        old.add(rollout)
    new.refill(old.contents())
    before, after = transitions(old), transitions(new)
    assert all(b == a + 1 and end == ends[int(b % 1000), int(b // 1000)] for a, b, end in after)
    assert len(after & before) >= share * len(before) > 100
