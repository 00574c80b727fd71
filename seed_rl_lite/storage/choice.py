"""The one rule for a run's default policy: its last, unless that is clearly worse than its best.

Training, every command and `--init_checkpoint` apply it to a checkpoint's record.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_rl_lite.envs.episodes import WINDOW
from seed_rl_lite.learner.run_stats import BEST_COST, EPISODES_FOR_A_BEST, EvalStats

# The last policy is clearly worse if it is behind by this many standard errors. The best training return is the highest
# of many more tries than the best evaluation, so it needs the wider margin.
_EVALUATION_ERRORS, _TRAINING_ERRORS = 2, 3
# It must also have lost this share of what the best had gained. A validation loss often rises while the policy is fine.
_RETURN_SHARE, _LOSS_SHARE = 0.1, 0.5
_LIMITED_SHARE = 0.01  # With a limit on cost, it must have lost this share of the best return.
_WINDOWS = (WINDOW, 30, EPISODES_FOR_A_BEST)  # A collapse at the very end shows only in the last few episodes.


def collapse(record: Mapping[str, Any]) -> str:
    """Returns a clause that says how the last policy is clearly worse than the best, or "" if it is not."""
    evaluations = EvalStats(**record["standing"])
    if record.get("settings", {}).get("cost_limit") is not None and evaluations.best is not None:
        return _by_cost(evaluations, record)
    return _by_evaluations(evaluations) if evaluations.criterion else _by_training(record)


def last_is_best(record: Mapping[str, Any]) -> bool:
    """Returns whether the training returns judge the run, and the latest ones are as good as any before."""
    returns, best = _returns(record), record["best_return"]
    as_good = best is None or (len(returns) >= EPISODES_FOR_A_BEST and bool(returns.mean() >= best))
    return not record["standing"].get("criterion") and as_good and not collapse(record)


def doubt_about_cost(record: Mapping[str, Any], best: bool) -> str:
    """Returns a clause that says why the `best` policy, or else the last, may break `--cost_limit`, or else ""."""
    if (limit := record.get("settings", {}).get("cost_limit")) is None:
        return ""
    seen = EvalStats(**record["standing"])
    if seen.best is None or (not best and seen.steps.get("eval", 0) < record["steps"]):
        return "it has not been evaluated against --cost_limit"
    excess, name = (seen.best_excess, BEST_COST) if best else (seen.latest_excess, "eval/episode_cost")
    cost = math.nan if (own := seen.figures.get(name)) is None else own
    return f"its cost of {cost:.4g} is not safely within --cost_limit={limit:g}" * (excess > 0)


def _by_cost(seen: EvalStats, record: Mapping[str, Any]) -> str:
    """With a limit, the last policy must have been evaluated, keep the limit as well, and have lost no return."""
    assert seen.best is not None and seen.latest is not None
    if seen.steps.get("eval", 0) < record["steps"] or seen.latest_excess > seen.best_excess:
        return doubt_about_cost(record, best=False)
    is_worse = seen.best - seen.latest > max(_EVALUATION_ERRORS * seen.noise, _LIMITED_SHARE * abs(seen.best))
    return f"its eval/return went from {seen.best:.4g} to {seen.latest:.4g}" * is_worse


def _by_evaluations(seen: EvalStats) -> str:
    if seen.best is None or seen.latest is None or seen.first is None or seen.holds_its_own:
        return ""
    sign, share = (1, _RETURN_SHARE) if seen.criterion.endswith("/return") else (-1, _LOSS_SHARE)
    if seen.best - seen.latest <= max(_EVALUATION_ERRORS * seen.noise, share * (seen.best - seen.first)):
        return ""
    return f"its {seen.criterion} went from {sign * seen.best:.4g} to {sign * seen.latest:.4g}"


def _by_training(record: Mapping[str, Any]) -> str:
    returns, best, (best_std, best_count) = _returns(record), record["best_return"], record["best_spread"]
    if best is None or len(returns) < EPISODES_FOR_A_BEST:
        return ""
    gain = best - np.mean(record["opening"][0] or [best])
    for last in (returns[-size:] for size in _WINDOWS):
        noise = max(last.std(), best_std) * math.sqrt(1 / len(last) + 1 / best_count)
        if best - last.mean() > max(_TRAINING_ERRORS * noise, _RETURN_SHARE * gain, 1e-6 * abs(best)):
            return f"its return went from {best:.4g} to {last.mean():.4g}"
    return ""


def _returns(record: Mapping[str, Any]) -> np.ndarray:
    episodes = record["episodes"]
    return np.array([total for total, _ in episodes[len(episodes) - record["comparable"] :]])
