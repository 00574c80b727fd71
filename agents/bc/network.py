"""The clone, and the one that is first shown its task."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.networks.encoders import Encoder, dense
from seed_rl_lite.networks.heads import PolicyHead
from seed_rl_lite.networks.policy import Signature

from ..extend import History, Setup, TowerPolicy
from .config import BCConfig
from .loss import mean_of_present

_INITIAL_STD = 0.6
_WIDTH = 128  # Of the layers between a step and the embedding.


class CloningNetwork(TowerPolicy):
    """Its weights have the names and the meaning of an actor-critic's policy."""

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup.spaces, setup.encoder)
        self.head = PolicyHead(self.distribution, _INITIAL_STD, state_dependent_std=False)


class FewShotNetwork(CloningNetwork):
    """The task's embedding is an input. It is the first part of the note in the state, and never changes there."""

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self._size, self._first = config.embedding_size, self.state_size - self.note_size
        self.note_size, self.state_size = self.note_size + self._size, self.state_size + self._size
        self.step_encoder, self.of_step = Encoder(setup.spaces, config, setup.encoder), dense(_WIDTH, "relu")
        self.of_episode, self.of_task = dense(_WIDTH, "relu"), dense(self._size, gain=1.0)

    def build(self) -> None:
        blank = self.blank_history()
        self.embed([x[None] for x in blank.observation], blank.action[None], tf.ones([1, 1, 1], tf.bool))
        super().build()

    def embed(self, observation: Sequence[tf.Tensor], draws: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """[B, D], from the steps [B, N, L, ...] of N episodes of each task, and which of those are no padding."""
        actions = self.distribution.features(tf.reshape(draws, [-1, self.distribution.draw_size]))
        steps = self.of_step(self.step_encoder.encode(self.preprocessor.transform(observation), [actions]))
        steps = tf.reshape(steps, tf.concat([tf.shape(present), [_WIDTH]], 0))
        episodes = self.of_episode(mean_of_present(tf.ensure_shape(steps, [*present.shape, _WIDTH]), present))
        return self.of_task(mean_of_present(episodes, tf.reduce_any(present, -1)))

    def on_task(self, history: History, embedding: tf.Tensor) -> History:
        return history._replace(state=self._holding(history.state[0], embedding)[None])

    def context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        return [note[:, : self._size], *super().context(reward, note[:, self._size :])]

    def next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        if self.note_size == self._size:
            return note
        return tf.concat([note[:, : self._size], super().next_note(note[:, self._size :], draws)], -1)

    def signatures(self) -> Mapping[str, Signature]:
        spaces, roles = (
            self.spaces,
            {"observation": self.spaces.observation_leaves, "action": self.spaces.action_leaves},
        )

        def embed(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            observation, action = ([inputs[x.name(role)][None] for x in leaves] for role, leaves in roles.items())
            draws = self.distribution.from_action(nest(spaces.action, action))
            embedding = self.embed(observation, draws, inputs["mask"][None])
            return {"embedding": embedding[0], "state": self._holding(tf.zeros([1, self.state_size]), embedding)[0]}

        specs = [
            tf.TensorSpec([None, None, *x.space.shape], x.space.dtype, x.name(role))
            for role, leaves in roles.items()
            for x in leaves
        ]
        return {"embed": Signature(embed, [*specs, tf.TensorSpec([None, None], tf.bool, "mask")])}

    def _holding(self, state: tf.Tensor, embedding: tf.Tensor) -> tf.Tensor:
        return tf.concat([state[:, : self._first], embedding, state[:, self._first + self._size :]], -1)
