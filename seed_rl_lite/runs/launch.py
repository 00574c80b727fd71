"""The start of a run: everything that can be refused is, and actors start, before TensorFlow is imported."""

import contextlib
import importlib.util
from typing import TYPE_CHECKING, Any

from seed_rl_lite.actors.config import usable_cores
from seed_rl_lite.actors.pool import InlinePool, Pool
from seed_rl_lite.actors.process_pool import ProcessPool
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.errors import missing_extra
from seed_rl_lite.learner.devices import place
from seed_rl_lite.learner.plan import check_memory, plan
from seed_rl_lite.runs.config import RunConfig
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.runs.signals import deferred_signals

if TYPE_CHECKING:
    from seed_rl_lite.networks.encoders import CustomEncoder


def launch(config: RunConfig, source: EnvSource, encoder: "CustomEncoder | None") -> dict[str, Any]:
    """Trains to the end, and returns the last row of the metrics."""
    folder = RunFolder(config.logdir)
    check_memory(config, source.spaces)
    with contextlib.ExitStack() as stack:
        pool_class: type[Pool] = ProcessPool
        cores = usable_cores()
        if config.ray_address:
            if importlib.util.find_spec("ray") is None:
                raise missing_extra("--ray_address", "ray")
            from seed_rl_lite.actors import ray_pool

            pool_class, cores = ray_pool.RayPool, stack.enter_context(ray_pool.connected(config.ray_address))
        config = plan(config, source, cores)
        with deferred_signals() as signals, contextlib.ExitStack() as inner:
            pool = (pool_class if config.num_actors else InlinePool)(source, config, config.seed)
            inner.callback(pool.close)
            inner.enter_context(folder.claimed())
            pool.start(resumed_at=folder.newest_checkpoint_steps())
            placement = place(config, source.spaces)
            from seed_rl_lite.runs.training import Training

            return Training(config, folder, source, encoder, placement).run(pool, signals)
