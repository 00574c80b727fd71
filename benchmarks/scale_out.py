"""Local and Ray actors on an environment that sleeps 5 ms a step, and what a round trip costs the learner."""

import sys
import time

from benchmarks import cluster
from benchmarks.harness import ENDLESS, TRAIN, measure, note, print_table
from seed_rl_lite.agents import VTraceConfig
from seed_rl_lite.envs.source import make_source

STEP_SECONDS = 0.005
ENVS_PER_ACTOR = 32


def rate(actors: int, *flags: str) -> float:
    sizes = [f"--num_actors={actors}", f"--num_envs={actors * ENVS_PER_ACTOR}", "--unroll_length=4", "--batch_size=16"]
    command = [*TRAIN, ENDLESS, "--env_name=benchmarks.tasks:SlowCartPole-v0", *sizes, *flags]
    return measure(command, seconds=6, warm_up=2 + actors * 1.75).rate  # Until the last actor has started.


def round_trip_microseconds(pool_class: type, env_name: str) -> tuple[float, int]:
    """The learner's own processor time for one step of a group of 8, without inference, and the bytes moved."""
    config = VTraceConfig(env_name=env_name, num_envs=16, env_batch_size=8, num_actors=1)
    pool = pool_class(make_source(config), config, 0)
    pool.start(0)
    began, trips = 0.0, 0
    while trips < 520:
        for group in pool.receive(1.0)[0]:
            trips += 1
            began = time.process_time() if trips == 20 else began
            pool.send(group)
    spent = time.process_time() - began
    pool.close()
    return spent / (trips - 20) * 1e6, sum(array.nbytes for array in pool.groups[0].results()) // 8


def main() -> None:
    from seed_rl_lite.actors.process_pool import ProcessPool
    from seed_rl_lite.actors.ray_pool import RayPool, connected

    counts = (1, 4, 16)
    local = [rate(actors) for actors in counts]
    note(f"local: {local}")
    with cluster.local_cluster() as ray_cluster:
        for _ in range(2):
            ray_cluster.add_node(num_cpus=max(counts) // 2)
        with connected(ray_cluster.address):
            trips = [
                [env_name, pool.__name__, *(f"{x:,.0f}" for x in round_trip_microseconds(pool, env_name))]
                for env_name in ("CartPole-v1", "ALE/Pong-v5")
                for pool in (ProcessPool, RayPool)
            ]
        remote = [rate(actors, f"--ray_address={ray_cluster.address}") for actors in counts]
    ideal = [actors / STEP_SECONDS for actors in counts]
    rows = [
        [actors, f"{best:,.0f}", *(f"{got:,.0f} ({got / best:.0%})" for got in rates)]
        for actors, best, *rates in zip(counts, ideal, local, remote, strict=True)
    ]
    print_table(["Actors", "Ideal steps per second", "Local", "Ray"], rows)
    print_table(["Environment", "Pool", "Learner's µs for a round trip of 8", "Bytes per step"], trips)


if __name__ == "__main__":
    if cluster.is_isolated():
        main()
    else:
        sys.exit(cluster.run_isolated([sys.executable, "-m", "benchmarks.scale_out"]).returncode)
