"""The behaviour-cloned policy, and its few-shot variant, which is conditioned on demonstrations of the task."""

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
_WIDTH = 128  # The width of the layers between a demonstrated step and the task's embedding.


class CloningNetwork(TowerPolicy):
    """A policy whose weights have the same names and meaning as an actor-critic's, which can thus fine-tune it."""

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup.spaces, setup.encoder)
        self.head = PolicyHead(self.distribution, _INITIAL_STD, state_dependent_std=False)


class FewShotNetwork(CloningNetwork):
    """A policy that takes an embedding of the task as an extra input.

    The embedding is stored, unchanged from step to step, at the start of the `note`: the part of the recurrent state
    that no core holds.
    """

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
        """Embeds each task by averaging over the steps, and then over the episodes, that demonstrate it.

        Args:
            observation: The observation's leaves for L steps of N episodes of B tasks, each [B, N, L, ...].
            draws: The demonstrated actions, as pre-squash samples, [B, N, L, A].
            present: The mask, which is false on padding, [B, N, L].

        Returns:
            The embeddings, [B, embedding_size].
        """
        actions = self.distribution.features(tf.reshape(draws, [-1, self.distribution.draw_size]))
        steps = self.of_step(self.step_encoder.encode(self.preprocessor.transform(observation), [actions]))
        steps = tf.reshape(steps, tf.concat([tf.shape(present), [_WIDTH]], 0))
        episodes = self.of_episode(mean_of_present(tf.ensure_shape(steps, [*present.shape, _WIDTH]), present))
        return self.of_task(mean_of_present(episodes, tf.reduce_any(present, -1)))

    def on_task(self, history: History, embedding: tf.Tensor) -> History:
        """Returns `history` with the task's `embedding` [B, embedding_size] written into its initial state."""
        return history._replace(state=self._with_embedding(history.state[0], embedding)[None])

    def context(self, reward: tf.Tensor, note: tf.Tensor) -> list[tf.Tensor]:
        """Adds the task's embedding to the network's extra inputs."""
        return [note[:, : self._size], *super().context(reward, note[:, self._size :])]

    def next_note(self, note: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Returns the note after one more step, with the embedding unchanged."""
        if self.note_size == self._size:
            return note
        return tf.concat([note[:, : self._size], super().next_note(note[:, self._size :], draws)], -1)

    def signatures(self) -> Mapping[str, Signature]:
        """Returns the export's `embed` signature, which maps demonstrations to an embedding and an initial state."""
        spaces = self.spaces
        roles = {"observation": spaces.own_leaves, "action": spaces.action_leaves}

        def embed(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            observation, action = ([inputs[x.name(role)][None] for x in leaves] for role, leaves in roles.items())
            draws = self.distribution.from_action(nest(spaces.action, action))
            embedding = self.embed(observation, draws, inputs["mask"][None])
            state = self._with_embedding(tf.zeros([1, self.state_size]), embedding)
            return {"embedding": embedding[0], "state": state[0]}

        specs = [
            tf.TensorSpec([None, None, *x.space.shape], x.space.dtype, x.name(role))
            for role, leaves in roles.items()
            for x in leaves
        ]
        return {"embed": Signature(embed, [*specs, tf.TensorSpec([None, None], tf.bool, "mask")])}

    def _with_embedding(self, state: tf.Tensor, embedding: tf.Tensor) -> tf.Tensor:
        return tf.concat([state[:, : self._first], embedding, state[:, self._first + self._size :]], -1)
