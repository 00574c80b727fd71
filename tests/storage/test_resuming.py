import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seed_rl_lite.agents import TrainingError, UserError
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.storage import checkpoints
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import checkpoint, flat, metrics, saved, train


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("original")
    train(logdir, save_checkpoint_secs=0, total_environment_frames=600)
    return logdir


@pytest.fixture
def run(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "run"))


def test_the_run_folder_holds_what_is_promised(run):
    last = metrics(run)[-1]
    assert {
        "steps",
        "frames",
        "seconds",
        "steps_per_second",
        "episode_return",
        "episode_length",
        "policy_lag",
    } <= set(last)
    assert {"losses/total", "gradient_norm", "V/explained variance", "time/update", "time/waiting"} <= set(last)
    assert EventAccumulator(str(run)).Reload().Scalars("episode_return")[-1].value == pytest.approx(
        last["episode_return"]
    )
    assert tf.train.latest_checkpoint(str(run / "checkpoints")).endswith(f"ckpt-{last['steps']}")
    assert len(list((run / "checkpoints").glob("*.index"))) == 8
    assert (run / "best_model/saved_model.pb").exists()


def test_a_larger_budget_continues_steps_schedule_optimizer_and_normalisers(run):
    before = checkpoint(run)
    train(run, total_environment_frames=before.record["steps"] + 1, learning_rate=1.0)
    after = checkpoint(run)
    assert after.record["updates"] == before.record["updates"] + 1
    assert after.variables["descent/steps"] == after.record["updates"]
    assert after.variables["policy/preprocessor/moments/0/count"] == after.record["steps"]
    assert metrics(run)[-1]["learning_rate"] == pytest.approx(1 / (before.record["steps"] + 1), rel=1e-3)


def test_flags_cfg_repeats_the_run(tmp_path):
    train(
        tmp_path / "a",
        env_kwargs={"sutton_barto_reward": True},
        deterministic=True,
        clip_norm=None,
        mlp_sizes=(),
    )
    main(["train", f"--flagfile={tmp_path / 'a/flags.cfg'}", f"--logdir={tmp_path / 'b'}"])
    np.testing.assert_array_equal(flat(saved(tmp_path / "a", "policy/")), flat(saved(tmp_path / "b", "policy/")))


def test_settings_that_no_longer_fit_are_named_and_nothing_changes(run):
    flags = (run / "flags.cfg").read_text()
    with pytest.raises(UserError, match=r"--mlp_sizes=8 \(now 9\), --core=none \(now gru\)"):
        train(run, mlp_sizes=(9,), core="gru")
    assert (run / "flags.cfg").read_text() == flags


@pytest.mark.no_export
def test_a_finished_run_keeps_its_record_and_its_seed(run):
    flags = (run / "flags.cfg").read_text()
    train(run, learning_rate=0.5)
    with pytest.raises(UserError, match=r"--seed=1 \(now 2\)"):
        train(run, seed=2)
    assert (run / "flags.cfg").read_text() == flags


def test_a_new_run_replaces_nobodys_results(run):
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match=r"would replace .*saved_model"):
        train(run)


def test_a_folder_in_use_is_refused(run):
    with RunFolder(run).claimed(), pytest.raises(UserError, match="in use by another run"):
        train(run)


@pytest.mark.no_export
@pytest.mark.parametrize(
    ("suffix", "damage"), [("index", "cut"), ("data-00000-of-00001", "cut"), ("data-00000-of-00001", "flip")]
)
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(run, caplog, suffix, damage):
    newest = checkpoint(run).record["steps"]
    file = run / f"checkpoints/ckpt-{newest}.{suffix}"
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2] if damage == "cut" else data[:400] + bytes([data[400] ^ 1]) + data[401:])
    fallback = train(run, total_environment_frames=1).steps
    assert 0 < fallback < newest
    assert f"ckpt-{newest} is damaged" in caplog.text
    assert max(row["steps"] for row in metrics(run)) == fallback


@pytest.mark.no_export
def test_init_checkpoint_starts_a_new_run_from_old_weights(run, tmp_path):
    networks = ("policy/encoders", "policy/head", "policy/value_head")
    frozen = {"learning_rate": 0, "normalize_values": False, "total_environment_frames": 1, "seed": 5}
    assert train(tmp_path / "new", agent="a2c", init_checkpoint=run, **frozen).steps <= 32
    np.testing.assert_array_equal(flat(saved(tmp_path / "new", networks)), flat(saved(run, networks)))
    with pytest.raises(UserError, match="--mlp_sizes=8"):
        train(tmp_path / "other", init_checkpoint=run, mlp_sizes=(9,))


def test_weights_that_are_not_finite_are_never_saved(run):
    good = checkpoint(run)
    bad = checkpoints.Checkpoint(good.record | {"steps": 10**6}, {"x": np.float32([np.nan])}, {}, {})
    with pytest.raises(TrainingError, match="no longer finite"):
        checkpoints.save(run / "checkpoints", bad)
    assert checkpoint(run).record == good.record


def test_a_newer_format_is_refused_not_taken_for_damage(run, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 99)
    checkpoints.save(run / "checkpoints", checkpoint(run))
    with pytest.raises(UserError, match="format 99, from a newer"):
        train(run)


def test_export_never_replaces_other_files(run, tmp_path):
    export(run, tmp_path / "out")
    export(run, tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        export(run, tmp_path / "out")


def test_profile_captures_a_trace(tmp_path):
    train(tmp_path, profile=True, total_environment_frames=400)
    assert list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))
