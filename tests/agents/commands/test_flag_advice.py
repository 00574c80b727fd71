import re

import pytest

from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.commands import sb3_names
from seed_rl_lite.agents.commands.train_flags import TrainFlags
from seed_rl_lite.config.fields import describe
from seed_rl_lite.errors import UserError
from tests.harness import ROOT


def read(flags):
    return TrainFlags(flags.split()).texts(flags.split())


@pytest.mark.parametrize(
    ("flags", "message", "remedy"),
    [
        ("--nonormalize_values=true", "takes no value: write --normalize_values=false", "--normalize_values=false"),
        ("-nodeterministic=", "--nodeterministic takes no value", "--deterministic=true"),
        ("--agent=ppo --clip_range=0.1", "use --clip_epsilon", "--agent=ppo --clip_epsilon=0.1"),
        ("--agent=sac --clip_range=0.1", "sac has no equivalent", "--agent=sac"),
        ("--total-timesteps 1e5", "use --total_environment_frames", "--total_environment_frames 1e5"),
        ("--gamma=0.9", "use --discounting", "--discounting=0.9"),
        ("--agent=sac --tau=0.01", "set --polyak to 1 - tau", "--agent=sac --polyak=0.99"),
        ("--agent=dqn --tau=1", "a full copy", "--agent=dqn --update_target_every_n_step=9"),
        ("--n_steps=128", "use --unroll_length", "--unroll_length=128"),
        ("--agent=ppo --n_steps=128", "use --unroll_length", "--agent=ppo --n_steps=9 --advantage_estimator=n_step"),
        ("--agent=TD3", "--agent=ddpg", "--agent=ddpg --n_steps=1"),
        ("--learning-rate=1", "did you mean --learning_rate?", "--learning_rate=1"),
        ("--nolearning_rate", "did you mean --learning_rate?", "--learning_rate=0"),
    ],
)
def test_a_wrong_flag_gets_a_remedy_that_works(flags, message, remedy):
    with pytest.raises(UserError, match=re.escape(message)):
        read(flags)
    assert read(remedy)


@pytest.mark.parametrize("agent", AGENTS)
def test_advice_names_only_flags_that_the_agent_has(agent):
    known = {"agent", *describe(AGENTS[agent])}
    for hint in sb3_names.hints(agent, known).values():
        assert set(re.findall(r"--(\w+)", hint)[1:]) <= known, hint


def test_every_argument_in_the_tables_has_advice():
    lines = (ROOT / "docs/from-stable-baselines3.md").read_text().partition("## Methods")[0].splitlines()
    names = {x for line in lines if line.startswith("|") for x in re.findall(r"`([a-z_]+)`", line.split("|")[1])}
    ours = {name for config in AGENTS.values() for name in describe(config)}
    assert names - ours - sb3_names.hints("ppo", ()).keys() == {"predict", "save", "load", "env_method"}
