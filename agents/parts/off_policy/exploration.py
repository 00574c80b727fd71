"""Schedules for the probability of a random action."""

from seed_rl_lite.feeds.replay.config import ReplayBufferConfig


def linear_epsilon(config: ReplayBufferConfig, steps: int, final: float, fraction: float) -> float:
    """Returns an epsilon that falls from 1 to `final` over the first `fraction` of the run."""
    progress = steps * config.num_action_repeats / config.total_environment_frames
    return 1 + (final - 1) * min(1, progress / fraction)


def random_until_learning(config: ReplayBufferConfig, steps: int) -> float:
    """Returns 1 until the buffer is full enough to learn from, and 0 after."""
    return float(steps < config.replay_buffer_min_size)
