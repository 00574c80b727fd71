"""How environments are spread over actors."""

import os
import sys
from typing import Annotated

from seed_rl_lite.settings import About, Settings, require, settings

# In every actor's environment variables. The GPU is the learner's, even if an environment imports a framework.
NO_CARD = {"CUDA_VISIBLE_DEVICES": ""}


def usable_cores() -> int:
    """Within the process's affinity, and its container's CPU quota."""
    import loky  # Actors have no need of it.

    return int(loky.cpu_count())


def allowed_cores() -> set[int]:
    """The numbers of those that this thread may run on; none where that cannot be known."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()


@settings
class ActorConfig(Settings):
    title = "Actors"

    num_envs: Annotated[int, About("Environments in all.", least=1, most=2**18)] = 32
    unroll_length: Annotated[int, About("Steps in an unroll.", least=1)] = 32
    num_actors: Annotated[
        int | None,
        About("Processes that step environments; 0 steps them inline. Unset: by the cores.", least=0, most=2**14),
    ] = None
    env_batch_size: Annotated[
        int | None,
        About("Environments that step together as a group. Unset: chosen for the actors.", least=1),
    ] = None
    actor_timeout_secs: Annotated[
        float, About("Replace an actor whose environment takes longer than this over a step.", above=0)
    ] = 300.0
    max_actor_restarts: Annotated[int, About("End the run when an actor fails more often in a row.", least=0)] = 10
    ray_address: Annotated[str, About("Place the actors on this running Ray cluster: host:port, or auto.")] = ""
    deterministic: Annotated[bool, About("Give bit-identical weights for the same flags on one machine.")] = False

    def check(self) -> None:
        super().check()
        size = self.env_batch_size or 1
        require(self.num_envs % size == 0, f"--env_batch_size={size} must divide --num_envs={self.num_envs}")
        require(
            (self.num_actors or 0) <= self.num_envs // size,
            f"--num_actors={self.num_actors} is more than the {self.num_envs // size} groups of environments: "
            "lower it or --env_batch_size, or raise --num_envs",
        )
        require(
            not self.ray_address or self.num_actors != 0,
            "--ray_address needs actors: leave out --num_actors=0",
        )
        require(
            self.ray_address.lower() in ("", "auto") or self.ray_address.rpartition(":")[2].isdigit(),
            f"--ray_address must be host:port or auto, not {self.ray_address!r}; start the cluster yourself",
        )
