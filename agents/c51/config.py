from typing import Annotated

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.replay.config import ReplaySizes

from ..parts.off_policy.config import ExplorationFraction, FinalEpsilon, QConfig, check_feed_forward


class AtomSizes(ReplaySizes):
    config: "C51Config"

    def buffer_bytes(self, row: float) -> dict[str, float]:
        return super().buffer_bytes(row) | {"--num_atoms": 4 * self.config.batch_size * self.config.num_atoms**2}


@settings
class C51Config(QConfig):
    """The settings of categorical Q-learning."""

    agent = "c51"
    entry_point = ".agent:C51"
    title = "C51"
    feed_sizes = AtomSizes

    final_epsilon: FinalEpsilon = 0.02
    exploration_fraction: ExplorationFraction = 0.4
    num_atoms: Annotated[int, About("The number of atoms in the support.", least=2, fixed=True)] = 51
    min_value: Annotated[float | None, About("The lowest atom. none follows the returns.", fixed=True)] = None
    max_value: Annotated[float | None, About("The highest atom. none follows the returns.", fixed=True)] = None

    def check(self) -> None:
        super().check()
        check_feed_forward(self)
        low, high = self.min_value, self.max_value
        require(low is None or high is None or low < high, "--min_value must be below --max_value")
