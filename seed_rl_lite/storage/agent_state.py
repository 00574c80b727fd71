"""Builds an agent, and restores its variables from a checkpoint. A game has one agent for each team."""

import dataclasses
import logging
import random
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import keras
import numpy as np

from seed_rl_lite.config.fields import describe
from seed_rl_lite.config.runtime import is_same_agent
from seed_rl_lite.console import say
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.spaces import read_alike
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.feeds.feed import Feed
from seed_rl_lite.learner.agent import Agent, Setup
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.named_state import Part, Stored, named, walk
from seed_rl_lite.networks.weight_copy import WeightCopy
from seed_rl_lite.storage import migrations
from seed_rl_lite.storage.changes import changes_since
from seed_rl_lite.storage.checkpoints import Arrays, Checkpoint, arrays_of

_log = logging.getLogger(__name__)
_OF_VALUES = ("policy/scale", "policy/copied")  # These belong to one agent's values, and pass to no other agent.


class AgentState:
    """Holds an agent, which is newly initialised until `restore` or `start_from` is called.

    The checkpoints that its methods take are those of one team.

    Args:
        run_spec: One of `RunSpec.by_team`.
        index: The team's index, which sets its initial weights apart from those of the others.

    Attributes:
        agent: The agent.
        identity: The part of a checkpoint's record that describes the run: its settings, spaces and Python objects.
    """

    def __init__(self, run_spec: RunSpec, index: int = 0) -> None:
        self._config = config = run_spec.config
        self._spaces = run_spec.source.spaces
        self.identity: dict[str, Any] = {
            "spaces": self._spaces.summary(),
            "space_json": space_json.to_json(self._spaces),
            "factory": run_spec.source.factory,
            "preprocessing": run_spec.source.preprocessing() if run_spec.source.has_env else None,
            "environment": dict(run_spec.source.settings),  # A dataset may give it in place of the flags.
            "settings": run_spec.settings(),
            "custom_encoder": run_spec.encoder is not None,
            "add_ons": [add_on.name for add_on in run_spec.add_ons],
        }
        setup = Setup(run_spec.source.spaces, run_spec.encoder, run_spec.add_ons, run_spec.columns())
        # Keras seeds its initialisers from `random`. The caller's random state is restored afterwards.
        outer_state, outer_dtypes = random.getstate(), (keras.config.floatx(), keras.config.dtype_policy())
        random.seed(f"{config.seed}/{index}" if index else config.seed)
        _set_dtypes("float32", "float32")
        try:
            self.agent: Agent[Any] = run_spec.agent_class()(config, setup)
        finally:
            random.setstate(outer_state)
            _set_dtypes(*outer_dtypes)
        self._policy = named({"policy": self.agent.policy})
        self._feed: Feed[Any] | None = None
        self._feed_state: Arrays = {}

    def make_feed(self, rng: np.random.Generator) -> Feed[Any]:
        """Creates the agent's feed, and gives it the state from the checkpoint if one was restored."""
        self._feed = self.agent.feed(self._config, self.agent.layout, rng)
        if self._feed_state:
            self._feed.restore(self._feed_state)
        return self._feed

    def feed_state(self) -> Arrays:
        """Returns the feed's small arrays, which every checkpoint holds."""
        return arrays_of(self._feed_state if self._feed is None else self._feed.state())

    def named_weights(self, weights: Iterable[Any]) -> Arrays:
        """Returns values of the policy's weights under the names that a checkpoint gives them."""
        return arrays_of(dict(zip(self._policy, weights, strict=True)))

    def restore(self, checkpoint: Checkpoint) -> Checkpoint:
        """Restores the variables, after checking that they fit. Returns the checkpoint in today's format."""
        record = checkpoint.record
        self._check_fit(record, "or start a new run in another --logdir")
        left_out = ", ".join(name for name in record["add_ons"] if name not in self.identity["add_ons"])
        require(not left_out, f"the run was trained with the add-on {left_out}: pass it again, or start a new run")
        checkpoint = self._migrated(checkpoint, "all")
        if fresh := _assign(named(self.agent), checkpoint.variables):
            _log.warning("the checkpoint has no %s, which start fresh", _brief(fresh, checkpoint.variables))
        self._feed_state = checkpoint.feed
        return checkpoint

    def policy_weights(self, checkpoint: Checkpoint, best: bool) -> list[np.ndarray]:
        """Returns the last or the best policy's weights for an export, which needs no add-ons or training state."""
        self._check_fit(checkpoint.record, "or start a new run in another --logdir")
        checkpoint = self._migrated(checkpoint, "policy")
        arrays = checkpoint.variables | (checkpoint.best if best and checkpoint.has_other_best() else {})
        _assign(self._policy, _under(("policy",), arrays))
        return self.weights_from({})

    def weights_in(self, checkpoint: Checkpoint, best: bool) -> list[np.ndarray]:
        """Returns the last or the best policy's weights in a checkpoint of this agent, without assigning them."""
        own = checkpoint.best if best and checkpoint.has_other_best() else {}
        return self.weights_from(_under(("policy",), checkpoint.variables) | own)

    def described_by(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns a checkpoint's record, with this run's entries where an older format has none."""
        return self.identity | {key: x for key, x in checkpoint.record.items() if x is not None}

    def weights_from(self, arrays: Arrays) -> list[np.ndarray]:
        """Returns the policy's weights in order, from `arrays` by name. A missing one has its present value."""
        return list((arrays_of(self._policy) | arrays).values())

    def start_from(self, checkpoint: Checkpoint, best: bool) -> None:
        """Copies the network weights from a checkpoint of any environment or agent whose networks match.

        With `best` it takes the best policy alone, since the other networks are stored only as they were last.
        """
        same_agent = is_same_agent(type(self._config), checkpoint.record["settings"]["agent"])
        remedy = "or leave out --init_checkpoint"
        self._check_reading(checkpoint.record, remedy)
        try:
            checkpoint = self._migrated(checkpoint, "networks" if same_agent else "policy")
            if best:
                of_best = _under(("policy",), checkpoint.variables) | checkpoint.best
                checkpoint = dataclasses.replace(checkpoint, variables=of_best)
            offered = _under(("policy",), checkpoint.variables)
            own = _under(() if same_agent else _OF_VALUES, self._policy | offered)
            offered = {name: x for name, x in offered.items() if name not in own}
            lacking = self._policy.keys() - offered.keys() - own.keys()
            require(
                not lacking or self.agent.start_without(lacking),
                f"the checkpoint has no {_brief(lacking, offered)}: use the same network, {remedy}",
            )
            _assign({name: x for name, x in self._policy.items() if name not in lacking and name not in own}, offered)
        except UserError:
            self._check_fit(checkpoint.record, remedy, ignoring=("env_name", "seed"))  # Its error names the flag.
            raise
        of_add_ons = _under([f"add_ons/{name}" for name in self.agent.add_ons.transferable], named(self.agent))
        wanted = _under(self.agent.transferable, named(self.agent)) | of_add_ons
        taken = {name: x for name, x in checkpoint.variables.items() if name in (wanted if same_agent else of_add_ons)}
        fresh = [*lacking, *_assign(wanted, taken)]
        for _, part in walk(self.agent):
            if isinstance(part, WeightCopy):
                part.follow()
        left = f"; {_brief(fresh, offered | taken)} start fresh" if fresh else ""
        say(f"Took {_brief(offered | taken, fresh)} from --init_checkpoint{left}.")

    def _migrated(self, checkpoint: Checkpoint, scope: migrations.Scope) -> Checkpoint:
        live = {path: found for path, found in walk(self.agent) if not isinstance(found, Part)}
        about = checkpoint.version, checkpoint.record["settings"], live
        best = _under(["policy"], migrations.variables(checkpoint.best, *about, "policy"))
        variables = migrations.variables(checkpoint.variables, *about, scope)
        return dataclasses.replace(checkpoint, variables=variables, best=best)

    def _check_fit(self, record: dict[str, Any], other_remedy: str, ignoring: Collection[str] = ()) -> None:
        """Refuses a checkpoint with another agent, other spaces, another kind of encoder or other `fixed` settings."""
        names = {"spaces", "custom_encoder", *self._fixed()} - set(ignoring)
        if not is_same_agent(type(self._config), record["settings"]["agent"]):
            names.add("agent")
        self._require_same(record, names, other_remedy)

    def _check_reading(self, record: dict[str, Any], other_remedy: str) -> None:
        """Refuses weights that would mean something else under this run's settings, even if their shapes match."""
        names = self._fixed() - self._config.unread(self._spaces, self.identity["custom_encoder"])
        if not read_alike(record["spaces"], self._spaces.summary()):
            names.add("spaces")
        self._require_same(record, names | {"custom_encoder"}, other_remedy)

    def _fixed(self) -> set[str]:
        return {name for name, setting in describe(type(self._config)).items() if setting.about.fixed}

    def _require_same(self, record: dict[str, Any], names: set[str], other_remedy: str) -> None:
        changes = [text for name, text in changes_since(record, self.identity).items() if name in names]
        require(not changes, f"the checkpoint was made with {', '.join(changes)}: use the same, {other_remedy}")


def _set_dtypes(floatx: str, policy: Any) -> None:
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(policy)


def _assign(variables: Mapping[str, Stored], arrays: Arrays) -> list[str]:
    """Assigns all of `arrays`, or none if any does not fit. Returns the names of the variables without an array."""
    surplus = arrays.keys() - variables.keys()
    require(
        not surplus,
        f"the checkpoint holds {_brief(surplus, variables)}, which this run lacks and would lose: give it the same "
        "networks and add-ons",
    )
    fresh = [name for name in variables if name not in arrays]
    # A custom encoder's weights are named by position, so an additional one could shift all the others.
    misfits = [name for name in fresh if arrays and "/custom/" in name and name.startswith("policy/")]
    misfits += [name for name, array in arrays.items() if tuple(variables[name].shape) != array.shape]
    require(
        not misfits,
        f"the checkpoint's weights have other shapes than this network's, first at {misfits[:1] and misfits[0]}: "
        "use the encoder that it was trained with",
    )
    for name, array in arrays.items():
        variables[name].assign(array)
    return fresh


def _under(sections: Iterable[str], by_name: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries whose path lies in one of the `sections`."""
    return {name: x for name, x in by_name.items() if f"{name}/".startswith(tuple(f"{s}/" for s in sections))}


def _brief(names: Iterable[str], others: Iterable[str]) -> str:
    """Lists the names, each cut to the shortest prefix that none of the `others` has, such as `critics/heads/1`."""

    def stems(name: str) -> list[str]:
        words = name.split("/")
        return ["/".join(words[: end + 1]) for end in range(len(words))]

    shared = {stem for name in others for stem in stems(name)}
    return ", ".join(sorted({next((stem for stem in stems(name) if stem not in shared), name) for name in names}))
