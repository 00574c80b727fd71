from typing import Annotated, Any, Literal

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.envs.datasets import open_datasets
from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require

from ..config import RunConfig

_EPOCHS = 100  # The default budget is this many epochs, clipped to the bounds below.
_BUDGETS, _BUDGETS_WITH_IMAGES = (1_000_000, 10_000_000), (200_000, 2_000_000)


@settings
class BCConfig(RunConfig):
    """The settings of behaviour cloning, and of few-shot imitation."""

    agent = "bc"
    entry_point = ".agent:BC"
    title = "Behaviour cloning"
    needs_actors, from_datasets, validation_loss = False, True, "losses/held_out"

    total_environment_frames: int = AUTO
    batch_size: int = AUTO
    unroll_length: int = AUTO
    learning_rate: float = AUTO
    optimizer: Literal["adam", "adamw", "rmsprop"] = AUTO
    weight_decay: float | None = AUTO

    dataset: Annotated[tuple[str, ...], About("The ids of the local Minari datasets to learn from.")] = ()
    held_out_fraction: Annotated[float, About("Validate on this fraction of the episodes.", least=0, most=0.5)] = 0.1
    context_episodes: Annotated[
        int, About("Learn to imitate a task from up to this many episodes. Each dataset is then a task.", least=0)
    ] = 0
    context_steps: Annotated[int, About("An update samples this many steps of each such episode.", least=1)] = 32
    embedding_size: Annotated[int, About("The size of the task's embedding.", least=1, fixed=True)] = 16

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        least, most = _BUDGETS_WITH_IMAGES if has_images(spaces) else _BUDGETS
        steps = _EPOCHS * sum(dataset.steps for dataset in open_datasets(self.dataset, self))
        few_shot = self.context_episodes > 0  # Without weight decay, it memorises its training tasks.
        batch_size, unroll_length = (16, 32) if self.core != "none" else (32, 8) if few_shot else (64, 4)
        return {
            "total_environment_frames": min(max(steps, least), most) * self.num_action_repeats,
            "batch_size": batch_size,
            "unroll_length": unroll_length,
            "learning_rate": 5e-4 if has_images(spaces) else 3e-3,
            "optimizer": "adamw" if few_shot else "adam",
            "weight_decay": 0.3 if few_shot and self.optimizer in (AUTO, "adamw") else None,
        }

    def check(self) -> None:
        super().check()
        require(self.curiosity == "none", "bc learns from no reward, so it cannot use --curiosity")
        require(self.target_return is None, "bc plays no episodes to meet --target_return: use --patience")
        require(
            not self.context_episodes or len(self.dataset) > 1,
            "--context_episodes learns across tasks: list a dataset for each, as in --dataset=a-v0,b-v0",
        )
