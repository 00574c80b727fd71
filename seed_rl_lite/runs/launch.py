"""The start of a run: everything that can be refused is, and actors start, before TensorFlow is imported."""

import contextlib
import dataclasses
import importlib.util
from collections.abc import Mapping
from typing import Any

from seed_rl_lite.actors.config import usable_cores
from seed_rl_lite.actors.pool import InlinePool, NoActors, Pool
from seed_rl_lite.actors.process_pool import ProcessPool
from seed_rl_lite.errors import missing_extra
from seed_rl_lite.learner.devices import place
from seed_rl_lite.learner.memory import check_memory
from seed_rl_lite.learner.plan import plan
from seed_rl_lite.runs import companions
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.runs.recipe import Recipe
from seed_rl_lite.runs.signals import deferred_signals


def launch(recipe: Recipe, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Trains to the end, and returns the last row of the metrics. A new run keeps a record of the `defaults`."""
    config, source = recipe.config, recipe.source.filling(recipe.columns())
    folder = RunFolder(config.logdir)
    check_memory(config, source)
    with contextlib.ExitStack() as stack:
        pool_class: type[Pool] = ProcessPool
        cores = usable_cores()
        if config.ray_address:
            if importlib.util.find_spec("ray") is None:
                raise missing_extra("--ray_address", "ray")
            from seed_rl_lite.actors import ray_pool

            pool_class, cores = ray_pool.RayPool, stack.enter_context(ray_pool.connected(config.ray_address))
        config = plan(config, source, cores)
        if not config.num_actors:
            pool_class = InlinePool if config.needs_actors else NoActors
        pool = pool_class(source, config, config.seed)
        with deferred_signals(pool.unstick) as signals, contextlib.closing(pool), folder.claimed():
            pool.calls += companions.read_calls(folder)
            pool.start(resumed_at=folder.newest_checkpoint_steps())
            placement = place(config, source.spaces)._replace(audit=recipe.has_user_code)
            from seed_rl_lite.runs import training

            with training.out_of_memory_explained():
                run = training.Training(dataclasses.replace(recipe, config=config), folder, placement, defaults, pool)
                return run.run(signals)
