import io
import types

import numpy as np
import pytest

from seed_rl_lite.errors import UserError
from seed_rl_lite.feeds.replay import buffer as buffer_module
from seed_rl_lite.feeds.replay import frames as frames_module
from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.feeds.replay.config import ReplaySizes
from seed_rl_lite.feeds.stacks import likely_bytes, stacking_of
from seed_rl_lite.feeds.unroll import Rollout
from tests.harness import resolved, tiny_config, train

ENVS, LENGTH = 3, 4
# Each makes an observation from four frames [40, 40, 3], oldest first, and comes with the frames that it should find.
LAYOUTS = {
    "first": (lambda x: x[..., 0], 4),
    "first, in colour": (lambda x: x, 4),
    "last": (lambda x: np.moveaxis(x[..., 0], 0, -1), 4),
    "last, in colour": (lambda x: np.concatenate(x, -1), 4),
    "channels first, in colour": (lambda x: np.concatenate(np.moveaxis(x, -1, 1)), 4),
    "newest first": (lambda x: x[::-1, ..., 0], 4),
    "flat floats": (lambda x: (x[..., 0].ravel() - 9.0).astype(np.float32) * -0.5, 4),
    "no stack": (lambda x: x[-1], 1),
}


def rounds(layout, seed, count, end_chance=0.1):
    """Yields the unrolls of random episodes. Each begins with zeros, with its first frame repeated, or with others."""
    rng = np.random.default_rng(seed)

    def stream():
        while True:
            stack = rng.integers(0, 256, (4, 40, 40, 3), np.uint8)
            stack[:3] = (0, stack[3], stack[:3])[rng.integers(3)]
            while not (done := rng.random() < end_chance):
                yield LAYOUTS[layout][0](stack), done
                stack = np.concatenate([stack[1:], rng.integers(0, 256, (1, 40, 40, 3), np.uint8)])
            yield LAYOUTS[layout][0](stack), done

    streams = [stream() for _ in range(ENVS)]
    rows = [[next(x) for x in streams]]
    for _ in range(count):
        rows = rows[-1:] + [[next(x) for x in streams] for _ in range(LENGTH)]
        observation, done = (np.array([[cell[part] for cell in row] for row in rows]) for part in (0, 1))
        zeros = np.zeros((LENGTH + 1, ENVS, 1), np.float32)
        version, env = np.zeros((LENGTH, ENVS), np.int64), np.arange(ENVS)[None]
        yield Rollout([observation], zeros[..., 0], done.copy(), done, zeros, {}, version, zeros[:1, :, :0], env)


def make_buffer(layout, whole=False, has_memory=False, size=120):
    settings = {"num_envs": ENVS, "unroll_length": LENGTH, "replay_buffer_size": size, "batch_size": 32}
    sizes = ReplaySizes(resolved(tiny_config("dqn", **settings)), has_memory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buffer_module, "LEAST_BYTES", np.inf if whole else buffer_module.LEAST_BYTES)
        return Buffer(sizes, next(rounds(layout, 0, 1)), np.random.default_rng(0))


def through_a_file(buffer):
    np.savez(file := io.BytesIO(), allow_pickle=False, **buffer.contents())
    return np.load(io.BytesIO(file.getvalue()))


def add_and_compare(buffers, batches):
    for batch in batches:
        for buffer in buffers:
            buffer.add(batch)
        expected, *others = (buffer.sample(2)[1].unroll.history.observation[0] for buffer in buffers)
        assert all((x.shape, x.tobytes()) == (expected.shape, expected.tobytes()) for x in others)


@pytest.mark.parametrize("has_memory", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rebuilt_stack_equals_the_stored_one_across_episodes_restarts_and_saves(layout, has_memory):
    whole, split = (make_buffer(layout, x, has_memory) for x in (True, False))
    add_and_compare([whole, split], rounds(layout, 1, 25))
    assert not whole._frames and split._frames[0].stacking.depth == LAYOUTS[layout][1]
    whole.break_off(), split.break_off()
    add_and_compare([whole, split], rounds(layout, 2, 6))
    for size in (120, 84):  # The second has another layout. A buffer that was saved whole loads too.
        sources = [(True, whole), (False, split), (False, whole)]
        resumed = [make_buffer(layout, x, has_memory, size) for x, _ in sources]
        for buffer, (_, source) in zip(resumed, sources, strict=True):
            buffer.refill(through_a_file(source))
        add_and_compare(resumed, rounds(layout, 3, 12))
        assert [x._frames[0].stacking.depth for x in resumed[1:]] == [LAYOUTS[layout][1]] * 2


def test_frames_are_stored_once_and_their_room_is_used_again():
    buffer = make_buffer("first", size=600)
    for batch in rounds("first", 0, 200, end_chance=0.005):
        buffer.add(batch)
    assert 600 * 1600 < sum(x.nbytes for x in buffer.contents().values()) < 1.12 * 600 * 1600


def test_episodes_of_one_step_and_equal_checksums_lose_nothing(monkeypatch):
    monkeypatch.setattr(frames_module, "zlib", types.SimpleNamespace(crc32=lambda data: bytes(data)[0] % 3))
    add_and_compare([make_buffer("first", x) for x in (True, False)], rounds("first", 0, 30, end_chance=0.6))


def test_an_empty_buffer_is_saved_and_loaded():
    buffers = [make_buffer("last", x) for x in (True, False)]
    buffers[1].refill(through_a_file(make_buffer("last")))
    add_and_compare(buffers, rounds("last", 0, 3))


@pytest.mark.parametrize(
    ("shape", "depth"), [((4, 84, 84), 4), ((4, 84, 84, 3), 4), ((3, 84, 84), 1), ((84, 84, 4), 1), ((8, 8, 111), 1)]
)
def test_until_something_moves_only_the_usual_layout_is_taken_for_a_stack(shape, depth):
    assert stacking_of(np.zeros((3, 2, *shape), np.uint8), np.zeros((3, 2), bool)).depth == depth
    assert likely_bytes(shape, np.dtype(np.uint8)) == np.prod(shape) / depth


def test_what_only_looked_like_a_stack_is_refused_if_it_does_not_fit(monkeypatch):
    monkeypatch.setattr(frames_module, "available_bytes", lambda: 120 * 1600 * 2)
    stacked, unrelated = next(rounds("first", 0, 1)), next(rounds("first", 0, 1))
    unrelated.observation[0][:] = np.random.default_rng(0).integers(0, 256, unrelated.observation[0].shape)
    make_buffer("first").add(stacked)
    with pytest.raises(UserError, match="lower --replay_buffer_size"):
        make_buffer("first").add(unrelated)


@pytest.mark.no_export
def test_a_run_on_atari_saves_about_one_frame_for_each_step_and_resumes(tmp_path, caplog):
    settings = {"agent": "dqn", "num_envs": 2, "replay_buffer_size": 2000, "updates_per_step": 0.01}
    steps = train(tmp_path, "ALE/Pong-v5", total_environment_frames=1600, **settings).steps
    (file,) = tmp_path.glob("checkpoints/*.replay.npz")
    assert 3000 < file.stat().st_size / steps < 8000
    more = train(tmp_path, "ALE/Pong-v5", total_environment_frames=1700, **settings).steps
    assert np.load(*tmp_path.glob("checkpoints/*.replay.npz"))["steps"] == more and "damaged" not in caplog.text
