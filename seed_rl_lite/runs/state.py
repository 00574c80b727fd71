"""Between a live run and its checkpoints: building the agent, recording it, and restoring it."""

import random
from typing import Any

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.episodes import Episodes
from seed_rl_lite.learner.ledger import Ledger
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.runs import checkpoints
from seed_rl_lite.runs.checkpoints import Checkpoint
from seed_rl_lite.runs.config import RunConfig
from seed_rl_lite.runs.folder import RunFolder, flag_text
from seed_rl_lite.settings import describe, require

_COUNTERS = ("steps", "updates", "stale_steps", "seconds", "best_return")


class RunState:
    """An agent and its ledger, fresh until `restore` is called."""

    def __init__(self, config: RunConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        self._config = config
        self._identity = {
            "settings": config.values(),
            "spaces": spaces.summary(),
            "custom_encoder": encoder is not None,
        }
        # Keras seeds its initialisers from `random`. The caller's own sequence is left as it was.
        outer_state = random.getstate()
        random.seed(config.seed)
        try:
            self.agent: Agent = config.make_agent(spaces, encoder)
        finally:
            random.setstate(outer_state)
        self.ledger = Ledger(Episodes(config.num_envs))

    def checkpoint(self) -> Checkpoint:
        ledger = self.ledger
        record = self._identity | {name: getattr(ledger, name) for name in _COUNTERS}
        lists = (self.agent.policy.weights, self.agent.training_state(), ledger.best_weights)
        return Checkpoint(record | {"episodes": list(ledger.episodes.recent)}, *map(checkpoints.arrays_of, lists))

    def open(self, folder: RunFolder) -> bool:
        """Resumes the run in `folder` if there is one, and otherwise heeds `init_checkpoint`."""
        checkpoint = checkpoints.newest(folder.checkpoints, set_aside_damaged=True)
        if checkpoint is not None:
            self.restore(checkpoint)
        elif self._config.init_checkpoint:
            self._start_from(checkpoints.find(self._config.init_checkpoint))
        return checkpoint is not None

    def restore(self, checkpoint: Checkpoint) -> None:
        record = checkpoint.record
        self._check_fit(record, "or start a new run in another --logdir")
        checkpoints.assign(self.agent.policy.weights, checkpoint.policy)
        checkpoints.assign(self.agent.training_state(), checkpoint.training)
        episodes = Episodes(self._config.num_envs, record["episodes"])
        self.ledger = Ledger(episodes, best_weights=checkpoint.best, **{name: record[name] for name in _COUNTERS})

    def _start_from(self, checkpoint: Checkpoint) -> None:
        """Takes the networks, from any environment or agent whose networks are the same."""
        shapes = [
            [tuple(weight.shape) for weight in weights] for weights in (self.agent.policy.weights, checkpoint.policy)
        ]
        if shapes[0] != shapes[1]:
            self._check_fit(checkpoint.record, "or leave out --init_checkpoint")
        checkpoints.assign(self.agent.policy.weights, checkpoint.policy)
        self.agent.adopt(checkpoint.training if checkpoint.record["settings"]["agent"] == self._config.agent else [])

    def _check_fit(self, record: dict[str, Any], other_remedy: str) -> None:
        then, now = record["settings"], self._config.values()
        fixed = [
            "agent",
            *(name for name, setting in describe(type(self._config)).items() if setting.about.fixed),
        ]
        changes = [
            f"--{name}={flag_text(then[name])} (now {flag_text(now[name])})"
            for name in fixed
            if name in then and flag_text(then[name]) != flag_text(now[name])
        ]
        if record["spaces"] != self._identity["spaces"]:
            changes.append(f"the spaces {record['spaces']} (now {self._identity['spaces']})")
        if record["custom_encoder"] != self._identity["custom_encoder"]:
            changes.append("your own encoder" if record["custom_encoder"] else "the built-in encoder")
        require(not changes, f"the checkpoint was made with {', '.join(changes)}: use the same, {other_remedy}")
