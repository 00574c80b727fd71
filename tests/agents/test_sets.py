"""Policies that read sets and graphs, and that pick their items."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from benchmarks.tasks import Dispatch
from seed_rl_lite import agents
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.envs.sets import SetOptions, padded
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import UserError
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.networks.policy import MASKED, Observation
from seed_rl_lite.storage.agent_state import AgentState
from tests.harness import BOX, metrics, resolved, tiny_config, train

JOBS = spaces.Sequence(spaces.Dict(kind=spaces.Discrete(3, start=1), place=BOX))
GRAPH = spaces.Graph(BOX, spaces.Discrete(2))
RNG = np.random.default_rng(0)
FOUR = tuple({"kind": 1 + i % 3, "place": RNG.normal(size=3)} for i in range(4))
PATH = spaces.GraphInstance(RNG.normal(size=(4, 3)), np.array([0, 1, 1]), np.array([[0, 1], [1, 2], [2, 3]]))
ORDER = np.array([2, 0, 3, 1])


def policy_for(space, size, agent="ppo", **settings):
    """Its weights depend on the seed alone, and its normalisers have a mean of 0 and a standard deviation of 1."""
    both = Spaces(spaces.Dict(space), spaces.Discrete(size), None, SetOptions(size, "set"))
    config = resolved(tiny_config(agent, action_set="set", **settings), both)
    policy = AgentState(RunSpec(config, EnvSource("a test", both, 1, None))).agent.policy
    for moments in policy.preprocessor.statistics:
        moments.count.assign(1e-9)
    return policy


def leaves_of(policy, **observation):
    arrays = padded(policy.spaces.unpadded, observation, policy.spaces.set_options.size)
    return [np.asarray(leaf.pick(arrays), leaf.space.dtype)[None] for leaf in policy.spaces.observation_leaves]


def outputs(policy, leaves):
    """The masked score of each action, and the value."""
    observation, state = Observation(list(map(tf.constant, leaves)), None), tf.zeros([1, policy.state_size])
    scores = policy.masked(policy.step(observation, state).parameters, observation.leaves)
    return scores.numpy()[0], policy.inspect(observation, state)["value"].numpy()[0]


@pytest.mark.parametrize(
    ("agent", "space", "value", "reordered"),
    [
        ("ppo", JOBS, FOUR, tuple(FOUR[i] for i in ORDER)),
        ("r2d2", JOBS, FOUR, tuple(FOUR[i] for i in ORDER)),
        ("c51", GRAPH, PATH, spaces.GraphInstance(PATH[0][ORDER], PATH[1][::-1], np.argsort(ORDER)[PATH[2][::-1]])),
    ],
    ids=["ppo", "r2d2", "c51"],
)
def test_neither_the_order_nor_the_padding_of_a_set_matters(agent, space, value, reordered):
    small, large = (policy_for({"me": BOX, "set": space}, size, agent) for size in (4, 7))
    scores, worth = outputs(small, leaves_of(small, me=[1, 2, 3], set=value))
    assert len(set(scores)) == 4
    leaves = leaves_of(large, me=[1, 2, 3], set=reordered)
    for x in (x for x in leaves[1:] if x.dtype == np.float32):
        x[0, 4:] = 1e6
    other, other_worth = outputs(large, leaves)
    np.testing.assert_allclose(other[:4], scores[ORDER], atol=1e-2 * np.ptp(scores))
    assert (other[4:] == MASKED).all() and other_worth == pytest.approx(worth, abs=1e-4)


def test_a_graph_policy_reads_the_edges_and_their_features():
    policy = policy_for({"set": GRAPH}, 4)
    graphs = PATH, PATH._replace(edge_links=PATH.edge_links[:, ::-1]), PATH._replace(edges=1 - PATH.edges)
    assert len({round(float(outputs(policy, leaves_of(policy, set=x))[1]), 4) for x in graphs}) == 3


def test_an_action_needs_an_item_that_is_present_and_that_the_mask_allows():
    plain, masked = policy_for({"set": JOBS}, 4), policy_for({"set": JOBS, "action_mask": spaces.MultiBinary(4)}, 4)

    def allowed(policy, **observation):
        scores, value = outputs(policy, leaves_of(policy, **observation))
        assert np.isfinite(value)
        return (scores > MASKED).tolist()

    assert allowed(masked, set=FOUR[:3], action_mask=[0, 1, 1, 1]) == [False, True, True, False]
    assert allowed(masked, set=(), action_mask=[0, 0, 1, 0]) == [False, False, True, False]
    assert allowed(plain, set=()) == [True, False, False, False]


def test_normalisers_see_only_real_items():
    policy = policy_for({"set": JOBS}, 7)
    policy.observe([tf.constant(x[None]) for x in leaves_of(policy, set=FOUR)], tf.ones([1, 1], tf.bool))
    (moments,) = policy.preprocessor.statistics
    np.testing.assert_allclose(moments.mean.numpy(), np.mean([job["place"] for job in FOUR], 0), atol=1e-5)


def test_a_policy_learns_on_small_sets_and_serves_larger_ones(tmp_path):
    run, settings = tmp_path / "run", {"action_set": "jobs", "env_kwargs": {"max_jobs": 4}, "discounting": 0.5}
    sizes = {"total_environment_frames": 3000, "num_envs": 16, "batch_size": 16, "unroll_length": 16, "num_epochs": 8}
    train(run, "benchmarks.tasks:Dispatch-v0", "ppo", learning_rate=0.01, deterministic=True, **sizes, **settings)
    scores = agents.evaluate(run, env_kwargs={"min_jobs": 12, "max_jobs": 12}, num_episodes=20)
    assert scores["mean_return"] > 3  # Random play earns about 0.
    observation = Dispatch(12, 12).reset(seed=0)[0]
    with pytest.raises(UserError, match=r"12 items in jobs.*--max_set_size=12.*give load_policy the run folder"):
        agents.load_policy(run).act(observation)
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(export(run, tmp_path / "onnx", format="onnx", max_set_size=12))
    inputs = {"courier": observation["courier"], "jobs_items": observation["jobs"], "jobs_present": np.ones(12, "i1")}
    (action,) = session.run(["action"], {f"observation_{name}": x[None] for name, x in inputs.items()})
    assert action[0] == agents.load_policy(run, max_set_size=12).act(observation)


@pytest.mark.no_export
def test_a_replay_run_resumes_with_more_room_and_keeps_its_buffer(tmp_path):
    env, settings = "benchmarks.tasks:Dispatch-v0", {"action_set": "jobs", "replay_buffer_min_size": 150}
    train(tmp_path, env, "dqn", env_kwargs={"max_jobs": 3}, **settings)
    train(tmp_path, env, "dqn", max_set_size=5, total_environment_frames=300, **settings)
    assert "losses/Q" in metrics(tmp_path)[-1]  # A new buffer would not have enough steps to learn from.
