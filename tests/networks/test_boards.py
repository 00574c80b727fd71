"""Boards get the grid encoder without a flag, and nothing else does."""

import functools

import keras
import numpy as np
import pytest
from gymnasium import spaces

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import resolved, tiny_config, train
from tests.toy_envs import AnySpaces

TWO = spaces.Discrete(2)


def box(shape, dtype=np.float32, high=1):
    return spaces.Box(0, high, shape, dtype)


BOARD = box((2, 6, 7), np.int8)
BOARDS = {
    "MinAtar": box((10, 10, 4), bool),
    "Seaquest, a cube": box((10, 10, 10), bool),
    "MiniGrid": box((7, 7, 3), np.uint8, 255),
    "Go": box((19, 19, 17), bool),
    "one integer for each cell": box((20, 20), np.uint8, 3),
    "planes of floats": box((3, 8, 8)),
    "bits": spaces.MultiBinary((9, 9)),
    "a stack of frames": box((4, 10, 10, 4), bool),
    "beside a vector": spaces.Dict(board=BOARD, clock=box((2,))),
}
OTHERS = {
    "tic-tac-toe": box((3, 3, 2), np.int8),
    "a table": box((5, 7)),
    "a table of integers": spaces.Box(0, np.tile([100, 50, 1, 10, 5], (6, 1)), dtype=np.int64),
    "large integers": box((8, 10), np.int32, 10_000),
    "a stack of tables": spaces.Box(-np.inf, np.inf, (4, 5, 5)),
    "beside a table": spaces.Dict(board=BOARD, table=box((6, 5))),
    "a small picture": box((32, 32, 3), np.uint8, 255),
    "a picture of floats": box((24, 24, 1)),
    "a large map": box((40, 40), np.int32, 5),
    "an ambiguous shape": box((6, 7, 17), bool),
    "beside a camera": spaces.Dict(board=BOARD, camera=box((64, 64, 3), np.uint8, 255)),
}


@pytest.mark.parametrize("name", BOARDS | OTHERS)
def test_the_cnn_follows_the_observation(name):
    config = resolved(tiny_config(), Spaces((BOARDS | OTHERS)[name], TWO))
    assert config.cnn == ("grid" if name in BOARDS else "nature")


@pytest.mark.parametrize(("settings", "cnn"), [({"cnn": "small"}, "small"), ({"vae_latent_size": 4}, "nature")])
def test_a_chosen_encoder_stands(settings, cnn):
    assert resolved(tiny_config(**settings), Spaces(BOARDS["Go"], TWO)).cnn == cnn


@pytest.mark.no_export
def test_the_users_encoder_gets_the_board_in_its_own_shape(tmp_path):
    shapes = set()

    class Noting(keras.layers.Flatten):
        def call(self, inputs):
            shapes.add(tuple(inputs.shape[1:]))
            return super().call(inputs)

    train(tmp_path, functools.partial(AnySpaces, BOARD, TWO), encoder=Noting, total_environment_frames=40)
    assert shapes == {BOARD.shape}


@pytest.mark.no_export
def test_a_run_starts_from_a_checkpoint_that_read_the_board_flat(tmp_path):
    env = functools.partial(AnySpaces, BOARD, TWO)
    train(tmp_path / "flat", env, cnn="nature", total_environment_frames=40)
    train(tmp_path / "next", env, init_checkpoint=tmp_path / "flat", total_environment_frames=40)
    assert RunFolder(tmp_path / "next").read_flags()["cnn"] == "nature"
