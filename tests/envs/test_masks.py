"""An action mask is used wherever the environment keeps it."""

import functools
import json

import gymnasium as gym
import gymnasium.envs.toy_text
import keras
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from pettingzoo.utils import conversions
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from seed_rl_lite.agents import TrainingError, UserError, evaluate, load_policy
from seed_rl_lite.agents.commands.evaluate import record
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.masks import flat_mask
from seed_rl_lite.envs.spaces import read_alike
from seed_rl_lite.storage.folder import RunFolder
from tests.envs.stepping import source_of, stepped
from tests.harness import ROOT, train, write_dataset
from tests.toy_envs import Counter, Masked
from tests.toy_games import Relay, RelayWithInfo

MASKED = "tests.toy_envs:Masked"
SAME_STEP = gym.vector.AutoresetMode.SAME_STEP
observed = functools.partial(Masked, "observation")


class Masker(gym.Wrapper):
    """It has the interface of sb3-contrib's `ActionMasker`."""

    def action_masks(self):
        return self.unwrapped.mask()


class OnlyTime(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = env.observation_space["time"]

    def observation(self, observation):
        del observation["action_mask"]
        return observation["time"]


class WrongInfo(gym.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"action_mask": [1, 1, 1]}


class VectorMasker(gym.vector.VectorWrapper):
    def action_masks(self):
        return np.stack(self.env.call("mask"))


def stacked(env):
    return wrappers.FrameStackObservation(env, 3)


def sync(make, wrap=lambda env: env, **options):
    return lambda num_envs: wrap(gym.vector.SyncVectorEnv([make] * num_envs, **options))


def masks_of(source, steps):
    both = source.spaces
    shape = steps.done.shape
    masks = np.concatenate([steps.observation[i].reshape(*shape, -1) for i in both.mask_leaves], -1)
    return masks if both.mask_entries is None else masks[..., both.mask_entries]


def played(source, count, size=None):
    def act(steps):
        steps.action[0][:] = masks_of(source, steps).argmax(-1)

    return stepped(source, count, size, act=act)


# Each has a factory, and whether its mask is an input of its own.
PLACES = {
    "info": (Masked, True),
    "method": (lambda: wrappers.TimeLimit(Masked("method"), 9), True),
    "masker": (lambda: stacked(Masker(Masked("nowhere"))), True),
    "method over info": (lambda: Masker(WrongInfo(Masked("nowhere"))), True),
    "flattened": (lambda: wrappers.TimeLimit(wrappers.FlattenObservation(observed()), 9), False),
    "stacked": (lambda: stacked(observed()), False),
    "stacked and flattened": (lambda: wrappers.FlattenObservation(stacked(observed())), False),
    "flattened and stacked": (lambda: stacked(wrappers.FlattenObservation(observed())), False),
    "delayed": (lambda: wrappers.DelayObservation(observed(), 1), True),
    "rescaled": (lambda: wrappers.RescaleObservation(wrappers.FlattenObservation(observed()), -1, 1), True),
    "dropped": (lambda: OnlyTime(observed()), True),
    "vector info": (sync(Masked), True),
    "vector info as a list": (sync(Masked, wrappers.vector.DictInfoToList), True),
    "vector method": (sync(lambda: Masked("nowhere"), VectorMasker), True),
    "members' method": (sync(lambda: Masked("method")), True),
    "members dropped": (sync(lambda: OnlyTime(observed())), True),
    "members stacked": (sync(lambda: stacked(observed())), False),
    "vector flattened": (sync(observed, wrappers.vector.FlattenObservation), False),
    "processes": (lambda num_envs: gym.vector.AsyncVectorEnv([lambda: Masked("method")] * num_envs), True),
    "processes stacked": (lambda num_envs: gym.vector.AsyncVectorEnv([lambda: stacked(observed())] * num_envs), False),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_the_current_mask_is_found(place):
    make, is_input = PLACES[place]
    source = source_of(make)
    masks = masks_of(source, played(source, 6, 2))
    assert (masks == np.eye(3)[[0, 1, 2, 0, 1, 0, 1], None]).all()
    assert (source.spaces.mask_input is not None) == is_input
    stored = space_json.from_json(json.loads(json.dumps(space_json.to_json(source.spaces))))
    assert (stored.mask_input, stored.mask_leaves) == (source.spaces.mask_input, source.spaces.mask_leaves)
    assert np.array_equal(stored.mask_entries, source.spaces.mask_entries)


@pytest.mark.parametrize("where", ["info", "method"])
def test_same_step_autoreset_gives_the_final_and_the_first_mask(where):
    source = source_of(sync(lambda: Masked(where), autoreset_mode=SAME_STEP))
    assert masks_of(source, played(source, 4))[-1].tolist() == [[0, 1, 0], [1, 0, 0]]


class Timed:
    def observation_space(self, agent):
        return self.env.observation_space(agent)["time"]


class TimedParallel(Timed, BaseParallelWrapper):
    def reset(self, seed=None, options=None):
        return self._timed(*super().reset())

    def step(self, actions):
        return self._timed(*super().step(actions))

    def _timed(self, observations, *rest):
        return {player: x["time"] for player, x in observations.items()}, *rest


class TimedTurns(Timed, BaseWrapper):
    def observe(self, agent):
        return super().observe(agent)["time"]


class Steady(Relay):
    """No player joins, as PettingZoo's conversions need."""

    possible_agents = ("early", "stayer")


class PerPlayer(TimedParallel):
    def action_masks(self, player):
        return [player == other for other in self.possible_agents]


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (RelayWithInfo, 7),
        (lambda: TimedParallel(Relay()), 7),
        (lambda: PerPlayer(Relay()), 7),
        (lambda: conversions.aec_to_parallel(TimedTurns(conversions.parallel_to_aec(Steady()))), 2),
    ],
)
def test_each_player_has_its_own_mask(make, count):
    source = source_of(make)
    steps = played(source, count)
    chosen = masks_of(source, steps).argmax(-1)
    assert (chosen == np.arange(source.seats))[~steps.done].all()


def test_the_parts_of_a_mask_follow_the_action_space():
    action = spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiDiscrete([1, 2]), c=spaces.Box(0, 1))
    mask = {"c": None, "b": (np.int8([1]), [False, True]), "a": [1, 0]}
    assert flat_mask(mask, action).tolist() == [1, 0, 1, 0, 1]


def giving(first, later, action=None):
    def make():
        env = Counter()
        env.action_space = action or env.action_space
        env.reset = lambda seed=None: (np.float32([0]), first)
        env.step = lambda _: (np.float32([0]), 0.0, False, False, later)
        return env

    return make


@pytest.mark.parametrize(
    ("first", "later", "error", "message"),
    [
        ({"action_mask": [1, 1, 1]}, {}, UserError, r"has 3 entries, but .* 2 discrete choices.*action_masks\(\)"),
        ({"action_mask": [1, 1]}, {}, TrainingError, "is missing: with every observation"),
        ({"action_mask": [1, 1]}, {"action_mask": [0, -np.inf]}, TrainingError, "each 1 for an allowed choice"),
        ({"action_mask": [1, 1]}, {"action_mask": np.int8([0, 2])}, TrainingError, "each 1 for an allowed choice"),
        ({"action_mask": [1, 1]}, {"action_mask": [0, 0]}, TrainingError, "allows no action"),
        ({}, {"action_mask": [0, 1]}, TrainingError, r"return it from reset\(\) too"),
    ],
)
def test_a_mask_that_cannot_be_used_is_refused(first, later, error, message):
    with pytest.raises(error, match=message):
        stepped(source_of(giving(first, later)), 1)


def test_a_mask_that_is_hidden_in_another_process_is_refused():
    with pytest.raises(UserError, match="hide its action_mask: use a SyncVectorEnv"):
        source_of(lambda num_envs: gym.vector.AsyncVectorEnv([lambda: OnlyTime(observed())] * num_envs))


def test_a_mask_inside_a_wrapper_that_renames_the_actions_is_refused_until_the_wrapper_has_its_own():
    class Reversed(gym.ActionWrapper):
        def action(self, action):
            return 5 - action

    class Remedied(Reversed):
        def action_masks(self):
            return self.unwrapped.action_mask(self.unwrapped.s)[::-1]

    with pytest.raises(UserError, match=r"Reversed changes the actions.*define action_masks\(\) on that wrapper"):
        source_of(lambda: Reversed(gym.envs.toy_text.TaxiEnv()))
    assert source_of(lambda: Remedied(gym.envs.toy_text.TaxiEnv())).spaces.mask_input.origin == "action_masks()"


@pytest.mark.parametrize("filled", [None, [True, False]])
def test_an_attribute_that_starts_as_none_is_a_mask_if_reset_fills_it(filled):
    class Late(Counter):
        action_masks = None

        def reset(self, **arguments):
            self.action_masks = filled
            return super().reset(**arguments)

    assert bool(source_of(Late).spaces.mask_input) == bool(filled)


def test_a_demonstration_may_ignore_a_mask_from_info(monkeypatch):
    write_dataset("taxi-v0", gym.wrappers.TimeLimit(gym.envs.toy_text.TaxiEnv(), 9), episodes=1, act=lambda _: 5)
    dataset, both = Dataset("taxi-v0"), source_of(gym.envs.toy_text.TaxiEnv).spaces
    data = dataset.examples(1)[0] | {"infos": {"action_mask": np.tile(np.int8([1, 1, 1, 1, 0, 0]), (10, 1))}}
    monkeypatch.setattr(dataset._storage, "get_episodes", lambda _: [data])
    assert dataset.episode(0, both).observation[-1].sum(1).tolist() == [6] * 9 + [4]


def test_continuous_actions_have_no_mask():
    source = source_of(giving({"action_mask": [1]}, {"action_mask": [1]}, spaces.Box(0, 1)))
    assert len(stepped(source, 1).observation) == 1


def test_a_final_observation_needs_no_mask():
    class Ending(Masked):
        def action_masks(self):
            return np.eye(3)[[0, 1, 2, 0][self.time]]

    source = source_of(lambda: Ending("nowhere"))
    assert masks_of(source, played(source, 4))[-1].tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("where", ["info", "observation"])
def test_an_action_is_not_repeated_once_it_is_masked(where):
    source = source_of(MASKED, env_kwargs={"where": where}, num_action_repeats=3)
    assert played(source, 4).reward[:, 0].tolist() == [0, 1, 1, 1, 1]


def test_a_vector_version_without_the_mask_is_not_used():
    gym.register("HalfMasked-v0", Masked, vector_entry_point=sync(lambda: Masked("nowhere")))
    assert source_of("HalfMasked-v0").spaces.mask_input.size == 3


def test_an_older_run_reads_no_mask_and_its_weights_fit_a_new_one():
    taxi = next(name for name in gym.registry if name.startswith("Taxi-"))
    runs = ROOT.glob("tests/storage/migrations/released/format-[12]/a2c")
    (mode,) = {RunFolder(run).read_flags()["env_mode"] for run in runs}
    old, new = source_of(taxi, env_mode=mode), source_of(taxi)
    assert len(stepped(old, 2).observation) == 1 and new.spaces.mask_input.size == 6
    assert read_alike(old.spaces.summary(), new.spaces.summary())


def test_the_mask_is_an_input_of_every_export_and_is_recorded_and_cloned(tmp_path):
    from ai_edge_litert.interpreter import Interpreter
    from onnxruntime import InferenceSession

    run = tmp_path / "run"
    assert train(run, MASKED, "r2d2", core="gru", num_actors=1).episode_return == 4
    assert evaluate(run, sample=True)["mean_return"] == 4
    policy, time = load_policy(run), np.float32([0])
    assert policy.manifest["action_mask"] == {"size": 3, "origin": 'info["action_mask"]'}
    assert [policy.act(time, action_mask=mask) for mask in np.eye(3, dtype=bool).tolist()] == [0, 1, 2]
    assert (policy.inspect(time, action_mask=[0, 1, 0])["q_values"] == -1e9).tolist() == [True, False, True]
    with pytest.raises(UserError, match=r'pass info\["action_mask"\] as action_mask='):
        policy.act(time)
    with pytest.raises(UserError, match="must have 3 entries, each 0 or 1"):
        policy.act(time, action_mask=[0, 1, 2])
    with pytest.raises(UserError, match="allows no action"):
        policy.act(time, action_mask=[0, 0, 0])

    inputs = {"observation": np.zeros((3, 1), "f"), "action_mask": np.eye(3, dtype="b"), "state": np.zeros((3, 8), "f")}
    lite, onnx = (str(export(run, tmp_path / kind, format=kind)) for kind in ("litert", "onnx"))
    assert Interpreter(lite).get_signature_runner()(**inputs)["action"].tolist() == [0, 1, 2]
    assert InferenceSession(onnx).run(["action"], inputs)[0].tolist() == [0, 1, 2]

    record(run, "masked-v0", num_episodes=4)
    train(tmp_path / "clone", None, "bc", dataset="masked-v0", total_environment_frames=32)
    assert evaluate(tmp_path / "clone")["mean_return"] == 4


def test_a_flattened_mask_needs_no_further_input(tmp_path):
    flags = {"env_kwargs": {"where": "observation"}, "env_wrappers": "gymnasium.wrappers:FlattenObservation"}
    assert train(tmp_path, MASKED, "a2c", **flags).episode_return == 4
    policy = load_policy(tmp_path)
    assert [policy.act(np.float32([1, 0, *mask, 0]), sample=True) for mask in np.eye(3)] == [0, 1, 2]
    with pytest.raises(UserError, match="has no input action_mask"):
        policy.act(np.ones(6), action_mask=[1, 0, 0])


@pytest.mark.no_export
def test_an_encoder_sees_the_observation_without_the_mask(tmp_path):
    encoder = keras.layers.Dense(4)
    assert train(tmp_path, MASKED, "a2c", encoder, env_kwargs={"where": "method"}).episode_return == 4
    assert encoder.kernel.shape == (1, 4)


@pytest.mark.no_export
def test_a_buffer_takes_no_dataset_that_lacks_the_masks(tmp_path):
    write_dataset("bare-v0", Masked(), act=lambda time: int(time[0]) % 3)
    with pytest.raises(UserError, match="bare-v0 stores none: make it again"):
        train(tmp_path, MASKED, "dqn", dataset="bare-v0")
