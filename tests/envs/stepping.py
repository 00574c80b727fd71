"""Steps a source's environments without a learner."""

import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.envs.steps import Steps


def source_of(env, **settings):
    if isinstance(env, str):
        return make_source(RuntimeConfig(env_name=env, **settings))
    return make_source(RuntimeConfig(**settings), env)


def stepped(source, count, size=None, seed=0, act=None):
    """Returns `Steps` whose arrays are [count + 1, size, ...]. `act` fills the actions, which are otherwise 0."""
    steps, rows = Steps.allocate(source, size or source.seats), []
    group = make_group(source, steps, 0, (seed,))
    try:
        for move in (group.start, *[group.step] * count):
            move()
            act and act(steps)
            rows.append([x.copy() for x in steps.results()])
    finally:
        group.close()
    arrays, leaves = [np.stack(column) for column in zip(*rows, strict=True)], len(steps.observation)
    return Steps(
        arrays[:leaves], [], *arrays[leaves : leaves + 3], dict(zip(steps.info, arrays[leaves + 3 :], strict=True))
    )
