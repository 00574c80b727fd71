"""Settings for a family of tasks. They apply only when asked for, and flags override them."""

from typing import Any, TypeVar

from seed_rl_lite.config.runtime import lineage
from seed_rl_lite.errors import require

from .config import RunConfig

_C = TypeVar("_C", bound=RunConfig)

_ACTOR_CRITIC = {"discounting": 0.99, "lambda_": 0.95, "normalize_advantages": True, "clip_norm": 0.5}
_MUJOCO_ACTOR_CRITIC = _ACTOR_CRITIC | {"total_environment_frames": 3_000_000, "unroll_length": 64, "initial_std": 0.5}
_MUJOCO_REPLAY = {
    "total_environment_frames": 1_000_000,
    "replay_buffer_size": 1_000_000,
    "replay_buffer_min_size": 10_000,
    "learning_rate": 3e-4,
    "normalize_values": False,  # As in the papers, whose settings suit the units of these tasks' rewards.
}
_ATARI = {
    "total_environment_frames": 40_000_000,
    "num_action_repeats": 4,
    "max_abs_reward": 1.0,
    "mlp_sizes": (),
    "normalize_images": True,
    "num_envs": 16,
}
_ATARI_ACTOR_CRITIC = {
    **_ATARI,
    **_ACTOR_CRITIC,
    "batch_size": 16,
    "unroll_length": 16,
    "learning_rate": 6e-4,
    "entropy_cost": 0.01,
    "barrier_cost": 0.0,
    "normalize_values": False,
    "value_speed": 1.0,
}
_ATARI_REPLAY = _ATARI | {
    "batch_size": 32,
    "learning_rate": 1e-4,
    "replay_buffer_size": 100_000,
    "replay_buffer_min_size": 10_000,
    "update_target_every_n_step": 500,
    "exploration_persistence": 1,
    "exploration_temperature": 0.0,
    "normalize_values": False,  # The rewards are clipped, or else r2d2's value rescaling is made for game scores.
}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "mujoco": {
        # Using few environments keeps the policy lag short.
        "vtrace": _MUJOCO_ACTOR_CRITIC
        | {
            "activation": "tanh",
            "num_envs": 16,
            "batch_size": 16,
            "num_epochs": 6,
            "minibatch_size": 256,
            "learning_rate": 5e-4,
            "value_speed": 2.0,
            "entropy_cost": 3e-4,
            "entropy_fraction": None,
            "normalize_advantages": False,
            "clip_norm": None,
        },
        "a2c": _MUJOCO_ACTOR_CRITIC,
        "vpg": _MUJOCO_ACTOR_CRITIC,
        "trpo": _MUJOCO_ACTOR_CRITIC,
        "ppo": _MUJOCO_ACTOR_CRITIC
        | {"learning_rate": 5e-4, "entropy_cost": 0.002, "lambda_": 0.97, "value_speed": 4.0}
        | {"recompute_advantages": False},
        "sac": _MUJOCO_REPLAY | {"critic": "plain", "mlp_sizes": (256, 256), "activation": "relu", "n_steps": 1},
        "ddpg": _MUJOCO_REPLAY,
    },
    "atari": {
        "vtrace": _ATARI_ACTOR_CRITIC,
        "a2c": _ATARI_ACTOR_CRITIC,
        "vpg": _ATARI_ACTOR_CRITIC,
        # Each step of conjugate gradient differentiates twice through the CNN, so there are few.
        "trpo": _ATARI_ACTOR_CRITIC | {"unroll_length": 32, "cg_iterations": 4, "num_epochs": 2, "minibatch_size": 128},
        "ppo": _ATARI_ACTOR_CRITIC
        | {"unroll_length": 64, "num_epochs": 3, "minibatch_size": 128, "learning_rate": 5e-4},
        "dqn": _ATARI_REPLAY | {"n_steps": 3, "huber_delta": 1.0, "exploration_fraction": 0.2},
        "c51": _ATARI_REPLAY
        | {"min_value": -10.0, "max_value": 10.0, "exploration_fraction": 0.2, "learning_rate": 2.5e-4},
        # The paper's long sequences would leave room for few updates in this budget.
        "r2d2": _ATARI_REPLAY
        | {
            "max_abs_reward": 0.0,
            "core": "lstm",
            "core_size": 256,
            "batch_size": 16,
            "unroll_length": 20,
            "burn_in": 4,
            "n_steps": 5,
            "base_epsilon": 0.4,
            "epsilon_alpha": 7.0,
            "updates_per_step": 0.02,
            "learning_rate": 5e-4,
            "update_target_every_n_step": 100,
        },
    },
}


def preset(name: str, config_class: type[_C], /, **overrides: Any) -> _C:
    """Returns a config with a preset's settings, as in `preset("mujoco", PPOConfig, seed=2)`.

    Args:
        name: The preset, "mujoco" or "atari".
        config_class: The agent's config class.
        **overrides: Settings that win over the preset's.
    """
    return config_class(**preset_values(name, config_class) | overrides)


def preset_values(name: str, config_class: type[RunConfig]) -> dict[str, Any]:
    """Returns what a preset sets for an agent. A user's agent has the presets of the nearest one it derives from."""
    require(name.lower() in PRESETS, f"--preset must be one of {', '.join(PRESETS)}, not {name!r}")
    by_agent = PRESETS[name.lower()]
    agents = [agent for agent in lineage(config_class) if agent in by_agent]
    require(bool(agents), f"--preset={name} is not for {config_class.agent}: use it with {', '.join(by_agent)}")
    return by_agent[agents[0]]
