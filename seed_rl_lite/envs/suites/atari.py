"""Configures ale-py to report the unclipped scores of whole games, with a known number of frames in each step."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from seed_rl_lite.envs.layers import layers
from seed_rl_lite.envs.vector_info import member_info
from seed_rl_lite.errors import require

# With these arguments, an observation is the plain colour screen.
_SCREEN_ARGUMENTS = {"grayscale": False, "stack_num": 1, "img_height": 210, "img_width": 160}
_VECTOR_ENTRY_POINT = "ale_py.vector_env:AtariVectorEnv"
_SHAPING = (*_SCREEN_ARGUMENTS, "frameskip", "maxpool", "full_action_space", "continuous", "use_fire_reset")
_USUAL_SKIP = 4
_FRAME_LIMIT, _USUAL_FRAME_LIMIT = "max_num_frames_per_episode", 108_000


class Preprocessed(gym.Env):
    """A single game with the preprocessing of ale-py's vector environment, of which it steps one of size 1.

    That environment cannot render, so a second one with the same seed and actions observes the full screen.
    """

    def __init__(self, make_vector: Callable[..., Any], skip: int, render_mode: str | None = None) -> None:
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"], "render_fps": 60 / skip}, render_mode
        make = functools.partial(make_vector, num_envs=1, autoreset_mode=gym.vector.AutoresetMode.NEXT_STEP)
        self._games = [make(), *([make(**_SCREEN_ARGUMENTS)] if render_mode else [])]
        self.observation_space = self._games[0].single_observation_space
        self.action_space = self._games[0].single_action_space
        self.frame_number, self._has_ended = 0, False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._has_ended and seed is None:
            return self.step(np.zeros(self.action_space.shape or ()))[::4]
        self._has_ended = False
        return self._first_row([game.reset(seed=seed) for game in self._games])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self._first_row([game.step(np.array([action], self.action_space.dtype)) for game in self._games])
        self._has_ended = result[2] or result[3]
        return result

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _first_row(self, results: list[Any]) -> Any:
        observation, *numbers, info = results[0]
        self._screen, info = results[-1][0][0, 0], member_info(info, 0, info)
        self.frame_number = info["episode_frame_number"]
        return observation[0], *(x[0].item() for x in numbers), info


def is_atari(spec: EnvSpec) -> bool:
    """Returns whether `spec` is an ale-py game with no additional wrappers."""
    return str(spec.entry_point).startswith("ale_py.") and not spec.additional_wrappers


def with_vector_version(spec: EnvSpec, arguments: Iterable[str]) -> EnvSpec:
    """Returns `spec` with ale-py's vector entry point, which the older ids do not register.

    The spec is left unchanged if the vector version lacks one of its arguments, such as `obs_type`.
    """
    taken = inspect.signature(load_env_creator(_VECTOR_ENTRY_POINT)).parameters
    if spec.vector_entry_point or spec.max_episode_steps or not {*spec.kwargs, *arguments} <= taken.keys():
        return spec
    return dataclasses.replace(
        spec, vector_entry_point=_VECTOR_ENTRY_POINT, kwargs=spec.kwargs | {"frameskip": _USUAL_SKIP}
    )


def frame_skip(spec: EnvSpec, kwargs: Mapping[str, Any], repeats: int) -> int:
    """Returns the number of frames for which the emulator repeats each action. Nothing else repeats it.

    The number must be fixed, because the frames of a random skip could not be counted.
    """
    own = spec.kwargs.get("frameskip")
    skip = kwargs.get("frameskip", repeats if repeats > 1 else own if isinstance(own, int) else _USUAL_SKIP)
    require(type(skip) is int and skip > 0, f"frameskip in --env_kwargs must be a positive whole number, not {skip!r}")
    return skip


def frames_in_a_step(env: gym.Env) -> int:
    """Measures the emulator's frames per step of `env`, including its wrappers. Returns 1 if it is not Atari."""
    game: Any = env.unwrapped
    if not isinstance(game, Preprocessed) and not type(game).__module__.startswith("ale_py."):
        return 1
    env.reset(seed=0)
    clock = (lambda: game.frame_number) if isinstance(game, Preprocessed) else game.ale.getEpisodeFrameNumber
    counts = [clock()]
    while len(counts) <= 16 and not any(env.step(env.action_space.sample())[2:4]):
        counts.append(clock())
    return max(1, round((counts[-1] - counts[0]) / max(1, len(counts) - 1)))


def vector_arguments(kwargs: Mapping[str, Any], standard: bool) -> dict[str, Any]:
    """Returns the arguments for ale-py's vector environment, and rejects those that would distort the scores."""
    for name in ("reward_clipping", "episodic_life", *["life_loss_info"] * standard):
        require(
            not kwargs.get(name),
            f"{name} in --env_kwargs would falsify the logged scores: leave it out; --max_abs_reward=1 clips "
            "rewards for learning only",
        )
    arguments = {"num_threads": 1, **kwargs, "reward_clipping": False}  # Parallelism comes from the actors.
    if "max_episode_steps" in arguments:
        frames = arguments.pop("max_episode_steps") * arguments["frameskip"]
        arguments[_FRAME_LIMIT] = min(frames, arguments.get(_FRAME_LIMIT, _USUAL_FRAME_LIMIT))
    return arguments


def preprocessing(name: str, kwargs: Mapping[str, Any], skip: int) -> dict[str, Any] | None:
    """Returns the arguments that shape the vector environment's observations and actions, if `name` is an Atari id."""
    if name not in gym.registry or not is_atari(spec := gym.spec(name)):
        return None
    usual = {key: x.default for key, x in inspect.signature(load_env_creator(_VECTOR_ENTRY_POINT)).parameters.items()}
    return {key: x for key, x in (usual | spec.kwargs | dict(kwargs) | {"frameskip": skip}).items() if key in _SHAPING}


def changes_observations(env: gym.Env) -> bool:
    """Returns whether the wrappers of `env` do their own preprocessing of the screen."""
    has_wrapper = any(isinstance(layer, gym.ObservationWrapper) for layer in layers(env))
    return has_wrapper or env.observation_space != env.unwrapped.observation_space
