"""Scoring an exported policy."""

import contextlib
from collections.abc import Callable

import numpy as np

from seed_rl_lite.envs.group import EnvGroup, make_group
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.runs.served import LoadedPolicy

_MAX_ENVS = 20


def evaluation_group(source: EnvSource, size: int, seed: int) -> EnvGroup:
    """Its seeds are of another form than any in training, so its episodes are new to the policy."""
    return make_group(source, Steps.allocate(source.spaces, size), 0, (seed, 0, 0, 0, 1))


def score(
    policy: LoadedPolicy,
    source: EnvSource,
    num_episodes: int,
    seed: int,
    sample: bool = False,
    num_envs: int = _MAX_ENVS,
    on_step: Callable[[EnvGroup], None] | None = None,
) -> dict[str, float]:
    """Each environment plays a number of episodes fixed in advance, so short ones are not favoured."""
    size = min(num_envs, num_episodes)
    remaining = (num_episodes + np.arange(size)) // size
    running, episodes = np.zeros((size, 2)), []  # Return and length.
    state, spaces = policy.initial_state(size), source.spaces
    with contextlib.closing(evaluation_group(source, size, seed)) as group:
        steps = group.steps
        observation = {
            x.name("observation"): rows
            for x, rows in zip(spaces.observation_leaves, steps.observation, strict=True)
        }
        group.start()
        while True:
            if on_step is not None:
                on_step(group)
            if not remaining.any():
                break
            actions, state = policy.act_batch(observation, steps.reward, state, sample)
            for leaf, rows in zip(spaces.action_leaves, steps.action, strict=True):
                rows[:] = actions[leaf.name("action")]
            filler = steps.done.copy()
            group.step()
            running += np.stack([steps.reward, np.ones(size)], -1)
            running[filler], state = 0, np.where(filler[:, None], 0, state)
            counted = steps.done & (remaining > 0)
            episodes += running[counted].tolist()
            remaining -= counted
    returns, lengths = np.transpose(episodes)
    return {
        "episodes": len(episodes),
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "mean_length": float(lengths.mean()),
    }
