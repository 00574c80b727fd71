from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.config.runtime import devices_of
from seed_rl_lite.errors import require

from ..parts.policy_gradient.config import Epochs, MinibatchSize, OnPolicyConfig, check_minibatches


@settings
class TRPOConfig(OnPolicyConfig):
    """The settings of TRPO. The optimizer, its learning rate and the epochs fit the value function alone."""

    agent = "trpo"
    entry_point = ".agent:TRPO"
    title = "TRPO"

    # The KL bound protects only the states in a batch, so unrolls should span whole episodes.
    num_envs: int = 16
    batch_size: int = 16
    unroll_length: int = 256
    learning_rate: float = 1e-3
    num_epochs: Epochs = 10
    minibatch_size: MinibatchSize = 256
    max_kl: Annotated[float, About("The bound on a step's mean KL. It decays with the learning rate.", above=0)] = 0.01
    cg_iterations: Annotated[int, About("The number of conjugate-gradient iterations.", least=1, most=10_000)] = 10
    cg_damping: Annotated[float, About("This is added to the diagonal of the Fisher matrix.", least=0)] = 0.1
    line_search_steps: Annotated[int, About("How many step sizes the line search tries.", least=1, most=10_000)] = 10
    line_search_shrink: Annotated[float, About("The factor from one step size to the next.", above=0, most=1)] = 0.8

    def check(self) -> None:
        super().check()
        check_minibatches(self, self.minibatch_size)
        require(
            self.towers != "shared",
            "with --towers=shared, fitting values would move trpo's policy past its KL bound: use separate",
        )
        require(len(devices_of(self)) < 2, "trpo cannot split its natural-gradient step: give one --device")
