"""Scoring an exported policy."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np

from seed_rl_lite.envs.group import EnvGroup, make_group, seed_global_generators
from seed_rl_lite.envs.info import InfoMeans
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.runs.served import LoadedPolicy
from seed_rl_lite.settings import About, Settings, require, settings

_MAX_ENVS = 20


@settings
class EvaluationConfig(Settings):
    title = "Evaluation"

    num_episodes: Annotated[int, About("Episodes to play.", least=1)] = 10
    seed: Annotated[int, About("Seeds the environments and the samples.", least=0)] = 0
    sample: Annotated[bool, About("Draw actions from the policy instead of acting greedily.")] = False
    max_episode_steps: Annotated[int, About("Give up on an episode that is longer.", least=1)] = 108_000
    info_keys: Annotated[tuple[str, ...], About("More keys of the final info to report, beside the run's own.")] = ()


def evaluation_group(source: EnvSource, size: int, seed: int) -> EnvGroup:
    """Its seeds are of another form than any in training, so its episodes are new to the policy."""
    return make_group(source, Steps.allocate(source, size), 0, (seed, 0, 0, 0, 1))


def score(
    policy: LoadedPolicy,
    source: EnvSource,
    config: EvaluationConfig,
    num_envs: int = _MAX_ENVS,
    on_step: Callable[[EnvGroup], None] | None = None,
) -> dict[str, Any]:
    """Each environment plays a number of episodes fixed in advance, so short ones are not favoured."""
    size = min(num_envs, config.num_episodes)
    remaining = (config.num_episodes + np.arange(size)) // size
    running, episodes = np.zeros((size, 2)), []  # Return and length.
    info = InfoMeans(source.columns, None, {})
    state, spaces = policy.initial_state(size), source.spaces
    rng = np.random.default_rng(config.seed)
    with _seeded_globals(config.seed), contextlib.closing(evaluation_group(source, size, config.seed)) as group:
        steps = group.steps
        observation = {
            x.name("observation"): rows for x, rows in zip(spaces.observation_leaves, steps.observation, strict=True)
        }
        group.start()
        while True:
            if on_step is not None:
                on_step(group)
            if not remaining.any():
                break
            seed = rng.integers(2**31, size=2, dtype=np.int32)
            actions, state = policy.act_batch(observation, steps.reward, state, config.sample, seed)
            for leaf, rows in zip(spaces.action_leaves, steps.action, strict=True):
                chosen = actions.get(leaf.name("action"), np.zeros(0))
                if "spaces" not in policy.manifest:  # All that an export of the first release can be held to.
                    fits = chosen.shape == rows.shape and leaf.space.contains(np.asarray(chosen[0], rows.dtype))
                    require(fits, f"the policy's actions, such as {chosen[:1].tolist()}, are outside {spaces.action}")
                rows[:] = chosen
            filler = steps.done.copy()
            group.step()
            running += np.stack([steps.reward, np.ones(size)], -1)
            running[filler], state = 0, np.where(filler[:, None], 0, state)
            require(
                running[:, 1].max() <= config.max_episode_steps,
                f"an episode outlasted --max_episode_steps={config.max_episode_steps}: raise it, give the environment "
                "a time limit (max_episode_steps in --env_kwargs), or use --sample if the greedy policy is stuck",
            )
            counted = steps.done & (remaining > 0)
            episodes += running[counted].tolist()
            remaining -= counted
            for name, values in steps.info.items() if counted.any() else ():
                info.add(name, values[counted].tolist())
    info.name_absent_keys()
    returns, lengths = np.transpose(episodes)
    return {
        "episodes": len(episodes),
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "mean_length": float(lengths.mean()),
        **info.means(),
    }


@contextlib.contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """For environments that draw from them. The caller's own sequences are left as they were."""
    states = random.getstate(), np.random.get_state()
    seed_global_generators((seed, 0, 0, 0, 1), 0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
