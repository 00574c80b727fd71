"""A later release is stood in for by a subclass with other defaults, which keeps the name `vtrace`."""

import shutil
from pathlib import Path
from typing import Annotated

import pytest

from seed_rl_lite import agents
from seed_rl_lite.agents import api, catalog, presets
from seed_rl_lite.agents.cli import main
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.settings import About, settings
from tests.harness import ROOT, TINY, tiny_flags, train

pytestmark = pytest.mark.no_export


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    train(root / "plain")
    main(["train", "--preset=mujoco", *tiny_flags(root / "preset")])
    first = RunFolder(shutil.copytree(root / "plain", root / "first"))  # As the first release would have left it.
    first.defaults.unlink()
    first.write_flags({k: v for k, v in first.read_flags().items() if k not in ("info_keys", "weight_decay")})
    return root


@pytest.fixture
def launched(monkeypatch):
    """The configs that would have been."""
    configs = []
    monkeypatch.setattr(
        api, "launch", lambda recipe, _: configs.append(recipe.config) or {"steps": 0, "episode_return": 0}
    )
    return configs


@pytest.fixture
def later(originals, launched, tmp_path, monkeypatch):
    """The later release's config class, and the configs that it would have launched."""

    @settings
    class Later(agents.VTraceConfig):
        discounting: float = 0.9
        smoothing: Annotated[float, About("Is new.", before=0.0)] = 0.5

    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(catalog.AGENTS, "vtrace", Later)
    monkeypatch.setitem(presets.PRESETS["mujoco"], "vtrace", presets.PRESETS["mujoco"]["vtrace"] | {"initial_std": 0.1})
    return Later, launched


@pytest.mark.parametrize(
    ("logdir", "flags", "expected"),
    [
        ("plain", [], (0.995, 0.0, 0.6)),
        ("first", [], (0.995, 0.0, 0.6)),
        ("plain", ["--discounting=0.9", "--smoothing=0.5"], (0.9, 0.5, 0.6)),
        ("preset", ["--preset=mujoco"], (0.99, 0.0, 0.5)),
        ("new", [], (0.9, 0.5, 0.6)),
        ("new", ["--flagfile=plain/flags.cfg"], (0.995, 0.0, 0.6)),
        ("new", ["--flagfile=first/flags.cfg"], (0.995, 0.0, 0.6)),
    ],
)
def test_a_command_and_a_flag_file_mean_what_they_meant(later, logdir, flags, expected):
    main(["train", *flags, *tiny_flags(logdir)])
    (config,) = later[1]
    assert (config.discounting, config.smoothing, config.initial_std) == expected


def test_a_program_means_what_it_meant_and_is_told(later, capsys):
    config_class, launched = later
    agents.train(config_class(logdir="plain", **TINY), "CartPole-v1")
    assert "Keeping --discounting=0.995 --smoothing=0.0" in capsys.readouterr().err
    agents.train(config_class(logdir="plain", discounting=0.9, **TINY), "CartPole-v1")
    agents.train(agents.preset("mujoco", config_class, logdir="preset", **TINY), "CartPole-v1")
    assert [(x.discounting, x.initial_std) for x in launched] == [(0.995, 0.6), (0.9, 0.6), (0.99, 0.5)]


@pytest.mark.parametrize(
    ("logdir", "flags", "expected"),
    [
        ("new", [], (4, 16, 1e-3)),
        ("new", ["--num_epochs=8", "--learning_rate=0.0015"], (8, 16, 1.5e-3)),
        ("new", ["--env_name=CartPole-v1", "--num_epochs=2"], (2, 16, 1e-3)),
        ("new", ["--env_name=CartPole-v1"], (None, 4, 1.5e-3)),
        ("new", ["--batch_size=4"], (None, 4, 1.5e-3)),
        ("new", ["--nonormalize_values"], (None, 4, 1.5e-3)),
        ("first", [], (1, 4, 1.5e-3)),
    ],
)
def test_only_a_new_run_with_the_default_batch_reuses_it_for_box_actions(launched, tmp_path, logdir, flags, expected):
    first = RunFolder(shutil.copytree(ROOT / "tests/runs/released/format-1/vtrace", tmp_path / "first"))
    first.write_flags(first.read_flags() | {"batch_size": "4", "learning_rate": "0.0015"})
    main(["train", "--env_name=Pendulum-v1", *flags, f"--logdir={tmp_path / logdir}"])
    assert [(x.num_epochs, x.batch_size, x.learning_rate) for x in launched] == [expected]


@pytest.mark.parametrize(
    ("logdir", "flags", "expected"),
    [
        ("new", [], (0.008, 0.98, 64, 1.0)),
        ("new", ["--env_name=CartPole-v1"], (0.0, 0.95, 32, None)),
        ("new", ["--env_name=CartPole-v1", "--entropy_cost=0.1"], (0.1, 0.95, 32, None)),
        ("new", ["--env_name=CartPole-v1", "--preset=atari", "--num_action_repeats=1"], (0.01, 0.95, 64, None)),
        ("new", ["--entropy_cost=0", "--unroll_length=32", "--std_fraction=none"], (0.0, 0.98, 32, None)),
        ("new", ["--core=gru", "--minibatch_size=32", "--target_entropy=-2"], (0.008, 0.98, 32, None)),
        ("new", ["--preset=atari", "--num_action_repeats=1"], (0.01, 0.95, 64, 1.0)),
        ("new", ["--flagfile=first/flags.cfg", "--nonormalize_images", "--unroll_length=32"], (0.0, 0.95, 32, None)),
        ("first", [], (0.0, 0.95, 32, None)),
    ],
)
def test_only_a_new_ppo_run_gets_the_defaults_for_box_actions(launched, tmp_path, monkeypatch, logdir, flags, expected):
    shutil.copytree(ROOT / "tests/runs/released/format-1/ppo", tmp_path / "first")
    monkeypatch.chdir(tmp_path)
    main(["train", "--agent=ppo", "--env_name=Pendulum-v1", *flags, f"--logdir={logdir}"])
    assert [(x.entropy_cost, x.lambda_, x.unroll_length, x.std_fraction) for x in launched] == [expected]


def test_implied_defaults_give_way_to_a_subclass_and_to_a_preset(launched, tmp_path):
    @settings
    class Mine(agents.PPOConfig):
        lambda_: float = 0.5

    agents.train(Mine(logdir=tmp_path), "Pendulum-v1")
    agents.train(agents.preset("atari", agents.PPOConfig, logdir=tmp_path), "Pendulum-v1")
    assert [(x.lambda_, x.value_speed) for x in launched] == [(0.5, 2.0), (agents.PPOConfig.lambda_, 1.0)]


def test_resuming_leaves_the_record_of_the_defaults_alone(originals, tmp_path):
    folder = RunFolder(Path(shutil.copytree(originals / "plain", tmp_path / "run")))
    folder.write_defaults({"": {}})
    train(folder.path, total_environment_frames=300)
    assert folder.defaults.read_text().split() == ["{", '"":', "{}", "}"]


def test_initial_weights_bring_their_network_and_the_run_resumes_without_them(tmp_path):
    flags = [x for x in tiny_flags(tmp_path / "new") if not x.startswith(("--mlp_sizes", "--core_size"))]
    train(tmp_path / "old", mlp_sizes=(5,), activation="elu", core="gru", core_size=3)
    flags += ["--core=gru", f"--init_checkpoint={tmp_path / 'old' / 'checkpoints'}"]
    main(["train", *flags])
    shutil.rmtree(tmp_path / "old")
    main(["train", *flags, "--total_environment_frames=600"])
    folder = RunFolder(tmp_path / "new")
    assert [folder.read_flags()[name] for name in ("mlp_sizes", "activation", "core_size")] == ["5", "elu", "3"]
    assert folder.newest_checkpoint_steps() >= 600
