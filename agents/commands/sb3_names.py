"""Tells users who type an argument of Stable-Baselines3 what to use here, as docs/from-stable-baselines3.md does."""

from collections.abc import Collection, Mapping

from seed_rl_lite.config.fields import defaults
from seed_rl_lite.errors import require

_PAGE = "docs/from-stable-baselines3.md"
# Each entry has some of their names, a flag that the agent must have, and the advice. The first that applies is given.
_ADVICE = (
    ("total_timesteps n_timesteps", "", "use --total_environment_frames, which counts steps times action repeats"),
    ("gamma", "", "use --discounting"),
    ("env env_id", "", "use --env_name"),
    ("algo", "", "use --agent"),
    ("n_envs", "", "use --num_envs"),
    ("max_grad_norm", "", "use --clip_norm"),
    ("tensorboard_log", "", "every run writes TensorBoard events to its --logdir"),
    ("use_sde sde_sample_freq", "", "state-dependent exploration is not available"),
    ("policy", "", "the network follows from the observation space, so leave it out"),
    ("policy_kwargs", "", "use --mlp_sizes, --activation, --cnn and --optimizer"),
    ("net_arch", "", "use --mlp_sizes"),
    ("activation_fn", "", "use --activation"),
    ("features_extractor_class", "", "use --cnn, or pass an encoder from Python"),
    ("optimizer_class", "", "use --optimizer"),
    ("use_rms_prop", "", "use --optimizer=rmsprop"),
    ("norm_obs clip_obs", "", "--normalize_observations is on by default, and clips at 10"),
    ("eval_freq", "", "set --eval_every_frames to eval_freq times n_envs times action repeats"),
    ("n_eval_episodes", "", "use --eval_episodes"),
    ("best_model_save_path", "", "every run exports its best policy to best_model in its --logdir"),
    ("max_no_improvement_evals", "", "use --patience"),
    ("reward_threshold", "", "use --target_return, which checks the training return"),
    ("save_freq", "", "use --save_checkpoint_secs, which counts seconds"),
    ("n_steps", "lambda_", "use --unroll_length"),
    ("n_epochs", "num_epochs", "use --num_epochs"),
    ("gae_lambda", "lambda_", "use --lambda_"),
    ("clip_range", "clip_epsilon", "use --clip_epsilon"),
    ("clip_range_vf", "value_clip", "use --value_clip, which is in normalised units"),
    ("ent_coef", "lambda_", "use --entropy_cost"),
    ("ent_coef", "entropy_cost", "the temperature is always tuned, and --entropy_cost is its initial value"),
    ("vf_coef", "baseline_cost", "set --baseline_cost to twice the value"),
    ("normalize_advantage", "normalize_advantages", "use --normalize_advantages"),
    ("share_features_extractor", "towers", "use --towers=shared or --towers=separate"),
    ("log_std_init", "initial_std", "set --initial_std to exp(log_std_init)"),
    ("norm_reward", "scale_rewards", "the nearest is --scale_rewards"),
    ("buffer_size", "replay_buffer_size", "use --replay_buffer_size"),
    ("learning_starts", "replay_buffer_min_size", "use --replay_buffer_min_size"),
    (
        "train_freq gradient_steps",
        "updates_per_step",
        "set --updates_per_step to gradient_steps / (train_freq * n_envs)",
    ),
    ("tau", "polyak", "set --polyak to 1 - tau"),
    ("tau", "update_target_every_n_step", "the target network is a full copy, made --update_target_every_n_step"),
    ("target_update_interval", "polyak", "the target networks move by --polyak, and have no interval"),
    (
        "target_update_interval",
        "update_target_every_n_step",
        "set --update_target_every_n_step to the value times --updates_per_step",
    ),
    ("exploration_final_eps", "final_epsilon", "use --final_epsilon"),
    ("exploration_initial_eps", "final_epsilon", "epsilon always starts at 1"),
    ("action_noise", "exploration_noise", "use --exploration_noise, the standard deviation of Gaussian noise"),
    ("target_policy_noise", "target_noise", "use --target_noise"),
    ("n_sampled_goal", "hindsight_ratio", "set --hindsight_ratio to n / (n + 1)"),
    ("goal_selection_strategy", "hindsight_strategy", "use --hindsight_strategy"),
    ("save_replay_buffer", "save_replay", "the buffer is saved with the newest checkpoint by default"),
)


def hints(agent: str, known: Collection[str]) -> dict[str, str]:
    """Returns the error message for each of Stable-Baselines3's names, given the flags that the agent has."""
    rows = [(name, needed, advice) for names, needed, advice in _ADVICE for name in names.split()]
    fitting = {name: advice for name, needed, advice in reversed(rows) if not needed or needed in known}
    return {
        name: f"--{name} is Stable-Baselines3's name: {fitting.get(name, f'{agent} has no equivalent; see {_PAGE}')}"
        for name, _, _ in rows
        if name not in known
    }


def check(texts: Mapping[str, str], config_class: type) -> None:
    """Refuses an `--n_steps` that would have no effect, since it then most likely means the length of a rollout."""
    usual = defaults(config_class)
    unused = usual.get("advantage_estimator", "n_step") != "n_step" and "advantage_estimator" not in texts
    require(
        not unused or texts.get("n_steps", str(usual.get("n_steps"))) == str(usual.get("n_steps")),
        "--n_steps has no effect without --advantage_estimator=n_step: for Stable-Baselines3's n_steps, use "
        "--unroll_length",
    )
