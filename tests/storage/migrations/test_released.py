"""What earlier releases wrote still opens, whole. The folders that these tests read are never edited."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from seed_rl_lite.agents import evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.named_state import Part, named, walk
from seed_rl_lite.storage import checkpoints
from seed_rl_lite.storage.folder import FORMAT_VERSION, RunFolder, checkpoint_steps
from seed_rl_lite.storage.migrations import format_1
from seed_rl_lite.storage.state import RunState
from tests.harness import checkpoint, flat, saved, train
from tests.storage.migrations import first_release
from tests.storage.migrations.make_released import RUNS, briefed, write_datasets

FOLDER = Path(__file__).with_name("released")
RELEASED = sorted(path.parent for path in FOLDER.glob("*/*/flags.cfg"))
NEW_IN_THIS_FORMAT = set()  # The entries of RUNS that were added after the last release.
# What runs did before these settings existed.
LATER_SETTINGS = {
    "barrier_cost": "0.0",
    "entropy_fraction": "none",
    "std_fraction": "none",
    "num_epochs": "1",
    "exploration_persistence": "1",
    "exploration_temperature": "0.0",
    "normalize_values": "false",
    "curiosity_weight": "1.5",
    "reward_centering": "0.0",
    "adapt_discounting": "false",
    "held_noise": "0.0",
    "critic": "plain",
    "adapt_n_steps": "false",
    "policy_delay": "1",
}


@pytest.fixture
def restored(monkeypatch):
    """Gains the agent of each run that resumes, and its checkpoint as it would be written at once."""
    seen, restore = [], RunState.restore
    monkeypatch.setattr(
        RunState, "restore", lambda self, x: restore(self, x) or seen.append((self.teams[""].agent, self.checkpoint()))
    )
    return seen


def test_there_is_a_released_run_of_every_agent_and_add_on():
    is_released = (FOLDER / f"format-{FORMAT_VERSION}").exists()
    assert RUNS.keys() - {path.name for path in RELEASED} == (set() if is_released else NEW_IN_THIS_FORMAT)


@pytest.mark.no_export
@pytest.mark.parametrize("released", RELEASED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_folder_still_evaluates_exports_and_learns_on(released, tmp_path, restored, capsys):
    run = Path(shutil.copytree(released, tmp_path / "run"))
    if RunFolder(run).read_flags().get("dataset"):
        write_datasets()
    expected = json.loads((run / "expected.json").read_text())

    def assert_acts_as_it_did(model):
        policy = briefed(load_policy(model))
        np.testing.assert_allclose([policy.act(x) for x in expected["observations"]], expected["actions"], atol=1e-5)

    if (run / "saved_model").exists():
        assert_acts_as_it_did(run)
        assert evaluate(run, num_episodes=1)["episodes"] == 1
        shutil.rmtree(run / "saved_model")
    assert_acts_as_it_did(export(run, tmp_path / "export"))
    old = checkpoint(run)
    budget = old.record["steps"] + 200  # Enough for a replay agent to fill its buffer and learn again.
    began_with = dict(line[2:].split("=", 1) for line in (run / "flags.cfg").read_text().splitlines())
    main(["train", f"--logdir={run}", f"--total_environment_frames={budget}"])
    now = dict(line[2:].split("=", 1) for line in (run / "flags.cfg").read_text().splitlines())
    assert {name for name, text in began_with.items() if now[name] != text} == {"logdir", "total_environment_frames"}
    assert all(now.get(name, text) == text for name, text in LATER_SETTINGS.items() if name not in began_with)
    assert now["atari_mode"] == ("as_registered" if released.parent.name == "format-1" else "standard")
    assert "start fresh" not in capsys.readouterr().err
    ((_, opened),) = restored
    assert budget <= checkpoint(run).record["steps"] < budget + 32
    assert 0 < opened.variables["descent/steps"] < saved(run)["descent/steps"]
    counts = [int(key[9:]) for key, x in old.variables.items() if key.startswith("training/") and x.dtype.kind == "i"]
    rates = [old.variables[f"training/{i + 1}"] for i in counts]  # Format 1 also held each optimizer's last rate.
    assert np.isin(flat(old.variables), flat([flat(opened.variables), *rates])).all()


@pytest.mark.no_export
@pytest.mark.parametrize(("name", "best"), [("format-1/ddpg", True), ("format-2/sac", False)])
def test_the_export_of_a_released_run_gives_its_first_critics_value(name, best, tmp_path, restored):
    run = shutil.copytree(FOLDER / name, tmp_path / "run", ignore=shutil.ignore_patterns("*_model"))
    value = load_policy(export(run, tmp_path / "export", best=best)).inspect([1, 0, 0])["value"]
    main(["train", f"--logdir={run}", "--total_environment_frames=1"])
    ((agent, opened),) = restored
    for key, variable in named({"policy": agent.policy}).items():
        variable.assign((opened.variables | (opened.best if best else {}))[key])
    row = agent.policy.blank_history()._replace(observation=[np.float32([[[1, 0, 0]]])])
    actions = agent.policy.distribution.greedy(agent.policy.parameters(row)[0])
    assert value == pytest.approx(float(agent.critics.values(row, actions)[0, 0]), rel=1e-4)


def migrated(old, agent):
    live = {path: found for path, found in walk(agent) if not isinstance(found, Part)}
    variables, best = (
        format_1.variables(arrays, old.record["settings"], live, scope)
        for arrays, scope in ((old.variables, "all"), (old.best, "policy"))
    )
    return dataclasses.replace(old, variables=variables, best=best)


@pytest.mark.no_export
@pytest.mark.parametrize("name", first_release.CASES)
def test_a_run_of_the_first_release_goes_on_for_20_updates_as_it_did_there(name, tmp_path, restored):
    folder = first_release.FOLDER / name
    last, first = checkpoint_steps(folder)
    (tmp_path / "checkpoints").mkdir()
    for file in folder.glob(f"ckpt-{first}.*"):
        shutil.copy(file, tmp_path / "checkpoints")
    # As in every run folder. It is by these flags that a run keeps the defaults that it began with.
    RunFolder(tmp_path).write_flags(checkpoint(tmp_path).record["settings"])
    first_release.go_on(name, tmp_path, first)
    ((agent, opened),) = restored
    ours, theirs = checkpoint(tmp_path), migrated(checkpoints.newest(folder), agent)
    assert ours.record["updates"] - opened.record["updates"] >= first_release.UPDATES - 1
    assert (ours.record["steps"], ours.record["updates"]) == (last, theirs.record["updates"])
    np.testing.assert_allclose(ours.record["episodes"], theirs.record["episodes"], rtol=1e-3)
    # Which later policy counts as the best follows today's rule, so the best is compared as the run opens.
    began = migrated(checkpoints.find(str(folder / f"ckpt-{first}"))[0], agent)
    assert began.best and opened.record["best_return"] == began.record["best_return"]
    for own, expected in ((ours.variables, theirs.variables), (opened.best, began.best)):
        for key, array in expected.items():
            np.testing.assert_allclose(own[key], array, rtol=2e-3, atol=1e-4, err_msg=key)


def test_format_1_critics_come_to_see_the_last_reward_with_a_weight_of_zero(tmp_path, restored):
    run = shutil.copytree(FOLDER / "format-1/sac-last-reward", tmp_path / "run")
    main(["train", f"--flagfile={run / 'flags.cfg'}", "--total_environment_frames=400"])
    kernel = "critics/encoders/1/mlp/0/kernel"
    assert restored[0][1].variables[kernel].any(1).tolist() == [True] * 4 + [False]
    assert saved(run)[kernel][-1].any()


@pytest.mark.no_export
@pytest.mark.parametrize("twin", [False, True])
def test_init_checkpoint_takes_the_critics_of_a_format_1_run_by_name(tmp_path, twin, restored):
    source = Path(shutil.copytree(FOLDER / "format-1/ddpg", tmp_path / "source"))
    frozen = {"learning_rate": 0, "total_environment_frames": 1}
    train(tmp_path / "new", "Pendulum-v1", "ddpg", init_checkpoint=source, twin_critics=twin, **frozen)
    train(source, "Pendulum-v1", "ddpg", **frozen)
    ((_, opened),) = restored
    taken = saved(tmp_path / "new", ("critics/encoders", "critics/heads", "policy/head"))
    assert len(taken) == 2 + 4 * (1 + twin)
    for name, array in taken.items():
        np.testing.assert_array_equal(array, opened.variables[name])


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_an_earlier_run_of_a_derived_agent_gets_the_later_settings_of_its_base(released, tmp_path):
    run = Path(shutil.copytree(released, tmp_path / "run", ignore=shutil.ignore_patterns("*_model", "checkpoints")))
    base, text = RunFolder(run).read_flags(), (run / "flags.cfg").read_text()
    (run / "flags.cfg").write_text(text.replace(f"--agent={base['agent']}\n", "--agent=mine:Mine\n"))
    assert RunFolder(run).read_flags() == base | {"agent": "mine:Mine"}
