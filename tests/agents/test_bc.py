import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special, stats

from seed_rl_lite.agents import UserError, evaluate, load_policy
from seed_rl_lite.agents.bc.feed import Demonstrations
from seed_rl_lite.agents.bc.loss import mean_of_present
from seed_rl_lite.agents.commands import playing_env
from seed_rl_lite.agents.commands.saved_run import SavedRun
from seed_rl_lite.agents.parts.policy_gradient import warm_start
from seed_rl_lite.named_state import named
from tests.envs.test_datasets import recorded
from tests.harness import BOX, checkpoint, flat, make_agent, metrics, random_unroll, saved, train, update, write_dataset
from tests.toy_envs import AnySpaces, Counter

QUICK = {"learning_rate": 0.02, "xla": "auto"}


def balance(observation):
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def test_the_loss_is_minus_the_log_likelihood_and_a_bound_has_its_tails_mass():
    agent = make_agent(BOX, spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 4, ())]), "bc")
    unroll, levers = random_unroll(agent, 3, 1, done=False), np.float32([[1.0], [4.0], [-1e-7]])
    choices = np.array([[1], [3], [2]])
    draws = agent.policy.distribution.from_action((choices, levers))
    unroll = unroll._replace(history=unroll.history._replace(action=tf.pad(draws, [[0, 1], [0, 0], [0, 0]])))
    *logits, mean, scale = agent.policy.parameters(unroll.now)[0].numpy()[:, 0].T.astype(float)
    normal, edge = stats.norm(mean, np.log1p(np.exp(scale)) + 1e-3), np.arctanh(0.999)
    densities = [normal.pdf(np.arctanh(-0.5))[0] / 0.75, normal.sf(edge)[1] / 0.001, normal.cdf(-edge)[2] / 0.001]
    expected = special.log_softmax(logits, 0)[[0, 2, 1], [0, 1, 2]] + np.log(densities) - np.log(2)
    with tf.GradientTape() as tape:
        loss = agent.loss(unroll, ()).value
    assert float(loss) == pytest.approx(-expected.mean(), rel=1e-4)
    assert np.isfinite(flat(tape.gradient(loss, [weight.value for weight in agent.policy.head.weights]))).all()


def test_a_dataset_by_minaris_own_api_is_cloned_and_ppo_goes_on_from_the_clone(tmp_path, monkeypatch):
    write_dataset("toy-v0", gym.make("CartPole-v1", max_episode_steps=100), 10, balance, named=True)
    train(tmp_path / "bc", None, "bc", batch_size=32, total_environment_frames=40_000, **QUICK)
    last, evaluations = metrics(tmp_path / "bc")[-1], checkpoint(tmp_path / "bc").record["standing"]
    assert last["eval/return"] >= 95 and evaluate(tmp_path / "bc", best=True)["mean_return"] >= 95
    assert -evaluations["best"] == min(row.get("losses/held_out", 9) for row in metrics(tmp_path / "bc")) < 0.3

    monkeypatch.setattr(warm_start, "_SHARE", 0.4)
    train(tmp_path / "ppo", "CartPole-v1", "ppo", init_checkpoint=tmp_path / "bc", num_epochs=1)
    assert (flat(saved(tmp_path / "ppo", "policy/encoders/0")) != flat(saved(tmp_path / "bc", "policy/encoders"))).any()
    assert saved(tmp_path / "ppo")["warm_start/left"] == 0


@pytest.mark.parametrize("name", ["ppo", "vtrace"])
def test_a_warm_start_holds_the_policy_still_and_makes_it_explore_without_changing_its_greedy_actions(name):
    action = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (1,))])
    agent = make_agent(BOX, action, name, towers="shared", normalize_observations=False, total_environment_frames=1e6)
    policy, head = agent.policy, agent.policy.head
    head.projection.kernel.assign(head.projection.kernel * [5e3, 5e3, 5e3, 1, 1])
    head.bias.assign([0, 0, 0, 0, -9])
    assert not agent.start_without({"policy/head/bias"})
    assert agent.start_without({f"policy/value_head/{name}" for name in named(policy.value_head)})
    unroll, values = random_unroll(agent, 8, 8), flat(policy.value_head.projection.weights)
    before = policy.parameters(unroll.now)[0]
    update(agent, unroll)
    after = policy.parameters(unroll.now)[0]
    np.testing.assert_allclose(policy.distribution.greedy(after), policy.distribution.greedy(before), atol=1e-6)
    entropies = [stats.entropy(special.softmax(x[..., :3], -1), axis=-1).mean() / np.log(3) for x in (before, after)]
    assert entropies[0] < 0.1 and entropies[1] == pytest.approx(warm_start._LEAST_ENTROPY, abs=0.07)
    assert float(tf.nn.softplus(head.bias[-1])) == pytest.approx(0.4 * 0.6, abs=0.002)
    assert (flat(policy.value_head.projection.weights) != values).any()


def test_a_recurrent_clone_carries_its_state_through_episodes_and_holds_whole_ones_out(tmp_path):
    write_dataset("toy-v0", Counter(7), 10)
    settings = {"core": "gru", "use_time_step": True, "unroll_length": 3, "learning_rate": 0, "logdir": tmp_path}
    agent = make_agent(Counter.observation_space, Counter.action_space, "bc", held_out_fraction=0.2, **settings)
    feed = Demonstrations(agent.config, agent.layout, np.random.default_rng(0))
    feed.open(None)
    for first in (0, 3, 6, 0):
        (lesson,) = feed.batches(None, None)
        assert (lesson.unroll.history.observation[0][0] == first).all()
        assert (lesson.unroll.history.state[..., -1] == first).all() and lesson.unroll.history.state.any() == (
            first > 0
        )
        assert lesson.unroll.real.sum() == 4 * min(3, 7 - first)
        feed.learned(agent.validate(tf.nest.map_structure(tf.constant, lesson)).feedback.numpy())
    assert sum(steps for _, steps in feed.held_out()) == 2 * 7
    assert sorted([*feed._held_out, *feed._pools[0]]) == list(range(10))
    feed.close()


def test_a_clone_needs_no_environment_and_has_every_network(tmp_path):
    observation = spaces.Dict(action_mask=spaces.MultiBinary(3), eye=spaces.Box(0, 255, (32, 32, 3), np.uint8))
    env = functools.partial(AnySpaces, observation, spaces.Discrete(3, start=-1))
    write_dataset("toy-v0", env(), act=lambda x: x["action_mask"].argmax() - 1, data_format="arrow")
    settings = {"cnn": "small", "core": "lstm", "use_last_action": True, "use_last_reward": True}
    assert train(tmp_path, None, "bc", **settings).episode_return is None
    assert evaluate(tmp_path, env)["episodes"] == 10
    with pytest.raises(UserError, match="names no environment: pass --env_name"):
        evaluate(tmp_path)


def test_the_mean_of_what_is_present():
    values = tf.constant([[[1.0], [np.nan], [5.0]], [[np.nan], [np.nan], [np.nan]]])
    assert mean_of_present(values, tf.constant([[True, False, True], [False] * 3])).numpy().tolist() == [[3], [0]]


def test_a_few_shot_clone_does_what_it_is_shown_whatever_the_order_and_the_padding(tmp_path):
    """Each task is to hold a lever somewhere, and nothing but the demonstrations tells where."""

    def demonstrations(name, lever):
        env = AnySpaces(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))
        return write_dataset(name, env, 5, lambda _: np.float32([lever]))

    names = [demonstrations(f"task-v{i}", lever).id for i, lever in enumerate(np.linspace(-0.8, 0.8, 5))]
    sizes = {"batch_size": 16, "unroll_length": 2, "context_steps": 4, "total_environment_frames": 12_000}
    train(tmp_path, None, "bc", dataset=names, context_episodes=3, learning_rate=0.003, xla="auto", **sizes)
    policy, unseen = load_policy(tmp_path), list(demonstrations("new-v0", 0.6))[:3]
    with pytest.raises(UserError, match=r"policy\.imitate"):
        policy.act([0])
    embedding = policy.imitate(unseen)
    assert policy.act([0.3]) == pytest.approx(0.6, abs=0.15)
    np.testing.assert_allclose(
        policy.imitate([(x.observations, x.actions) for x in unseen[::-1]]), embedding, atol=1e-5
    )
    policy.imitate(demonstrations("other-v0", -0.6))
    policy.reset()
    assert policy.act([0.3]) == pytest.approx(-0.6, abs=0.15)

    observations, actions = np.full((2, 5, 40, 1), np.nan, np.float32)
    mask = np.zeros((5, 40), bool)
    for row, episode in zip((4, 0, 2), unseen, strict=True):
        own = (row, slice(3, 3 + len(episode)))
        observations[own], actions[own], mask[own] = episode.observations[:-1], episode.actions, True
    model = tf.saved_model.load(str(tmp_path / "saved_model"))
    padded = model.signatures["embed"](observation=observations, action=actions, mask=mask)
    np.testing.assert_allclose(padded["embedding"], embedding, atol=1e-5)


def test_an_episode_is_never_its_own_context(tmp_path):
    for task in range(2):  # An episode's actions tell its task and its number.
        numbers = iter(np.repeat(10.0 * task + np.arange(4), 3))
        env = Counter()
        env.action_space = spaces.Box(-np.inf, np.inf, ())
        write_dataset(f"task-v{task}", env, act=lambda _, numbers=numbers: next(numbers))
    settings = {"dataset": "task-v0,task-v1", "context_episodes": 2, "batch_size": 64, "logdir": tmp_path}
    agent = make_agent(env.observation_space, env.action_space, "bc", **settings)
    feed = Demonstrations(agent.config, agent.layout, np.random.default_rng(0))
    feed.open(None)
    ((unroll, context),) = feed.batches(None, None)
    feed.close()
    own, shown, present = unroll.actions[0], context.draws[0, :, :, 0, 0], context.present[0, :, :, 0]
    assert ((shown != own) & (shown // 10 == own // 10))[present].all() and set(present.sum(1)) == {1, 2}


@pytest.mark.no_export
def test_a_frame_skip_takes_none_of_the_budget_and_each_task_needs_its_own_arguments(tmp_path):
    for name in ("toy-v0", "other-v0"):
        recorded(name, env_name="tests.toy_envs:Counter-v0", env_kwargs={"length": 16}, num_action_repeats=4)
    assert train(tmp_path, None, "bc", env_kwargs={"length": 16}).steps >= 200
    assert metrics(tmp_path)[-1]["eval/length"] == 4
    other = functools.partial(playing_env.environment, SavedRun(tmp_path), None, dataset="other-v0")
    with pytest.raises(UserError, match=r"""pass them as --env_kwargs='\{"length": """):
        other(playing_env.Playing())
    assert other(playing_env.Playing(env_kwargs={"length": 8})).make().unwrapped.length == 8


def test_a_dataset_whose_wrapper_cannot_be_made_trains_and_the_remedy_evaluates(tmp_path, caplog):
    write_dataset("toy-v0", gym.Wrapper(gym.make("CartPole-v1")), named=True)
    assert train(tmp_path, None, "bc").steps >= 200 and "plays no episodes" in caplog.text
    with pytest.raises(UserError, match=r"cannot be recreated.*: name an environment .* with --env_name$"):
        evaluate(tmp_path)
    assert evaluate(tmp_path, env_name="CartPole-v1", num_episodes=1)["episodes"] == 1
