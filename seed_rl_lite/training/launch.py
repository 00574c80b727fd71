"""Launches a run. It makes every check that it can, and starts the actors, before TensorFlow is imported."""

import contextlib
import dataclasses
from typing import TYPE_CHECKING, Any

from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.actors.pool import InlinePool, NoActors, Pool
from seed_rl_lite.actors.process_pool import ProcessPool
from seed_rl_lite.errors import import_extra
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.hardware.devices import deterministic_kernels, place
from seed_rl_lite.hardware.memory import check_memory
from seed_rl_lite.hardware.plan import plan
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.training.signals import deferred_signals

if TYPE_CHECKING:
    from seed_rl_lite.actors.simulator_pool import Simulators


def launch(
    run_spec: RunSpec, policy_class: type[LoadedPolicy], simulators: "Simulators | None" = None
) -> dict[str, Any]:
    """Trains to the end, and returns the last row of the metrics. Callbacks get a policy of `policy_class`.

    With `--serve`, it is called within `serving`, which has claimed the run folder and gives the `simulators`.
    """
    config, source = run_spec.config, run_spec.source.filling(run_spec.columns())
    folder = RunFolder(config.logdir)
    with contextlib.ExitStack() as stack:
        pool_class: type[Pool] = ProcessPool
        cores = usable_cores()
        if config.ray_address:
            import_extra("ray", "--ray_address", "ray")
            import_extra("grpc", "--ray_address", "ray")
            from seed_rl_lite.actors import ray_pool

            pool_class, cores = ray_pool.RayPool, stack.enter_context(ray_pool.connected(config.ray_address))
        config = plan(config, source, cores)
        check_memory(config, source)
        if not config.num_actors:
            pool_class = InlinePool if config.needs_actors else NoActors
        pool = simulators.pool(source, config) if simulators else pool_class(source, config, config.seed)
        claimed = contextlib.nullcontext() if simulators else folder.claimed()
        with deferred_signals(pool.unstick) as signals, contextlib.closing(pool), claimed:
            pool.calls += sidecar_files.read_calls(folder)
            pool.start(resumed_at=folder.newest_checkpoint_steps())
            placement = place(config, source.spaces)._replace(audit=run_spec.has_user_code)
            from seed_rl_lite.training.run import Training, out_of_memory_explained

            with out_of_memory_explained(), deterministic_kernels(config, placement):
                planned = dataclasses.replace(run_spec, config=config, unplanned=run_spec.config)
                return Training(planned, folder, placement, pool, policy_class).run(signals)
