import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import PPOConfig, evaluate
from seed_rl_lite.agents import train as train_in_full
from seed_rl_lite.agents.add_ons.rnd.add_on import RND
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.parts.policy_gradient.network import Outputs
from seed_rl_lite.storage.state import RunState
from tests.harness import BOX, flat, make_agent, metrics, random_unroll, saved, task_for, train
from tests.toy_envs import AnySpaces, Counter


def embedded(embedding, x):
    for layer in embedding.encoder.mlp:
        x = np.maximum(x @ layer.kernel.numpy() + layer.bias.numpy(), 0)
    return x @ embedding.projection.kernel.numpy() + embedding.projection.bias.numpy()


def test_the_bonus_is_the_error_on_the_next_observation_over_the_deviation_of_its_return():
    agent = make_agent(BOX, BOX, add_ons=[rnd := RND()], curiosity_discounting=0.9, total_environment_frames=400)
    unroll = random_unroll(agent, length=40)
    unroll.history.observation[0] = tf.tensor_scatter_nd_add(unroll.history.observation[0] * 7, [[1, 0, 0]], [1e4])
    rnd.observe(unroll)
    following, real = unroll.history.observation[0].numpy()[1:], unroll.real.numpy()
    standardised = (following - following[real].mean(0)) / following[real].std(0)
    assert standardised.max() > 5
    inputs = standardised.clip(-5, 5)
    errors = np.square(embedded(rnd.predictor, inputs) - embedded(rnd.target, inputs)).mean(-1)
    returns = [np.zeros(4)]
    for error, counts in zip(errors, real, strict=True):
        returns.append(np.where(counts, 0.9 * returns[-1] + error, returns[-1]))
    np.testing.assert_allclose(rnd.reward(unroll), errors / np.array(returns[1:])[real].std(), rtol=1e-3)
    np.testing.assert_allclose(rnd.latest_returns.numpy()[:4], returns[-1], rtol=1e-3)
    size = np.abs(unroll.rewards.numpy()[real]).mean()
    assert float(rnd.weight()) == pytest.approx(15 * size * (1 - real.sum() / 320) ** 3)
    assert float(rnd.loss(unroll, None, None)[0]) == pytest.approx(errors[real].mean(), rel=1e-3)


@pytest.mark.parametrize(("terminated", "next_value"), [(True, 100), (False, 5)])
def test_dying_does_not_end_the_return_of_the_bonus(monkeypatch, terminated, next_value):
    """The rows are an episode's last but one, its last, and the next one's first. The bonus has its own discount."""
    settings = {
        "discounting": 0.5,
        "curiosity_discounting": 0.9,
        "normalize_advantages": False,
        "curiosity_weight": 0.25,
    }
    agent = make_agent(BOX, BOX, "ppo", add_ons=[rnd := RND()], normalize_values=False, **settings)
    unroll = random_unroll(agent, length=2, width=1, done=[[False], [True], [False]])
    unroll = unroll._replace(rewards=tf.ones([2, 1]), terminated=tf.constant([[terminated], [False]]))
    monkeypatch.setattr(rnd, "reward", lambda unroll: tf.fill([2, 1], 2.0))
    values, head = tf.constant([[0.0], [5.0], [100.0]]), agent.baseline.bonuses["rnd"].head.projection
    head.kernel.assign(np.eye(8, 1))
    outputs = Outputs(unroll.history.columns["behaviour"], values, None, values[..., None] * np.eye(1, 8, dtype="f"))
    targets = agent.baseline.targets(agent.add_ons.rewarded(unroll, {}), outputs)
    task, bonus = 1 if terminated else 3.5, 2 + 0.9 * next_value
    assert float(targets.task.values[0, 0]) == pytest.approx(task)
    assert float(targets.bonuses["rnd"].values[0, 0]) == pytest.approx(bonus)
    assert float(targets.advantages[0, 0]) == pytest.approx(task + bonus / 4)


@pytest.mark.no_export
@pytest.mark.parametrize(
    "agent", ["tdm", "r2d2", *(name for name in AGENTS if name not in ("tdm", "r2d2", "bc", "iql"))]
)
def test_every_agent_trains_the_predictor_and_its_bonus_value_and_never_the_target(tmp_path, monkeypatch, agent):
    def parts(variables):
        heads = {name: x for name, x in variables.items() if re.fullmatch("baseline/bonuses.*/kernel", name)}
        own = (
            [x for name, x in sorted(variables.items()) if name.startswith(f"add_ons/rnd/{part}")]
            for part in ("target", "predictor")
        )
        return list(map(flat, own)), heads

    first, opening = [], RunState.open
    monkeypatch.setattr(RunState, "open", lambda self, x: first.append(self.checkpoint().variables) or opening(self, x))
    train(tmp_path, task_for(agent), agent, curiosity="rnd", curiosity_fraction=None, total_environment_frames=300)
    ((target, predictor), heads), ((later_target, later_predictor), later_heads) = (
        parts(first[0]),
        parts(saved(tmp_path)),
    )
    assert (target == later_target).all() and (predictor != later_predictor).any()
    assert len(heads) == ("baseline_cost" in vars(AGENTS[agent]()))
    assert all(np.ptp(later_heads[name] / x) > 1e-3 for name, x in heads.items())  # PopArt alone would only scale it.
    assert metrics(tmp_path)[-1]["rewards/rnd"] > 0


def test_it_joins_a_run_and_stays_out_of_its_returns_and_its_export(tmp_path):
    train(tmp_path, Counter, "ppo")
    train(tmp_path, Counter, "ppo", curiosity="rnd", curiosity_weight=100, total_environment_frames=400)
    last = metrics(tmp_path)[-1]
    assert last["episode_return"] == 3 and last["losses/V/rnd"] > 0
    exported = tf.saved_model.load(str(tmp_path / "saved_model")).weights
    assert len(exported) == len(saved(tmp_path, "policy/")) and not [
        x for x in saved(tmp_path, "policy/") if "rnd" in x
    ]


@pytest.mark.no_export
def test_it_works_on_any_observation(tmp_path):
    image, place = spaces.Box(0, 255, (16, 16, 1), np.uint8), spaces.Discrete(19, start=2)
    observation = spaces.Dict(
        image=image, more=spaces.Tuple([place, spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])
    )
    train(
        tmp_path,
        functools.partial(AnySpaces, observation, BOX),
        "vtrace",
        curiosity="rnd",
        curiosity_fraction=None,
        cnn="small",
    )
    assert metrics(tmp_path)[-1]["rewards/rnd"] > 0 == metrics(tmp_path)[-1]["skipped_updates"]


def test_it_leads_ppo_past_a_lure(tmp_path):
    short = {"total_environment_frames": 150_000, "deterministic": True, "num_actors": 0, "env_kwargs": {"side": 10}}
    train_in_full(PPOConfig(logdir=tmp_path, curiosity="rnd", **short), "benchmarks.tasks:Lure-v0")
    assert evaluate(tmp_path, num_episodes=1)["mean_return"] == 1
