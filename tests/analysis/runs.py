"""Run folders that hold only flags and metrics."""

import json

from seed_rl_lite.storage.folder import RunFolder


def write_run(path, scores, metric="episode_return", objects=None, finished=None, **flags):
    """A run has a row every 100 frames, and a budget of ten rows."""
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    usual = {"agent": "ppo", "env_name": "CartPole-v1", "atari_mode": "standard", "total_environment_frames": 1000}
    folder.write_flags(usual | {"logdir": path, "seed": 0} | flags)
    folder.write_status(objects or {}, len(scores) >= 10 if finished is None else finished)
    rows = [{"steps": 100 * k, "frames": 100 * k, "seconds": 9 * k, metric: x} for k, x in enumerate(scores, 1)]
    folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def write_seeds(path, finals, rows=10, **options):
    return [write_run(path / str(n), [-99] * (rows - 1) + [x], seed=n, **options) for n, x in enumerate(finals)]
