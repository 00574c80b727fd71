"""A feed that prepends the preceding steps to each fresh unroll, so that no horizon is cut between two unrolls."""

from collections.abc import Iterator

import numpy as np

from seed_rl_lite.feeds.unroll import Layout, Rollout

from ..extend import Fresh, Unroll
from .config import STATE, FeudalConfig


class Overlapping(Fresh):
    """Yields batches of `horizon` + T steps. In an environment's first unroll, the extra steps are padding."""

    def __init__(self, config: FeudalConfig, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(config, layout, rng)
        tails = layout.empty(config.horizon - 1, config.num_envs)
        tails.done[:] = True
        self._tails = [*tails.by_row(), np.zeros_like(tails.done)]

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Unroll]:
        """Yields the collected unrolls as one batch, each after the last `horizon` steps of its environment."""
        assert collected is not None and real is not None
        horizon, length = self.config.horizon, len(real)
        window = self.layout.empty(horizon + length, real.shape[1])
        window_real = np.zeros_like(window.done[:-1])
        arrays = list(zip([*window.by_row(), window_real], self._tails, [*collected.by_row(), real], strict=True))
        for rows, _, fresh in arrays:
            rows[horizon:] = fresh
        for unrolls in collected.waves():
            envs = collected.env[0, unrolls]
            for rows, tail, _ in arrays:
                rows[:horizon, unrolls] = tail[:, envs]
                tail[:, envs] = rows[length : length + horizon, unrolls]
        window.state = window.columns.pop(STATE)[:1]
        yield window.unroll(window_real)
