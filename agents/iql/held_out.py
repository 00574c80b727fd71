"""Chooses the episodes that a run never trains on, and from which its return can thus be estimated."""

import math
from collections.abc import Sequence

import numpy as np

from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.evaluation.off_policy.logs import why_unsuited

_ENOUGH_STEPS = 20_000  # About this many steps are held out at most, which bounds the cost of an estimate.


def held_out_episodes(
    datasets: Sequence[Dataset], fraction: float, spaces: Spaces
) -> tuple[list[tuple[Dataset, int]], str]:
    """Returns the dataset and the index of each held-out episode, and if there are none, the reason.

    They are the same episodes for every seed, so that the estimates of runs can be compared.
    """
    places = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
    count = math.floor(min(fraction, _ENOUGH_STEPS / sum(dataset.steps for dataset in datasets)) * len(places))
    if reason := why_unsuited(spaces, count):
        return [], reason
    return [places[number] for number in np.sort(np.random.default_rng(0).permutation(len(places))[:count])], ""
