"""Nothing that was saved is lost, to a kill, a full disk or a later run."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

from seed_rl_lite.agents import TrainingError, evaluate, load_policy
from seed_rl_lite.storage import checkpoints, sidecar_files
from seed_rl_lite.storage.files import replacing, tidy
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import checkpoint, train
from tests.toy_envs import Counter


def test_a_failed_write_names_its_path_and_leaves_the_old_file_alone(tmp_path):
    (target := tmp_path / "plot.png").write_text("old")
    with pytest.raises(TrainingError, match=rf"^writing {target} failed \(No space\)"), replacing(target) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space")
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"


def test_after_a_kill_drafts_are_cleared_and_a_folder_that_was_moved_aside_returns(tmp_path):
    for name in (".a.old", ".a.draft", ".b.old", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    tidy(tmp_path)
    assert {x.name: (x / "file").read_text() for x in tmp_path.iterdir()} == {"a": ".a.old", "b": "b"}


def test_a_long_run_keeps_eight_checkpoints_at_widening_intervals():
    kept = []
    for steps in range(1, 3000):
        kept = checkpoints.thinned([steps, *kept])
        assert kept[:3] == [x for x in (steps, steps - 1, steps - 2) if x > 0] and len(kept) == min(steps, 8)
        ages = steps + 1 - np.array([*kept, 0])
        assert steps < 20 or (ages[1:] / ages[:-1]).max() <= 16


def test_without_room_for_the_buffer_the_weights_and_the_export_are_saved(tmp_path, monkeypatch, caplog):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    result = train(tmp_path, agent="dqn")
    assert checkpoint(tmp_path).record["steps"] == load_policy(result.saved_model).manifest["steps"] >= 200
    assert "the weights are saved, but not the replay buffer" in caplog.text and not list(tmp_path.rglob("*.npz*"))


@pytest.mark.no_export
def test_a_damaged_checkpoint_leaves_the_buffer_and_no_line_shows_a_token(tmp_path, capsys):
    def make(api_token):
        return Counter()

    steps = train(tmp_path, make, "dqn", env_kwargs={"api_token": "s3cret"}, save_checkpoint_secs=0).steps
    (tmp_path / f"checkpoints/ckpt-{steps}.index").write_text("")
    train(tmp_path, make, "dqn", total_environment_frames=steps + 1)
    assert np.load(*sidecar_files.contents_files(RunFolder(tmp_path)))["steps"] > steps
    said = capsys.readouterr().err
    assert "s3cret" not in said and '"api_token": "<withheld' in said


def test_a_resume_on_another_task_keeps_the_run_so_far_and_none_of_its_steps(tmp_path):
    steps = train(tmp_path, "tests.toy_envs:Counter-v0", "dqn", env_kwargs={"length": 9}).steps
    train(tmp_path, "tests.toy_envs:Counter-v0", "dqn", env_kwargs={"length": 3}, total_environment_frames=400)
    earlier = tmp_path / f"until-{steps}"
    assert [evaluate(run)["mean_return"] for run in (earlier, tmp_path)] == [9, 3]
    buffers = [np.load(*sidecar_files.contents_files(RunFolder(run))) for run in (earlier, tmp_path)]
    assert [buffer["rows_0"].max() for buffer in buffers] == [9, 3]
    assert Path(tmp_path, f"best_model-until-{steps}").exists() and RunFolder(tmp_path).is_finished()
