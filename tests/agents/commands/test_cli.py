import dataclasses

import pytest

from seed_rl_lite import agents
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.presets import PRESETS
from seed_rl_lite.config.fields import describe
from seed_rl_lite.config.runtime import devices_of
from tests.harness import ROOT, command, metrics, tiny_flags


@pytest.fixture
def parsed(monkeypatch):
    configs = []
    monkeypatch.setattr("seed_rl_lite.agents.commands.train.train_from", lambda x: configs.append(x.merged()))
    return lambda *flags: main(["train", *flags]) or configs.pop()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning_rte=1", "unknown flag --learning_rte: did you mean --learning_rate?"),
        ("--target_kl=3", "--target_kl is not a flag of vtrace, but of --agent=ppo, a2c"),
        ("--agent=impala", "--agent must be one of vtrace, ppo"),
        ("--preset=doom", "--preset must be one of mujoco, atari"),
        ("--preset=atari --agent=sac", "--preset=atari is not for sac"),
        ("--env_name=CartPol-v1", "Did you mean: `CartPole`"),
        ("--env_name=CartPole", "Did you mean CartPole-v1?"),
        ("--env_name=no_such_module:Env-v0", "installed or in the working directory"),
        ("--env_name=", "pass --env_name"),
        ("--logdir=mlp=[64]", "choose a path without ["),
        ("--logdir=", "pass --logdir"),
        ("--discounting=1.5", "--discounting must be at most 1, not 1.5"),
        ("--learning_rate=nan", "--learning_rate must be a finite number"),
        ("--num_envs=2.5", "--num_envs must be a whole number"),
        ("--num_envs=1,000", "--num_envs must be a finite number, not '1,000'"),
        ("--core=rnn", "--core must be one of none, lstm, gru"),
        ("--mlp_sizes=64,0", "--mlp_sizes must be at least 1"),
        ("--env_kwargs={'g':{0:1}}", "--env_kwargs must be a JSON object"),
        ("--env_kwargs={g:1}", "--env_kwargs must be a JSON object"),
        ('--env_kwargs={"gee":1}', "unexpected keyword argument 'gee'"),
        ("--deterministic=maybe", "deterministic"),
        ("--seed", "Missing value for flag --seed"),
        ("CartPole-v1", "unexpected 'CartPole-v1'"),
        ("--flagfile=/no/such/file", "cannot read the --flagfile"),
        ("--num_envs=6 --env_batch_size=4", "must divide --num_envs"),
        ("--mlp_sizes=1e6,1e6", "GB is available: lower --mlp_sizes"),
        ("--core=lstm --core_size=1e6", "GB is available: lower --core_size"),
        ("--agent=c51 --num_atoms=1e6", "GB is available: lower --num_atoms"),
        ("--num_envs=1e6", "--num_envs must be at most 262,144"),
        ("--num_envs=1e5 --env_batch_size=1", "more than 16,384 groups"),
        (f"--seed={10**400}", "--seed must be a finite number"),
        ("--weight_decay=0.1", "--weight_decay needs --optimizer=adamw"),
        ("--device=tpu", "--device must be auto"),
        ("--ray_address=local", "start the cluster yourself"),
        (
            "--agent=sac",
            "sac cannot act in Discrete(2): use --agent=vtrace, ppo, a2c, vpg, trpo, r2d2, dqn, c51",
        ),
        ("--agent=dqn --env_name=Pendulum-v1", "use --agent=vtrace, ppo, a2c, vpg, trpo, sac, ddpg"),
        ("--agent=dqn --core=lstm", "cannot use --core"),
        ("--agent=trpo --towers=shared", "past its KL bound"),
        ("--agent=ppo --core=gru --minibatch_size=8", "trains on whole unrolls"),
        ("--agent=ppo --max_policy_lag=1 --advantage_estimator=gae", "does not correct for stale data"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit) as ended:
        main(["train", "--env_name=CartPole-v1", f"--logdir={tmp_path / 'run'}", *flags.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert (ended.value.code, (tmp_path / "run").exists()) == (2, False)
    assert message in line


@pytest.mark.parametrize("arguments", [[], ["evaluate"], ["export", "--export_dir=x"], ["plot", "--output=x.png"]])
def test_other_commands_say_when_there_is_no_run(tmp_path, capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, f"--logdir={tmp_path}"])
    assert ("there is no run in" if arguments else "begin with a command") in capsys.readouterr().err


@pytest.mark.parametrize("count", ["1000000", "1e6", "1_000_000", "1.0E6"])
def test_counts_as_people_type_them(parsed, count):
    assert parsed("--total_environment_frames", count).total_environment_frames == 1_000_000


def test_names_in_any_case_and_a_dict_from_python(parsed):
    config = parsed("--agent=PPO", "--preset=MuJoCo", "--device=AUTO", "--env_kwargs={'g': 9.8, 'on': True}")
    assert config == agents.preset("mujoco", agents.PPOConfig, device="AUTO", env_kwargs={"g": 9.8, "on": True})
    assert devices_of(config) == []


def test_flags_override_a_flag_file_which_overrides_a_preset(parsed, tmp_path):
    lines = [
        "# Mine",
        "--agent=ppo",
        "--preset=atari",
        "",
        "--seed=3",
        "--num_envs=4 ",
        "--env_kwargs='{\"a\": 1}'",
        "--mlp_sizes=[32, 16]",
    ]
    (tmp_path / "flags").write_bytes("\r\n".join(lines).encode())
    expected = agents.preset(
        "atari",
        agents.PPOConfig,
        seed=4,
        num_envs=4,
        env_kwargs={"a": 1},
        mlp_sizes=(32, 16),
        normalize_advantages=False,
    )
    assert parsed(f"--flagfile={tmp_path / 'flags'}", "--seed=4", "--nonormalize_advantages") == expected
    assert expected.max_abs_reward == 1


@pytest.mark.parametrize("agent", AGENTS)
def test_help_shows_the_chosen_agents_flags(capsys, agent):
    with pytest.raises(SystemExit, match="0"):
        main(["train", f"--agent={agent}", "--help"])
    shown = {line.split("=")[0][4:] for line in capsys.readouterr().out.splitlines() if line.startswith("  --")}
    assert shown == {"agent", "preset", "seeds"} | {field.name for field in dataclasses.fields(AGENTS[agent])}


@pytest.mark.parametrize(("name", "agent"), [(name, agent) for name in PRESETS for agent in PRESETS[name]])
def test_every_preset_is_valid(parsed, name, agent):
    assert parsed(f"--agent={agent}", f"--preset={name}") == agents.preset(name, AGENTS[agent])


def test_the_docs_name_every_flag():
    pages = " ".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert [name for config in AGENTS.values() for name in describe(config) if f"`--{name}" not in pages] == []


def test_a_module_in_the_working_directory_reaches_the_actors(tmp_path):
    (tmp_path / "mine.py").write_text((ROOT / "tests/toy_envs.py").read_text())
    flags = tiny_flags("run", env_name="mine:Counter-v0", env_kwargs={"length": 4}, num_actors=1)
    assert command("train", *flags, cwd=tmp_path).returncode == 0
    assert metrics(tmp_path / "run")[-1]["episode_return"] == 4
