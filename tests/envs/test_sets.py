"""Padding sets and graphs, and deriving their size."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.set_sizes import resized
from seed_rl_lite.envs.sets import SetOptions, padded
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.spaces import MaskInput, Spaces
from seed_rl_lite.errors import BadData, UserError
from seed_rl_lite.evaluation.playing import evaluation_group

PAIR = spaces.Box(0, 9, (2,))
JOB = spaces.Dict(kind=spaces.Discrete(3, start=1), place=PAIR)
GRAPH = spaces.Graph(PAIR, spaces.Discrete(2))


class Shows(gym.Env):
    """Shows the given observations in turn, and then the last for ever."""

    action_space = spaces.Discrete(3)

    def __init__(self, space, *observations):
        self.observation_space, self.observations = space, observations

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        self.time = min(self.time + 1, len(self.observations) - 1)
        return self.observations[self.time], 0.0, False, False, {}


def source_of(space, *observations, vector=False, **settings):
    def vectorised(num_envs):
        return gym.vector.SyncVectorEnv([lambda: Shows(space, *observations)] * num_envs)

    return make_source(RuntimeConfig(**settings), vectorised if vector else lambda: Shows(space, *observations))


def first_leaves(source):
    group = evaluation_group(source, 2, 0)
    try:
        group.start()
    finally:
        group.close()
    rows = zip(source.spaces.observation_leaves, group.steps.observation, strict=True)
    return {leaf.name("x"): x[1].tolist() for leaf, x in rows}


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("stack", "jobs"),
    [
        (False, ({"kind": 3, "place": [1, 2]}, {"kind": 2, "place": [3, 4]})),
        (True, {"kind": np.array([3, 2]), "place": np.array([[1, 2], [3, 4]])}),
    ],
)
def test_a_set_is_padded_with_valid_items(stack, jobs, vector):
    space = spaces.Dict(jobs=spaces.Sequence(JOB, stack=stack), time=spaces.Discrete(5))
    assert first_leaves(source_of(space, {"jobs": jobs, "time": 4}, vector=vector, max_set_size=3)) == {
        "x_jobs_items_kind": [3, 2, 1],
        "x_jobs_items_place": [[1, 2], [3, 4], [0, 0]],
        "x_jobs_present": [1, 1, 0],
        "x_time": 4,
    }


def test_empty_sets_and_graphs_are_all_padding():
    empty = spaces.GraphInstance(np.zeros((0, 2)), None, None)
    space = spaces.Tuple([spaces.Sequence(JOB), spaces.Sequence(PAIR, stack=True), GRAPH])
    leaves = first_leaves(source_of(space, ((), np.zeros((0, 2)), empty), max_set_size=2))
    assert [any(x) for name, x in leaves.items() if name.endswith("present")] == [False] * 4


def test_a_graph_keeps_its_edges():
    graph = padded(GRAPH, spaces.GraphInstance(np.ones((2, 2)), np.array([1]), np.array([[1, 0]])), 3)
    assert graph["present"].tolist() == [1, 1, 0] and graph["edge_present"].tolist() == [1] + [0] * 23
    assert graph["edge_links"][0].tolist() == [1, 0] and graph["edges"][0] == 1


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Sequence(PAIR), ([1, 2],) * 3, "3 items in observation.*--max_set_size=3"),
        (spaces.Sequence(PAIR), ([1, 2],) * 1025, "cannot exceed 1,024, so wrap"),
        (spaces.Sequence(PAIR), ([1, 2, 3],), "does not fit its Sequence"),
        (spaces.Sequence(PAIR), ([1, np.nan],), "NaN"),
        (spaces.Sequence(JOB), ({"kind": 0, "place": [1, 2]},), "outside its space"),
        (spaces.Sequence(JOB), ({"kind": 1.5, "place": [1, 2]},), "cannot hold"),
        (GRAPH, spaces.GraphInstance(np.ones((1, 2)), np.array([0]), np.array([[0, 1]])), "indices of its 1 nodes"),
        (GRAPH, spaces.GraphInstance(np.ones((1, 2)), np.zeros(17), np.zeros((17, 2), int)), "17 edges.*size=3"),
    ],
)
def test_a_set_that_does_not_fit_is_refused(space, value, message):
    with pytest.raises(BadData, match=message):
        first_leaves(source_of(space, value, max_set_size=2))


def test_the_size_is_the_number_of_actions_or_twice_what_random_play_meets():
    space, growing = spaces.Dict(jobs=spaces.Sequence(PAIR)), [{"jobs": ([1, 2],) * n} for n in (0, 1, 7)]
    assert source_of(space, *growing, action_set="jobs").spaces.set_options == (3, "jobs")
    assert source_of(space, *growing).spaces.set_options.size == 14
    assert source_of(space, *growing, max_set_size=9).spaces.set_options.size == 9
    assert source_of(space, {"jobs": ([1, 2],) * 600}).spaces.set_options.size == 1024


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (spaces.Dict(jobs=spaces.Sequence(PAIR)), {"action_set": "job"}, "its sets are jobs"),
        (PAIR, {"action_set": "jobs"}, "no Sequence or Graph"),
        (PAIR, {"max_set_size": 4}, "needs a Sequence or a Graph"),
        (spaces.Sequence(spaces.Sequence(PAIR)), {"max_set_size": 4}, "no fixed array shape"),
        (spaces.Sequence(spaces.Text(4)), {"max_set_size": 4}, "in each item, .*shape: wrap the environment"),
        (
            spaces.Dict(jobs=spaces.Sequence(spaces.Dict(name=spaces.Text(4)))),
            {"max_set_size": 4},
            "jobs/name is a Text",
        ),
    ],
)
def test_settings_that_do_not_suit_the_space_are_refused(space, settings, message):
    with pytest.raises(UserError, match=message):
        source_of(space, None, **settings)


def test_spaces_are_stored_whole_and_fit_a_checkpoint_at_any_size():
    space = spaces.Dict(jobs=spaces.Sequence(JOB, stack=True), map=GRAPH, bare=spaces.Graph(PAIR, None))
    small = Spaces(space, spaces.Discrete(4), MaskInput(4, "info"), SetOptions(4, "jobs"))
    again, large = space_json.from_json(json.loads(json.dumps(space_json.to_json(small)))), resized(small, 9)
    assert (again.unpadded, again.observation, again.set_options) == (space, small.observation, small.set_options)
    assert large.summary() == small.summary() and (large.action.n, large.mask_input.size) == (9, 9)
