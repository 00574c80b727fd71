"""What ale-py's vector environment needs in order to report whole, unclipped games."""

from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from seed_rl_lite.settings import require

# With these, an observation is the plain colour screen.
SCREEN_ARGUMENTS = {"grayscale": False, "stack_num": 1, "img_height": 210, "img_width": 160}


def is_atari(spec: EnvSpec) -> bool:
    return str(spec.vector_entry_point).startswith("ale_py.")


def vector_arguments(kwargs: Mapping[str, Any], repeats: int) -> dict[str, Any]:
    require(
        not kwargs.get("reward_clipping") and not kwargs.get("episodic_life"),
        "reward_clipping and episodic_life in --env_kwargs would falsify the logged scores: leave them out, "
        "and clip rewards with --max_abs_reward=1",
    )
    # Actors are the unit of parallelism. The emulator repeats actions itself, pooling the last two frames.
    return {
        "num_threads": 1,
        **({"frameskip": repeats} if repeats > 1 else {}),
        **kwargs,
        "reward_clipping": False,
    }
