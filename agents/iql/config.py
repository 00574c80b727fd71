from typing import Annotated, Any

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import Activation, RuntimeConfig, Schedule
from seed_rl_lite.envs.datasets import open_datasets
from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import FeedSizes

from ..config import RunConfig
from ..parts.off_policy.config import check_feed_forward

_EPOCHS = 50  # The default budget is this many epochs, clipped to the numbers of updates below.
_UPDATES, _UPDATES_WITH_IMAGES = (5_000, 200_000), (2_000, 50_000)
_DISCOUNTS = (0.9, 0.99)


class TransitionSizes(FeedSizes):
    """The sizes for batches of single transitions, each of which has two observations."""

    def __init__(self, config: RuntimeConfig, has_memory: bool) -> None:
        super().__init__(config, has_memory)
        self.rows_per_update = 2 * config.batch_size


@settings
class IQLConfig(RunConfig):
    """The settings of implicit Q-learning."""

    agent = "iql"
    entry_point = ".agent:IQL"
    title = "Implicit Q-learning"
    needs_actors, from_datasets, feed_sizes = False, True, TransitionSizes
    validation_loss, validation_sign, validations = "estimate/return", 1.0, 5

    total_environment_frames: int = AUTO
    batch_size: Annotated[int, About("The number of transitions in an update.", least=1)] = AUTO
    unroll_length: Annotated[int, About("The number of updates in one compiled call.", least=1)] = AUTO
    discounting: float = AUTO
    mlp_sizes: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"
    learning_rate: float = AUTO
    learning_rate_schedule: Schedule = "cosine"
    clip_norm: float | None = None

    dataset: Annotated[tuple[str, ...], About("The ids of the local Minari datasets to learn from.")] = ()
    held_out_fraction: Annotated[float, About("Validate on this fraction of the episodes.", least=0, most=0.5)] = 0.15
    expectile: Annotated[
        float, About("The expectile of Q that V learns. 0.5 is the logs' own value.", least=0.5, most=0.99)
    ] = 0.7
    inverse_temperature: Annotated[
        float, About("How much the policy favours advantages, per standard deviation. 0 clones the logs.", least=0)
    ] = 3.0
    polyak: Annotated[float, About("The fraction of a target network that an update keeps.", least=0, most=1)] = 0.98

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        datasets, images = open_datasets(self.dataset, self), has_images(spaces)
        steps, episodes = sum(dataset.steps for dataset in datasets), sum(map(len, datasets))
        batch_size = 32 if images else 256
        least, most = (batch_size * updates for updates in (_UPDATES_WITH_IMAGES if images else _UPDATES))
        return {
            "total_environment_frames": min(max(_EPOCHS * steps, least), most) * self.num_action_repeats,
            "batch_size": batch_size,
            "unroll_length": 4 if images else 50,
            # The horizon, 1 / (1 - discounting), is half an episode.
            "discounting": round(min(max(1 - 2 * episodes / max(steps, 1), _DISCOUNTS[0]), _DISCOUNTS[1]), 3),
            "learning_rate": 3e-4 if images else 1e-3,
        }

    def check(self) -> None:
        super().check()
        check_feed_forward(self)
        require(self.discounting < 1, "iql bootstraps at truncations, so its values need --discounting below 1")
        require(self.curiosity == "none", "iql explores nothing, so it cannot use --curiosity")
        require(self.target_return is None, "iql plays no episodes to meet --target_return: use --patience")
        require(not self.use_last_reward, "iql learns from single transitions, so it cannot use --use_last_reward")
