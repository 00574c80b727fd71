from typing import Annotated

from seed_rl_lite.settings import About, require, settings

from ..parts.policy_gradient.config import EpochsConfig


@settings
class TRPOConfig(EpochsConfig):
    """The optimizer, its learning rate and the epochs fit the value function alone."""

    agent = "trpo"
    entry_point = ".agent:TRPO"
    title = "TRPO"

    # The KL bound protects only the states in a batch, so unrolls should span whole episodes.
    num_envs: int = 16
    batch_size: int = 16
    unroll_length: int = 256
    learning_rate: float = 1e-3
    max_kl: Annotated[
        float, About("The bound on a step's mean KL. It falls with the learning rate's schedule.", above=0)
    ] = 0.01
    cg_iterations: Annotated[int, About("Steps of conjugate gradient.", least=1, most=10_000)] = 10
    cg_damping: Annotated[float, About("Added to the Fisher matrix's diagonal.", least=0)] = 0.1
    line_search_steps: Annotated[int, About("Step sizes to try before giving up.", least=1, most=10_000)] = 10
    line_search_shrink: Annotated[float, About("The factor from one step size to the next.", above=0, most=1)] = 0.8

    def check(self) -> None:
        super().check()
        require(
            self.towers != "shared",
            "with --towers=shared, fitting values would move trpo's policy past its KL bound: use separate",
        )
        require(len(self.devices) < 2, "trpo's step is no gradient descent and is not split: give one --device")
