"""Configures ale-py to report the unclipped scores of whole games, with a known number of frames in each step."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from seed_rl_lite.errors import require

# With these arguments, an observation is the plain colour screen.
SCREEN_ARGUMENTS = {"grayscale": False, "stack_num": 1, "img_height": 210, "img_width": 160}
_VECTOR_ENTRY_POINT = "ale_py.vector_env:AtariVectorEnv"
_USUAL_SKIP = 4


def is_atari(spec: EnvSpec) -> bool:
    """Returns whether `spec` is an ale-py game with no additional wrappers."""
    return str(spec.entry_point).startswith("ale_py.") and not spec.additional_wrappers


def with_vector_version(spec: EnvSpec, kwargs: Mapping[str, Any]) -> EnvSpec:
    """Returns `spec` with ale-py's vector entry point, which the older ids do not register.

    The spec is left unchanged if the vector version lacks one of its arguments, such as `obs_type`.
    """
    taken = inspect.signature(load_env_creator(_VECTOR_ENTRY_POINT)).parameters
    if spec.vector_entry_point or spec.max_episode_steps or not {*spec.kwargs, *kwargs} <= taken.keys():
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
    if not type(env.unwrapped).__module__.startswith("ale_py."):
        return 1
    env.reset(seed=0)
    clock = env.unwrapped.ale.getEpisodeFrameNumber  # type: ignore[attr-defined]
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
    return {"num_threads": 1, **kwargs, "reward_clipping": False}  # Parallelism comes from the actors.
