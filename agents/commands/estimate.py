"""The `estimate` command."""

from typing import Annotated, Any

import numpy as np

from seed_rl_lite.config.fields import About, Settings, settings
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.envs.table_columns import COLUMNS_KEY
from seed_rl_lite.errors import require
from seed_rl_lite.evaluation.off_policy.logs import LEAST_EPISODES, Logs, why_unsuited
from seed_rl_lite.storage.files import PathLike

from ..iql.held_out import held_out_episodes
from ..policy import TrainedPolicy
from .saved_run import SavedRun

_ENOUGH_STEPS, _ENOUGH_EPISODES = 100_000, 30  # Of a larger dataset, a random sample of about this size is used.
_MAX_STEPS = 1_000_000
_ROWS_PER_CALL = 4096
_ALL_SEEN = (
    "the policy was trained on all these episodes, and has partly learned their luck: pass later logs as --dataset, or "
    f"train with a --held_out_fraction that holds out at least {LEAST_EPISODES} episodes"
)
_FIGURES = ("mean_return", "interval", "logged_return", "horizon", "differing", "unsupported", "effective_episodes")


@settings
class Estimation(Settings):
    """The flags of `estimate` that do not choose the policy."""

    dataset: Annotated[str, About("The id of the local Minari dataset that holds the logs.")] = ""
    seed: Annotated[int, About("Seeds the fits and the sample of episodes.", least=0)] = 1


def estimate(
    logdir: PathLike, dataset: str, *, best: bool = False, last: bool = False, seed: int = 1
) -> dict[str, Any]:
    """Estimates from logs alone what a run's greedy policy would earn in an episode, by fitted Q evaluation.

    Args:
        logdir: The run folder.
        dataset: The id of a local Minari dataset with the policy's spaces.
        best: Whether to use the run's best policy. By default it is used only if the last is clearly worse.
        last: Whether to use the last policy in any case.
        seed: The seed of the fits, and of the sample of episodes from a large dataset.

    Returns:
        A dict with `mean_return` and its 95% `interval`. If the logs support no number, both are None, and `reason`
        says why. It also has the `logged_return` of the `episodes` that were used, their `horizon` in steps, the share
        of the logged steps at which the policy's action is `differing`, the share of its own steps that are
        `unsupported` by the logs, and the number of `effective_episodes`. Of a dataset that `iql` was trained on, only
        the episodes that it held out are used, and `held_out` is then true.

    Raises:
        UserError: The folder holds no run, the dataset does not fit its policy, or the policy has a memory.
    """
    config, run = Estimation(dataset=dataset, seed=seed), SavedRun(logdir)
    require(bool(config.dataset), "no logs were given: pass --dataset, with an id from `minari list local`")
    keys = [key for key in run.flags.get("observation_keys", "").split(",") if key]
    logs = Dataset(config.dataset, keys)
    policy = run.policy(best, last, up_to_date=True).policy
    require(
        not policy.initial_state(1).size and not policy.reads_reward,
        "estimate needs a policy that acts on the current observation alone: train one without --core, "
        "--context_episodes, --use_last_action, --use_last_reward and --use_time_step",
    )
    require(bool(policy.manifest["space_json"]), "this run is too old to describe its spaces: resume it once")
    spaces = space_json.from_json(policy.manifest["space_json"])
    if run.flags.get("critic_keys"):  # The logs may have keys that the policy does not read.
        logs = Dataset(config.dataset, [str(leaf.path[0]) for leaf in spaces.own_leaves])
    if logs.columns and COLUMNS_KEY in policy.manifest:
        logs.read_as(policy.manifest[COLUMNS_KEY], "the run")
    else:
        logs.check_fits(spaces, "the run")
    require(
        not spaces.mask_input or logs.stored_mask() is not None,
        f"the policy needs an action mask, but the dataset {logs.name} stores none: use one that does",
    )
    unseen = _unseen_episodes(run, logs, spaces)
    usable = unseen or range(len(logs))
    count = min(len(usable), max(_ENOUGH_EPISODES, _ENOUGH_STEPS * len(logs) // logs.steps))
    require(
        (steps := count * logs.steps // len(logs)) <= _MAX_STEPS,
        f"{count} episodes of {logs.name} have {steps:,} steps, and the limit is {_MAX_STEPS:,}: cut them shorter",
    )
    result: dict[str, Any] = dict.fromkeys(_FIGURES) | {"episodes": count, "held_out": bool(unseen)}
    chosen = np.sort(np.random.default_rng(config.seed).permutation(usable)[:count]).tolist()
    if reason := why_unsuited(spaces, count) or (_ALL_SEEN if unseen == [] else ""):
        returns = [logs.episode(index, spaces, whole=True).reward.sum(dtype=float) for index in chosen]
        return result | {"logged_return": float(np.mean(returns)), "reason": reason}
    from seed_rl_lite.evaluation.off_policy.estimator import Estimator

    estimator = Estimator(Logs.read([(logs, index) for index in chosen], spaces), config.seed)
    found = estimator.estimate(lambda leaves: greedy_actions(policy, spaces, leaves))
    result |= {name: getattr(found, name) for name in _FIGURES} | {"reason": found.reason or None}
    return result | ({"mean_return": None, "interval": None} if found.reason else {"interval": list(found.interval)})


def _unseen_episodes(run: SavedRun, logs: Dataset, spaces: Spaces) -> list[int] | None:
    """Returns the indices of the episodes that `iql` held out of `logs`, or None if it was not trained on those."""
    names = run.flags.get("dataset", "").split(",")
    if logs.name not in names or "expectile" not in run.flags:
        return None
    datasets = [logs if name == logs.name else Dataset(name) for name in names]
    places = held_out_episodes(datasets, float(run.flags["held_out_fraction"]), spaces)[0]
    return [index for dataset, index in places if dataset is logs]


def greedy_actions(policy: TrainedPolicy, spaces: Spaces, leaves: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the leaves [N, ...] of the greedy actions for the `leaves` [N, ...] of observations."""
    names, parts = [leaf.name("observation") for leaf in spaces.observation_leaves], []
    for first in range(0, len(leaves[0]), _ROWS_PER_CALL):
        inputs = {name: rows[first : first + _ROWS_PER_CALL] for name, rows in zip(names, leaves, strict=True)}
        size = len(inputs[names[0]])
        parts.append(policy.act_batch(inputs, np.zeros(size, np.float32), policy.initial_state(size), False)[0])
    return [np.concatenate([part[leaf.name("action")] for part in parts]) for leaf in spaces.action_leaves]


def summary(result: dict[str, Any]) -> str:
    """Returns the result of `estimate` in sentences."""
    kind = "held-out" if result["held_out"] else "logged"
    logged = f"The {result['episodes']:,} {kind} episodes earned {result['logged_return']:,.5g} on average."
    if result["reason"]:
        lines = [f"There is no estimate, because {result['reason']}.", logged]
    else:
        low, high = result["interval"]
        earns = f"The policy would earn about {result['mean_return']:,.5g} in an episode"
        lines = [f"{earns} (95% interval: {low:,.5g} to {high:,.5g}).", logged]
    if result["differing"] is not None:
        lines.append(
            f"It acts differently at {result['differing']:.0%} of the logged steps. Of its own steps, "
            f"{result['unsupported']:.0%} have next to nothing like them in the logs."
        )
    return "\n".join(lines)
