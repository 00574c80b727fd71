"""What can be shown of a GPU without one."""

import collections
import functools
import os
import threading

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels  # TensorFlow's registry has no public view in Python.

from seed_rl_lite.agents import UserError
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.hardware import devices, gpu_diagnostics
from seed_rl_lite.hardware.zero_copy_call import ZeroCopyCall
from seed_rl_lite.networks.encoders import pooled_by_slices
from seed_rl_lite.networks.gathering import gather
from tests.harness import BOX, metrics, resolved, tiny_config, train, write_dataset
from tests.toy_envs import Reach

pytestmark = pytest.mark.no_export

CONTINUOUS = ("ppo", "vpg", "sac", "ddpg", "naf")
CASES = {
    "vtrace": {"cnn": "impala", "core": "lstm", "normalize_images": True, "deterministic": True},
    "ddpg": {"n_steps": 2},
    "ppo": {"minibatch_size": 8, "policy_loss": "vmpo", "early_stop_kl": 0.1},
    "a2c": {"cnn": "nature", "core": "gru", "use_last_action": True, "use_last_reward": True, "use_time_step": True},
    "vpg": {},
    "trpo": {"cnn": "impala", "mixed_precision": True, "cg_iterations": 1, "line_search_steps": 1},
    "dqn": {"priority_exponent": 0.5},
    "c51": {"mixed_precision": True},
    "r2d2": {"burn_in": 2, "n_steps": 2},
    "sac": {},
    "naf": {"curiosity": "rnd"},
    "tdm": {"horizon_encoding": "binary"},
    "feudal": {"curiosity": "rnd"},
    "ppo with a VAE": {"vae_latent_size": 2},
    "dqn on a grid": {"cnn": "grid"},
    "bc": {"dataset": "a-v0", "core": "gru"},
    "iql": {"dataset": "a-v0"},
    "bc from few shots": {"dataset": "a-v0,b-v0", "context_episodes": 2},
}


class Camera(gym.Env):
    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (2, 16, 16), np.uint8),
        place=gym.spaces.Discrete(3),
        flags=gym.spaces.MultiBinary(2),
        speed=gym.spaces.Box(-1, 1, (2,), np.float64),
    )

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        info = {"card": float(os.environ.get("CUDA_VISIBLE_DEVICES") != "")}
        return self.observation_space.sample(), self.np_random.random(), self.np_random.random() < 0.1, False, info


@pytest.fixture
def calls(monkeypatch):
    """How often each compiled call has run."""
    counts, run = collections.Counter(), ZeroCopyCall.run
    monkeypatch.setattr(ZeroCopyCall, "run", lambda self: counts.update([self]) or run(self))
    return counts


def without_kernel(graph, device):
    """The operations that `device` cannot run, with their dtypes."""
    definition = graph.as_graph_def()
    functions = definition.library.function
    nodes = [*definition.node, *(node for function in functions for node in function.node_def)]

    def fits(kernel, node):
        def allowed(constraint):
            given = node.attr[constraint.name]
            return {given.type, *given.list.type} - {0} <= set(constraint.allowed_values.list.type)

        return kernel.device_type in device and all(map(allowed, kernel.constraint))

    return {
        (node.op, *sorted({tf.as_dtype(x.type).name for x in node.attr.values() if x.type}))
        for node in nodes
        if node.op != "Placeholder" and not any(fits(kernel, node) for kernel in registered(node.op))
    }


@functools.cache
def registered(op):
    return kernels.get_registered_kernels_for_op(op).kernel


def test_a_missing_kernel_would_be_found():
    tf.function(lambda x: x + 1, jit_compile=True)(1)  # Registers XLA's.
    gather = tf.function(lambda x: tf.gather(x, [0])).get_concrete_function(tf.TensorSpec([2], tf.uint8))
    assert without_kernel(gather.graph, ("GPU", "DEFAULT")) == {("GatherV2", "int32", "uint8")}


@pytest.mark.parametrize("name", CASES)
def test_xla_compiles_every_agent_whole_and_a_gpu_has_each_kernel(tmp_path, calls, name):
    settings = {
        "cnn": "small",
        "xla": "on",
        "device": "cpu:1",
        "total_environment_frames": 1 if name in ("vtrace", "trpo") else 80,
    } | CASES[name]
    agent = name.split()[0]
    for dataset in settings["dataset"].split(",") if "dataset" in settings else ():
        write_dataset(dataset, Camera())
    train(tmp_path, Reach if agent == "tdm" else functools.partial(Camera, agent in CONTINUOUS), agent, **settings)
    assert metrics(tmp_path)[-1]["skipped_updates"] == 0
    assert len(calls) >= 2
    for device in (("XLA_GPU_JIT",), ("GPU", "DEFAULT")):
        assert {op for call in calls for op in without_kernel(call.graph, device)} == set()


@pytest.mark.parametrize("name", ["vtrace", "dqn"])
def test_a_step_crosses_once_each_way_and_an_update_waits_for_nothing(tmp_path, monkeypatch, calls, name):
    tensor, reads = type(tf.constant(0)), collections.Counter()

    def counted(self, read, *arguments, **options):
        if self.device.endswith("CPU:1") and len(calls) > 1 and min(calls.values()) > 2:
            reads[threading.current_thread().name.partition("_")[0], self.dtype.name] += 1
        return read(self, *arguments, **options)

    for method in ("numpy", "__array__", "__bool__", "__float__", "__int__"):
        monkeypatch.setattr(tensor, method, functools.partialmethod(counted, getattr(tensor, method)))
    train(tmp_path, Camera, name, cnn="small", device="cpu:1", total_environment_frames=400)
    acting = max(calls, key=calls.get)
    for call in calls:
        arguments = [x for x in call.graph.inputs if x.dtype != tf.resource]
        assert [x.dtype for x in arguments] == [tf.uint8]
        assert arguments[0].shape[0] < sum(x.nbytes + 64 for x in call.inputs)
        assert any(x.dtype == np.uint8 and x.shape[-3:] == (2, 16, 16) for x in call.inputs)
    assert [x.dtype for x in acting.graph.outputs] == [tf.uint8]
    assert 0 < reads["MainThread", "uint8"] <= calls[acting]
    assert not [thread for thread, _ in reads if thread == "trainer"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint64, bool])
@pytest.mark.parametrize(("shape", "axis"), [((5,), 0), ((5, 3, 3), 0), ((2, 5, 16), 1)])
def test_gathering_by_words_picks_the_same_rows(dtype, shape, axis):
    x, indices = np.random.default_rng(0).integers(-999, 999, shape).astype(dtype), np.array([[4, 0], [1, 4]])
    np.testing.assert_array_equal(
        gather(tf.constant(x), tf.constant(indices), axis), x.take(indices, axis), strict=True
    )


@pytest.mark.parametrize("shape", [(2, 8, 7, 3), (1, 1, 2, 1)])
def test_pooling_by_slices_has_the_values_and_gradients_of_max_pool(shape):
    x = tf.constant(np.random.default_rng(0).integers(-3, 1, shape), tf.float32)  # With many ties.
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = pooled_by_slices(x), tf.nn.max_pool2d(x, 3, 2, "SAME")
    np.testing.assert_array_equal(ours, theirs, strict=True)
    np.testing.assert_array_equal(tape.gradient(ours, x), tape.gradient(theirs, x))


def test_a_card_that_cannot_be_used_is_named_with_tensorflows_reason(tmp_path, monkeypatch, caplog):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine's card works")
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpu_diagnostics, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(gpu_diagnostics, "why_unusable", functools.cache(gpu_diagnostics.why_unusable))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    train(tmp_path / "asked_for_cpu", device="cpu")
    assert "GPU" not in caplog.text
    train(tmp_path / "auto")
    assert "GPU cannot be used" in caplog.text and "cuda" in caplog.text.partition("TensorFlow says:")[2][:300].lower()
    with pytest.raises(UserError, match=r"asks for a GPU.*TensorFlow says"):
        train(tmp_path / "gpu", device="gpu")


def test_actors_see_no_card_and_the_learner_takes_its_memory_on_demand(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    train(tmp_path, Camera, cnn="small", num_actors=1, info_keys=("card",))
    assert metrics(tmp_path)[-1]["info/card"] == 0
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_a_run_on_the_cpu_hides_the_gpus_and_deterministic_kernels_end_with_the_run(monkeypatch):
    hidden, config = [], resolved(tiny_config(device="cpu", num_threads=1, deterministic=True))
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *arguments: hidden.append(arguments))
    placement = devices.place(config, Spaces(BOX, BOX))
    assert hidden == [([], "GPU")]
    with devices.deterministic_kernels(config, placement._replace(devices=["GPU:0"])):  # noqa: SIM117
        with pytest.raises(RuntimeError, match="determinism is enabled"):
            tf.random.uniform([])
    assert 0 <= tf.random.uniform([]) < 1
