from collections.abc import Mapping
from typing import Annotated

import numpy as np

from seed_rl_lite.config.fields import About, settings
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.replay.config import ReplaySizes
from seed_rl_lite.training.health_checks import Review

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
    min_value: Annotated[float, About("The lowest atom. Discounted returns should lie above it.", fixed=True)] = -100.0
    max_value: Annotated[float, About("The highest atom. Discounted returns should lie below it.", fixed=True)] = 100.0

    def check(self) -> None:
        super().check()
        check_feed_forward(self)
        require(self.min_value < self.max_value, "--min_value must be below --max_value")

    def concerns(self, review: Review) -> Mapping[str, str]:
        """Replaces the warning about the scale of the returns with one that compares them with the support."""
        others = {key: warning for key, warning in super().concerns(review).items() if key != "scale"}
        span, largest = self.max_value - self.min_value, np.abs(review.returns).max(initial=0)
        low, high = (review.values.min(), review.values.max()) if review.values.size else (self.min_value,) * 2
        if self.min_value - span / 2 <= low <= high <= self.max_value + span / 2 and not 1e-12 < largest < span / 1000:
            return others
        support = f"--min_value={self.min_value:g} and --max_value={self.max_value:g}"
        warning = f"discounted returns lie between about {low:.2g} and {high:.2g}: fit {support} to them"
        return others | {"scale": warning}
