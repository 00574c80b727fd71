"""Where a run's settings come from: for a new run, and for one that resumes."""

import copy
import dataclasses
import inspect
import pickle
import shutil
from typing import Annotated

import gymnasium as gym
import numpy as np
import pytest

from seed_rl_lite import agents
from seed_rl_lite.agents import UserError, catalog, presets
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.extend import AUTO, About, AddOn, settings
from seed_rl_lite.config.fields import defaults, describe
from seed_rl_lite.config.flags import flag_text
from seed_rl_lite.config.resolving import derived_values
from seed_rl_lite.config.runtime import PLANNED, values_of
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import BOX, ROOT, TINY, checkpoint, task_for, tiny_flags, train, write_dataset

pytestmark = pytest.mark.no_export
RELEASED = ROOT / "tests/storage/migrations/released"


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """Gains each run that would have been launched, in place of launching it."""
    runs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "seed_rl_lite.agents.commands.train.launch",
        lambda run, *_: runs.append(run) or {"steps": 0, "episode_return": 0},
    )
    return runs


@pytest.fixture
def config_of(launched):
    """From a config or from flags to the settings that would have been launched."""

    def launch(*given):
        if isinstance(given[0], str):
            main(["train", "--logdir=new", *given])
        else:
            agents.train(given[0] if given[0].logdir else dataclasses.replace(given[0], logdir="new"), *given[1:])
        return launched[-1].config

    return launch


def as_if_trained(config):
    folder = RunFolder(config.logdir)
    folder.checkpoints.mkdir(parents=True)
    (folder.checkpoints / "ckpt-1.index").touch()
    folder.write_flags(values_of(config))


def random_configs(agent, config_of, count):
    """Valid configs that choose a few settings. The values include those that would be derived, and defaults."""
    cls, rng = catalog.AGENTS[agent], np.random.default_rng(list(agent.encode()))
    write_dataset("toy-v0", gym.make("Pendulum-v1", max_episode_steps=5), named=True) if cls.from_datasets else None
    envs = ["CartPole-v1", "Pendulum-v1"] if "lambda_" in describe(cls) else [task_for(agent)]
    task = {"dataset": "toy-v0"} if cls.from_datasets else {}
    usual = [vars(config_of(cls(env_name=env, **task))) for env in envs]
    derived = [name for name, value in defaults(cls).items() if value == AUTO]
    others = [x.name for x in describe(cls).values() if x.kind in (int, float, bool) or x.choices]

    def value(name):
        setting, known = describe(cls)[name], usual[rng.integers(len(usual))][name]
        options = setting.choices or ((True, False) if setting.kind is bool else (1, 2, 16, 0.3, 0.0))
        return known if rng.random() < 0.5 else options[rng.integers(len(options))]

    while count:
        chosen = {str(name): value(name) for name in (*rng.choice(derived, 3), *rng.choice(others, 4))}
        try:
            config = cls(env_name=str(rng.choice(envs)), logdir=f"run-{count}", **task | chosen)
            yield config, chosen, config_of(config)
            count -= 1
        except UserError:
            continue


# Left at `auto`, these go on adapting during the run, so a chosen value also has to switch that off.
STOPS_ADAPTING = {
    "n_steps": ("adapt_n_steps",),
    "discounting": ("adapt_discounting", "adapt_lambda"),
    "lambda_": ("adapt_lambda",),
    "held_noise": ("adapt_held_noise",),
}


@pytest.mark.parametrize("agent", catalog.AGENTS)
def test_equal_configs_resolve_alike_and_a_chosen_value_stands(agent, config_of):
    for config, chosen, expected in random_configs(agent, config_of, 6):
        copies = [dataclasses.replace(config), copy.deepcopy(config), pickle.loads(pickle.dumps(config))]
        copies += [type(config)(**vars(config)), expected]
        assert all(config_of(other) == expected for other in copies)
        overruled = {flag for name in chosen for flag in STOPS_ADAPTING.get(name, ()) if chosen.get(flag) is True}
        assert all(getattr(expected, name) == x for name, x in chosen.items() if x != AUTO and name not in overruled)
        typed = [f"--{name}={flag_text(x)}" for name, x in values_of(config).items()]
        assert config_of(*typed) == expected
        for name, x in vars(expected).items():  # Choosing the value that would be derived changes no other.
            if getattr(config, name) != x:
                held = {flag: False for flag in STOPS_ADAPTING.get(name, ()) if getattr(config, flag, None) == AUTO}
                assert config_of(dataclasses.replace(config, **{name: x})) == dataclasses.replace(expected, **held), (
                    name
                )


@pytest.mark.parametrize("agent", catalog.AGENTS)
def test_a_resume_with_no_flags_changes_no_setting(agent, config_of):
    for config, _, expected in random_configs(agent, config_of, 6):
        as_if_trained(expected)
        assert config_of(f"--logdir={config.logdir}") == expected
        assert config_of(type(config)(logdir=config.logdir)) == config_of(config) == expected
        assert config_of(f"--logdir={config.logdir}", "--seed=77") == dataclasses.replace(expected, seed=77)


@pytest.mark.parametrize(
    ("agent", "first", "then", "adapting"),
    [
        ("ppo", [], [], {"adapt_discounting", "adapt_lambda"}),
        ("ppo", [], ["--discounting=0.995"], set()),
        ("ppo", [], ["--discounting=0.9"], set()),
        ("ppo", [], ["--discounting=auto"], {"adapt_discounting", "adapt_lambda"}),
        ("ppo", [], ["--lambda_=0.96"], {"adapt_discounting"}),
        ("ppo", [], ["--held_noise=0.25"], {"adapt_discounting", "adapt_lambda"}),
        ("ppo", ["--lambda_=0.5"], ["--lambda_=auto"], {"adapt_discounting", "adapt_lambda"}),
        ("vtrace", ["--discounting=0.9"], ["--discounting=auto"], {"adapt_discounting"}),
        ("vtrace", ["--noadapt_discounting"], [], set()),
        ("ppo", [], ["--flagfile=new/flags.cfg"], {"adapt_discounting", "adapt_lambda"}),
        ("ppo", [], ["--flagfile=new/flags.cfg", "--discounting=0.9", "--logdir=other"], set()),
        ("sac", [], ["--discounting=0.995"], {"adapt_n_steps"}),
        ("sac", [], ["--n_steps=3"], {"adapt_discounting"}),
        ("sac", [], ["--flagfile=new/flags.cfg", "--n_steps=5", "--logdir=other"], {"adapt_discounting"}),
    ],
)
def test_a_value_passed_to_a_resumed_or_repeated_run_stops_its_adapting(config_of, agent, first, then, adapting):
    as_if_trained(config_of(f"--agent={agent}", "--env_name=Pendulum-v1", *first))
    config = config_of("--logdir=new", *then)
    switches = {name for name, x in vars(config).items() if name.startswith("adapt_") and x}
    assert switches - {"adapt_held_noise"} == adapting
    assert ("adapt_held_noise" in switches) == (agent != "sac" and "--held_noise=0.25" not in then)


@pytest.mark.parametrize("agent", catalog.AGENTS)
def test_a_vae_gets_normalised_images_whatever_the_agent(agent):
    merged = [catalog.AGENTS[agent](vae_latent_size=size) for size in (0, 4)]
    assert [derived_values(x, Spaces(BOX, BOX))["normalize_images"] for x in merged] == [False, True]


def test_a_config_holds_nothing_but_its_fields():
    for cls in catalog.AGENTS.values():
        assert set(vars(cls())) == set(describe(cls))
        assert not any(getattr(base, "__slots__", ()) for base in cls.__mro__)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], (4, 16, 1e-3, 0.3)),
        (["--num_epochs=8", "--learning_rate=0.0015"], (8, 16, 1.5e-3, 0.3)),
        (["--env_name=CartPole-v1", "--num_epochs=2"], (2, 16, 1e-3, 0.3)),
        (["--env_name=CartPole-v1"], (1, 4, 1.5e-3, 0.3)),
        (["--batch_size=8", "--unroll_length=32", "--entropy_cost=0.1"], (4, 8, 1e-3, 0.3)),
        (["--num_epochs=none"], (None, 4, 1.5e-3, 0.3)),
        (["--nonormalize_values"], (1, 4, 1.5e-3, None)),
        (["--target_entropy=-1", "--learning_rate=AUTO"], (4, 16, 1e-3, None)),
    ],
)
def test_what_vtrace_derives(config_of, flags, expected):
    x = config_of("--env_name=Pendulum-v1", *flags)
    assert (x.num_epochs, x.batch_size, x.learning_rate, x.entropy_fraction) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], (0.008, 0.96, 64, 1.0)),
        (["--env_name=CartPole-v1"], (0.0, 0.95, 32, None)),
        (["--env_name=CartPole-v1", "--entropy_cost=0.1"], (0.1, 0.95, 32, None)),
        (["--env_name=CartPole-v1", "--preset=atari", "--num_action_repeats=1"], (0.01, 0.95, 64, None)),
        (["--entropy_cost=0", "--unroll_length=32", "--std_fraction=none"], (0.0, 0.96, 32, None)),
        (["--core=gru", "--minibatch_size=32", "--target_entropy=-2"], (0.008, 0.96, 32, None)),
        (["--preset=atari", "--num_action_repeats=1"], (0.01, 0.95, 64, 1.0)),
        (["--preset=mujoco", "--lambda_=auto"], (0.002, 0.96, 64, 1.0)),
    ],
)
def test_what_ppo_derives(config_of, flags, expected):
    x = config_of("--agent=ppo", "--env_name=Pendulum-v1", *flags)
    assert (x.entropy_cost, x.lambda_, x.unroll_length, x.std_fraction) == expected


def box(*shape):
    return gym.spaces.Box(-1, 1, shape)


@pytest.mark.parametrize(
    ("observation", "action", "chosen", "expected"),
    [
        (box(32), box(6), {}, (1e-3, 0.008)),
        (box(128), box(12), {}, (5e-4, 0.004)),
        (box(10_000), box(2, 12), {}, (2.5e-4, 0.002)),
        (box(2, 64), box(1), {}, (5e-4, 0.008)),
        (box(128), gym.spaces.Discrete(12), {}, (1e-3, 0.0)),
        (gym.spaces.Discrete(500), box(1), {}, (1e-3, 0.008)),
        (gym.spaces.Box(0, 255, (64, 64, 3), np.uint8), box(1), {}, (1e-3, 0.008)),
        (box(10, 10, 4), box(1), {"cnn": "grid"}, (1e-3, 0.008)),
        (gym.spaces.Dict(a=box(28), world=box(100)), box(1), {}, (5e-4, 0.008)),
        (gym.spaces.Dict(arm=box(28), world=box(100)), box(1), {"critic_keys": ("world",)}, (1e-3, 0.008)),
    ],
)
def test_ppo_takes_smaller_steps_with_many_inputs_and_a_smaller_bonus_with_many_actions(
    observation, action, chosen, expected
):
    derived = derived_values(agents.PPOConfig(**chosen), Spaces(observation, action))
    assert (derived["learning_rate"], derived["entropy_cost"]) == expected


def test_derived_values_give_way_to_a_subclass_which_may_derive_its_own(config_of):
    @settings
    class Mine(agents.PPOConfig):
        lambda_: float = 0.5
        width: Annotated[int, About("Is derived.")] = AUTO

        def implied_defaults(self, spaces):
            return {"width": 2 * spaces.observation.shape[0]}

    x = config_of(Mine(), "Pendulum-v1")
    assert (x.lambda_, x.value_speed, x.width) == (0.5, 2.0, 6)
    assert config_of(Mine(width=1, lambda_=AUTO), "Pendulum-v1") == dataclasses.replace(
        x, width=1, lambda_=0.96, adapt_lambda=True
    )


@pytest.mark.parametrize(
    ("implied", "message"), [({}, "gives it no value"), ({"width": 1, "seed": 2}, "seed, which is never auto")]
)
def test_a_hook_that_does_not_match_its_fields_is_refused(config_of, implied, message):
    @settings
    class Mine(agents.PPOConfig):
        width: int = AUTO

        def implied_defaults(self, spaces):
            return implied

    with pytest.raises(UserError, match=message):
        config_of(Mine(), "Pendulum-v1")


def test_a_run_keeps_its_settings_when_defaults_and_presets_change(config_of, launched, monkeypatch):
    as_if_trained(first := config_of("--preset=mujoco", "--env_name=Pendulum-v1", "--logdir=run", "--lambda_=0.5"))

    @settings
    class Later(agents.VTraceConfig):
        baseline_cost: float = 0.9

    monkeypatch.setitem(catalog.AGENTS, "vtrace", Later)
    monkeypatch.setitem(presets.PRESETS["mujoco"], "vtrace", presets.PRESETS["mujoco"]["vtrace"] | {"initial_std": 0.1})
    assert vars(config_of("--preset=mujoco", "--env_name=Pendulum-v1", "--logdir=run")) == vars(first)
    assert launched[-1].notes == [
        "Keeping the run's settings where the defaults differ: --lambda_=0.5 --baseline_cost=0.5 --initial_std=0.5"
    ]
    assert config_of("--logdir=run", "--baseline_cost=0.9", "--entropy_cost=auto").entropy_cost == 0.001
    assert launched[-1].config.baseline_cost == 0.9 and launched[-1].notes[1].endswith(": --entropy_cost=0.001")


@pytest.mark.parametrize("where", [["--logdir=old"], ["--flagfile=old/flags.cfg", "--logdir=repeated"]])
def test_an_old_folder_and_its_flag_file_mean_what_they_meant(config_of, where):
    shutil.copytree(RELEASED / "format-1/vtrace", "old")
    x = config_of(*where)
    assert (x.num_epochs, x.barrier_cost, x.entropy_fraction, x.activation) == (1, 0.0, None, "tanh")


def test_a_folder_without_a_checkpoint_keeps_its_flags_only_for_a_bare_command(config_of):
    as_if_trained(first := config_of("--agent=ppo", "--env_name=CartPole-v1", "--logdir=run", "--learning_rate=9"))
    shutil.rmtree("run/checkpoints")
    assert config_of("--logdir=run") == first
    assert config_of("--logdir=run", "--env_name=CartPole-v1").learning_rate == 1.5e-3


def test_what_a_command_cannot_resume_is_refused(config_of, capsys):
    @settings
    class Variant(agents.PPOConfig):
        extra: int = 1

    @settings
    class Own(agents.PPOConfig):
        pass

    Own.agent = "__main__:Own"
    as_if_trained(config_of(agents.PPOConfig(logdir="factory"), lambda: gym.make("CartPole-v1")))
    as_if_trained(config_of(Variant(logdir="variant"), "CartPole-v1"))
    as_if_trained(config_of(Own(logdir="own"), "CartPole-v1"))
    for flags, message in {
        "--logdir=factory": "resume it with train(config, factory)",
        "--logdir=variant": "--extra, which ppo lacks: resume it from the script",
        "--logdir=own": "defined in a script",
        "--logdir=factory --agent=dqn": "--agent=ppo (now dqn)",
    }.items():
        with pytest.raises(SystemExit, match="2"):
            config_of(*flags.split())
        assert message in capsys.readouterr().err


def test_the_folder_alone_resumes_a_real_run_and_the_layout_is_planned_anew(tmp_path, capsys):
    steps = train(tmp_path, "Pendulum-v1", "ppo", env_kwargs={"g": 3.0}, num_epochs=1).steps
    before = RunFolder(tmp_path).read_flags()
    assert (
        "Derived from the environment and the other settings: --normalize_images=false --reward_centering=0.5"
        in capsys.readouterr().err
    )
    assert [before[name] for name in PLANNED] == ["0", "auto", "auto"]
    main(["train", f"--logdir={tmp_path}", "--total_environment_frames=400", "--num_envs=6"])
    changed = {"total_environment_frames": "400", "num_envs": "6"}
    assert RunFolder(tmp_path).read_flags() == before | changed and checkpoint(tmp_path).record["steps"] > steps
    assert '--env_name=Pendulum-v1 --env_kwargs={"g": 3.0}' in capsys.readouterr().err


def test_a_resume_cannot_drop_an_add_on_by_leaving_it_out(tmp_path):
    train(tmp_path, add_ons=[AddOn()])
    with pytest.raises(UserError, match="trained with the add-on AddOn: pass it again"):
        agents.train(agents.VTraceConfig(logdir=tmp_path, **TINY | {"total_environment_frames": 400}))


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


@pytest.mark.parametrize("agent", catalog.AGENTS)
def test_each_default_is_that_of_the_nearest_class_that_declares_it(agent):
    """A dataclass with two bases takes all of the first one's defaults, even those that it only inherited."""
    cls = catalog.AGENTS[agent]
    for name, default in defaults(cls).items():
        owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
        assert default == defaults(owner)[name], name
