"""d3rlpy's IQL, with the settings of its own D4RL reproduction and with standardised observations.

It saves the actor as arrays, and its own actions for some observations, so that another environment can play it.
"""

import argparse

import d3rlpy
import numpy as np
import torch

parser = argparse.ArgumentParser()
parser.add_argument("data")
parser.add_argument("output")
for name in ("seed", "updates", "threads"):
    parser.add_argument(f"--{name}", type=int, required=True)
given = parser.parse_args()
torch.set_num_threads(given.threads)
d3rlpy.seed(given.seed)
data = dict(np.load(given.data))
algorithm = d3rlpy.algos.IQLConfig(
    actor_optim_factory=d3rlpy.optimizers.AdamFactory(
        lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=given.updates)
    ),
    observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
).create()
quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
algorithm.fit(d3rlpy.dataset.MDPDataset(**data), given.updates, given.updates, **quiet)
layers = [x for x in algorithm.impl.policy.modules() if isinstance(x, torch.nn.Linear)]
scaler, sample = algorithm.observation_scaler, data["observations"][::500]
np.savez(
    given.output,
    *(x.detach().numpy() for layer in layers for x in (layer.weight, layer.bias)),
    mean=scaler.mean,
    std=scaler.std + scaler.eps,
    observations=sample,
    actions=algorithm.predict(sample),
)
