"""The shape of the network."""

from typing import Annotated, Literal

from seed_rl_lite.envs.images import ImageLayout, grid_layout, has_images
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf, Spaces
from seed_rl_lite.settings import About, Settings, require, settings

Activation = Literal["tanh", "relu", "elu", "silu", "relu_norm"]


@settings
class NetworkConfig(Settings):
    title = "Network"

    mlp_sizes: Annotated[
        tuple[int, ...],
        About("Hidden layers, such as 64,64. They follow the CNN, if any.", least=1, fixed=True),
    ] = (64, 64)
    activation: Annotated[Activation, About("Of the MLP.", fixed=True)] = "tanh"
    cnn: Annotated[
        Literal["small", "nature", "impala", "grid"],
        About("The encoder of images; grid is for boards of a few cells.", fixed=True),
    ] = "nature"
    vae_latent_size: Annotated[
        int, About("Show the agent each image as the latent mean of a VAE of this size; 0: none.", least=0, fixed=True)
    ] = 0
    core: Annotated[Literal["none", "lstm", "gru"], About("The recurrent core.", fixed=True)] = "none"
    core_size: Annotated[int, About("Units of the recurrent core.", least=1, fixed=True)] = 64
    use_last_action: Annotated[bool, About("Give the network its previous action.", fixed=True)] = False
    use_last_reward: Annotated[bool, About("Give the network the previous reward.", fixed=True)] = False
    use_time_step: Annotated[bool, About("Give the network the step within the episode.", fixed=True)] = False
    normalize_observations: Annotated[
        bool, About("Standardise Boxes, other than images, by running statistics, and scale one-hots.", fixed=True)
    ] = True
    normalize_images: Annotated[
        bool, About("Subtract the running mean image, and divide by the deviation of all pixels.", fixed=True)
    ] = False
    mixed_precision: Annotated[bool, About("Compute the encoders in bfloat16; all else stays float32.")] = False
    xla: Annotated[
        Literal["auto", "on", "off"],
        About("Compile with XLA. auto does, except for convolutions on a CPU."),
    ] = "auto"

    @property
    def has_memory(self) -> bool:
        return self.core != "none" or self.use_last_action or self.use_time_step

    def grid(self, leaf: Leaf) -> ImageLayout | None:
        """Where the leaf's cells lie, if it is read as a grid."""
        return grid_layout(leaf.space) if self.cnn == "grid" and leaf.path[:1] != (MASK_KEY,) else None

    def has_convolutions(self, spaces: Spaces) -> bool:
        return has_images(spaces) or any(map(self.grid, spaces.observation_leaves))

    def check(self) -> None:
        super().check()
        require(self.cnn != "grid" or not self.vae_latent_size, "--vae_latent_size takes the place of --cnn=grid")
