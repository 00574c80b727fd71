"""The settings that the runtime reads. Every agent's config derives from `RuntimeConfig`, through `RunConfig`."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from seed_rl_lite.config import wrappers
from seed_rl_lite.config.addresses import Address
from seed_rl_lite.config.fields import AUTO, About, Heading, Settings, defaults, describe, settings, unless_auto
from seed_rl_lite.errors import require

if TYPE_CHECKING:
    import gymnasium as gym

    from seed_rl_lite.envs.columns import Column
    from seed_rl_lite.envs.spaces import Spaces
    from seed_rl_lite.feeds.sizes import FeedSizes
    from seed_rl_lite.learner.add_ons import AddOn
    from seed_rl_lite.training.health_checks import Review

Activation = Literal["tanh", "relu", "elu", "silu", "relu_norm"]
Schedule = Literal["constant", "linear", "cosine"]
Switch = Literal["auto", "on", "off"]
# These depend on the machine, so they stay `auto` in the run folder, and `hardware.plan` fills them at each launch.
PLANNED = ("num_actors", "env_batch_size", "num_threads")
USUAL_SIMULATORS, _MOST_SIMULATORS = 64, 1024  # With `--serve`, the default of `--num_envs` and its limit.
MOST_ITEMS = 1024  # The limit of `--max_set_size`.
# These make or change an environment of the run's own.
_WITHOUT_SERVE = (
    *("env_name", "env_kwargs", "env_wrappers", "observation_keys", "num_action_repeats"),
    *("eval_every_frames", "eval_env_kwargs", "patience", "ray_address", "teams"),
    *("max_set_size", "action_set", "cost_limit"),
)


@settings
class RuntimeConfig(Settings):
    """The flags that every agent has, and the hooks that an agent's config may override.

    Attributes:
        agent: The name that `--agent` takes. Outside this package it is `module:Class`.
        entry_point: The agent's class, or `module:Class`. The module may be relative, as in `.agent:PPO`, and is
            imported only when a run starts, so that settings and `--help` need no TensorFlow.
        needs_actors: Whether environments are stepped. If not, the feed has its own data.
        from_datasets: Whether the spaces, and the default environment, come from `--dataset`.
        validation_loss: The metric that the agent's `validate` logs on held-out data, if it has one.
        validation_sign: -1 if a lower value of that metric is better, and 1 if a higher one is.
        validations: The number of times that a run validates.
        takes_turns: Whether the agent can learn from the players of a game who do not all move in every step.
        takes_critic_keys: Whether the agent's value functions can read keys of the observation that its policy cannot.
        takes_cost_limit: Whether the agent can hold the cost of an episode at `--cost_limit`.
        feed_sizes: The class that computes the sizes of the agent's feed. The default is that of fresh unrolls.
    """

    agent: ClassVar[str] = ""
    entry_point: ClassVar[type | str | None] = None
    needs_actors: ClassVar[bool] = True
    from_datasets: ClassVar[bool] = False
    validation_loss: ClassVar[str] = ""
    validation_sign: ClassVar[float] = -1.0
    validations: ClassVar[int] = 40
    takes_turns: ClassVar[bool] = True
    takes_critic_keys: ClassVar[bool] = False
    takes_cost_limit: ClassVar[bool] = False
    feed_sizes: ClassVar["type[FeedSizes] | None"] = None

    _run: ClassVar = Heading("Run")
    logdir: Annotated[str, About("The run folder. If it holds a run, that run resumes with its stored settings.")] = ""
    total_environment_frames: Annotated[int, About("The budget, in steps times action repeats.", least=1)] = 500_000
    target_return: Annotated[float | None, About("Stop once the last 100 episodes average this return.")] = None
    seed: Annotated[int, About("Seeds weights, environments and sampling.", least=0, most=2**63 - 1, fixed=True)] = 1
    deterministic: Annotated[bool, About("Give bit-identical weights for the same flags on one machine.")] = False
    save_checkpoint_secs: Annotated[float, About("Seconds between checkpoints. 0 saves every update.", least=0)] = 60.0
    init_checkpoint: Annotated[str, About("Start a new run from the weights of this checkpoint or run folder.")] = ""
    profile: Annotated[bool, About("Write a TensorFlow profiler trace of a few updates to the run folder.")] = False

    _environment: ClassVar = Heading("Environment")
    env_name: Annotated[str, About("A Gymnasium id, module:Id, module:callable or envpool:Task.", fixed=True)] = ""
    env_kwargs: Annotated[Mapping[str, Any], About("Arguments for the environment, as a JSON object.")] = (
        dataclasses.field(default_factory=dict)
    )
    env_wrappers: Annotated[str, About('Wrappers, innermost first: module:Class,... or [{"m:Class": {"x": 1}}].')] = ""
    observation_keys: Annotated[tuple[str, ...], About("Keep only these keys of a Dict, and its action_mask.")] = ()
    critic_keys: Annotated[
        tuple[str, ...], About("Only the value functions read these keys of a Dict. Exports lack them.", fixed=True)
    ] = AUTO
    max_set_size: Annotated[
        int,
        About(
            "The most items in a Sequence, or nodes in a Graph. A resumed run may raise it.", least=1, most=MOST_ITEMS
        ),
    ] = AUTO
    action_set: Annotated[str, About("Action i picks item i of the set with this key.", fixed=True)] = ""
    time_limits: Annotated[
        Literal["bootstrap", "terminal"], About("Whether to bootstrap at a truncation, or treat it as a termination.")
    ] = "bootstrap"
    num_action_repeats: Annotated[int, About("Hold each action for this many frames.", least=1, fixed=True)] = 1
    vectorization: Annotated[Literal["auto", "python"], About("python never uses a native vector version.")] = "auto"
    atari_mode: Annotated[
        Literal["standard", "as_registered"],
        About("as_registered adds no preprocessing or frame skip to what an Atari id has in Gymnasium.", fixed=True),
    ] = "standard"
    env_mode: Annotated[
        Literal["standard", "as_given"],
        About("as_given is how older runs read their environment: see docs/environments.md.", fixed=True),
    ] = "standard"
    info_keys: Annotated[tuple[str, ...], About("Log these keys of each episode's final info, as info/KEY.")] = ()
    cost_limit: Annotated[float | None, About("Keep the mean total cost of an episode within this.", least=0)] = None
    cost_key: Annotated[str, About("The key of info that has each step's cost, for --cost_limit.")] = "cost"

    _games: ClassVar = Heading("Games")
    teams: Annotated[
        Mapping[str, Any], About('Which players share a policy, as JSON: {"red": ["red_*"], ...}.', fixed=True)
    ] = dataclasses.field(default_factory=dict)
    competitive: Annotated[
        bool, About("Judge the run by its play against random opponents. auto tries random games to decide.")
    ] = AUTO
    past_opponents: Annotated[
        float, About("The share of games that are played against earlier policies.", least=0, most=1)
    ] = AUTO

    _actors: ClassVar = Heading("Actors")
    num_envs: Annotated[int, About("The total number of environments.", least=1, most=2**18)] = 32
    num_actors: Annotated[
        int | None, About("How many processes step environments. With 0, the learner does.", least=0, most=2**14)
    ] = AUTO
    env_batch_size: Annotated[int | None, About("The number of environments that step as one group.", least=1)] = AUTO
    actor_timeout_secs: Annotated[float, About("Replace an actor if one step takes longer than this.", above=0)] = 300.0
    max_actor_restarts: Annotated[int, About("End the run if an actor fails more times in a row.", least=0)] = 10
    ray_address: Annotated[str, About("Place the actors on this running Ray cluster: host:port, or auto.")] = ""
    serve: Annotated[str, About("Train on up to --num_envs simulators that connect to this HOST:PORT.")] = ""

    _network: ClassVar = Heading("Network")
    mlp_sizes: Annotated[tuple[int, ...], About("The widths of the hidden layers.", least=1, fixed=True)] = (64, 64)
    activation: Annotated[Activation, About("The activation of the hidden layers.", fixed=True)] = "tanh"
    cnn: Annotated[
        Literal["small", "nature", "impala", "grid"],
        About("The image encoder. auto is grid for a board, and otherwise nature.", fixed=True),
    ] = AUTO
    image_channels: Annotated[
        Literal["auto", "first", "last", "widest"],
        About("Where images and grids have their channels. widest takes the longest axes as sides.", fixed=True),
    ] = "auto"
    core: Annotated[Literal["none", "lstm", "gru"], About("The recurrent core.", fixed=True)] = "none"
    core_size: Annotated[int, About("The number of units in the recurrent core.", least=1, fixed=True)] = 64
    use_last_action: Annotated[bool, About("Give the network its previous action.", fixed=True)] = False
    use_last_reward: Annotated[bool, About("Give the network the previous reward.", fixed=True)] = False
    use_time_step: Annotated[bool, About("Give the network the step number within the episode.", fixed=True)] = False
    normalize_observations: Annotated[bool, About("Standardise observations other than images.", fixed=True)] = True
    normalize_images: Annotated[bool, About("Standardise images by their running statistics.", fixed=True)] = AUTO

    _learning: ClassVar = Heading("Learning")
    unroll_length: Annotated[int, About("The number of steps in an unroll.", least=1)] = 32
    batch_size: Annotated[int, About("The number of unrolls in an update.", least=1)] = 32
    discounting: Annotated[float, About("The discount factor, gamma.", least=0, most=1)] = 0.99
    max_abs_reward: Annotated[float, About("Clip rewards to this size for learning. 0 does not clip.", least=0)] = 0.0
    max_policy_lag: Annotated[
        int | None, About("How many updates old data may be. 0 is on-policy; none acts one round ahead.", least=0)
    ] = None
    optimizer: Annotated[Literal["adam", "adamw", "rmsprop"], About("The optimizer.", fixed=True)] = "adam"
    learning_rate: Annotated[float, About("The initial learning rate.", least=0)] = 3e-4
    learning_rate_schedule: Annotated[Schedule, About("How the learning rate decays to 0 over the budget.")] = "linear"
    clip_norm: Annotated[float | None, About("Clip the gradient to this global norm. none does not.", least=0)] = 0.5
    weight_decay: Annotated[float | None, About("The weight decay of adamw. none means 0.01.", least=0)] = None

    _evaluation: ClassVar = Heading("Evaluation during training")
    eval_every_frames: Annotated[
        int, About("Frames between greedy evaluations. With 0, only a competitive game has any.", least=0)
    ] = 0
    eval_episodes: Annotated[int, About("The number of episodes in each evaluation.", least=1)] = AUTO
    eval_env_kwargs: Annotated[Mapping[str, Any], About("Arguments that override --env_kwargs in evaluations.")] = (
        dataclasses.field(default_factory=dict)
    )
    patience: Annotated[int | None, About("Stop after this many evaluations without improvement.", least=1)] = None

    _compute: ClassVar = Heading("Compute")
    device: Annotated[str, About("auto, cpu, gpu or gpu:1. A list such as gpu:0,gpu:1 splits each batch.")] = "auto"
    xla: Annotated[Switch, About("Compile with XLA. auto does, except for convolutions on a CPU.")] = "auto"
    onednn: Annotated[Switch, About("Use oneDNN's CPU kernels. auto does, unless TF_ENABLE_ONEDNN_OPTS=0.")] = "auto"
    num_threads: Annotated[int | None, About("TensorFlow's threads for one operation.", least=1, most=4096)] = AUTO
    mixed_precision: Annotated[bool, About("Compute the encoders in bfloat16. The rest stays in float32.")] = False

    def __init_subclass__(cls) -> None:
        importable = cls.__module__ != "__main__" and "<" not in cls.__qualname__
        # A script's variant of an agent keeps that agent's name, under which the commands can still open it.
        own_name = importable or "entry_point" in vars(cls) or not cls.agent
        if own_name and not cls.__module__.startswith("seed_rl_lite."):
            cls.agent = f"{cls.__module__}:{cls.__qualname__}"

    def __post_init__(self) -> None:
        object.__setattr__(self, "env_wrappers", wrappers.flag_text(wrappers.parsed(self.env_wrappers)))
        super().__post_init__()

    def implied_defaults(self, spaces: "Spaces") -> dict[str, Any]:
        """Returns a value for each setting that this class declares as `AUTO`, by name.

        They fill only the settings that are still `auto`. Those of the base classes apply too, without `super()`.
        """
        competitive = self.competitive is True
        return {
            "cnn": "nature",
            "normalize_images": False,
            "critic_keys": (),
            "competitive": False,
            "past_opponents": 0.3 * (competitive and self.takes_turns),
            "eval_episodes": 100 if competitive else 10,
        } | ({"max_set_size": spaces.set_options.size} if spaces.set_options else {})

    def check(self) -> None:
        """Raises a `UserError` if the resolved settings do not go together."""
        size, actors = unless_auto(self.env_batch_size) or 1, unless_auto(self.num_actors)
        require(self.num_envs % size == 0, f"--env_batch_size={size} must divide --num_envs={self.num_envs}")
        require(
            (actors or 0) <= self.num_envs // size,
            f"--num_actors={actors} is more than the {self.num_envs // size} groups of environments: lower it or "
            "--env_batch_size, or raise --num_envs",
        )
        require(not self.ray_address or actors != 0, "--ray_address needs actors: set --num_actors above 0")
        require(
            self.ray_address.lower() in ("", "auto") or self.ray_address.rpartition(":")[2].isdigit(),
            f"--ray_address must be host:port or auto, not {self.ray_address!r}; start the cluster yourself",
        )
        require(self.optimizer == "adamw" or not self.weight_decay, "--weight_decay needs --optimizer=adamw")
        require(len(devices_of(self)) <= self.batch_size, "--batch_size must be at least the number of devices")
        require(len(devices_of(self)) < 2 or self.xla != "on", "--xla=on needs a single --device")
        require(
            self.takes_critic_keys or not self.critic_keys,
            f"{self.agent} has no separate critic for --critic_keys: use ppo, vtrace, a2c, vpg, trpo, sac or ddpg",
        )
        require(
            not self.action_set or not (self.use_last_action or self.num_action_repeats > 1),
            "with --action_set, an action means another item in the next step: leave out --use_last_action and "
            "--num_action_repeats",
        )
        limited = self.cost_limit is not None
        require(
            self.takes_cost_limit or not limited, f"{self.agent} cannot keep a --cost_limit: use ppo, vtrace or sac"
        )
        require(limited or self.cost_key == "cost", "--cost_key needs --cost_limit")
        require(
            not limited or self.target_return is None,
            "--target_return could stop the run while it breaks --cost_limit: use --patience instead",
        )
        evaluates = bool(self.eval_every_frames or self.validation_loss or self.competitive or limited)
        require(not self.patience or evaluates, "--patience needs --eval_every_frames")
        require(not self.eval_env_kwargs or evaluates, "--eval_env_kwargs needs --eval_every_frames")

    @classmethod
    def handles(cls, spaces: "Spaces") -> bool:
        """Returns whether the agent can act in this action space."""
        return True

    def check_environment(self, spaces: "Spaces", make_env: "Callable[[], gym.Env]") -> None:
        """Raises a `UserError` if the agent cannot train on this environment with these settings."""

    def columns(self) -> "Mapping[str, Column]":
        """Returns what each step should store beside its observation, action and reward, by name."""
        return {}

    def make_add_ons(self) -> "Sequence[AddOn]":
        """Returns the add-ons that these settings ask for."""
        return ()

    def image_encoder(self) -> Callable[..., Any] | None:
        """Returns what makes the encoder of an image that an add-on trains, or None if the agent has its own CNN."""
        return None

    def concerns(self, review: "Review") -> Mapping[str, str]:
        """Returns warnings about how the run is going. The warning under each key is shown only once."""
        return {}

    def unread(self, spaces: "Spaces", custom_encoder: bool) -> set[str]:
        """Returns the `fixed` settings in which an `--init_checkpoint` may differ without changing its meaning."""
        unread = {"env_name", "num_action_repeats", "atari_mode", "env_mode", "seed", "optimizer", "teams"}
        # Where these matter, the weights have other shapes, and the checkpoint is refused for that.
        unread |= {"cnn", "mlp_sizes", "core_size", "normalize_observations", "normalize_images"}
        return unread | ({"activation"} if custom_encoder or not self.mlp_sizes else set())


def check_serving(config: RuntimeConfig) -> None:
    """Raises a `UserError` if a setting does not go with `--serve`. The settings need not be resolved."""
    Address.parse(config.serve, "--serve")
    require(config.needs_actors, f"{config.agent} learns from datasets alone: leave out --serve")
    usual = defaults(type(config))
    for name in _WITHOUT_SERVE:
        require(
            getattr(config, name) == usual[name],
            f"--{name} needs an environment of the run's own, and with --serve it has none: leave out one of them",
        )
    require(not config.deterministic, "simulators keep their own time, so --serve cannot be --deterministic: drop one")
    require(
        not unless_auto(config.num_actors) and unless_auto(config.env_batch_size) in (None, 1),
        "with --serve, each simulator steps itself: leave out --num_actors and --env_batch_size",
    )
    require(
        config.num_envs <= _MOST_SIMULATORS, f"--serve takes at most {_MOST_SIMULATORS:,} simulators: lower --num_envs"
    )


def values_of(config: RuntimeConfig) -> dict[str, Any]:
    """Returns the agent's name and every setting, as a run stores them."""
    return {"agent": config.agent} | {name: getattr(config, name) for name in describe(type(config))}


def lineage(cls: type[RuntimeConfig]) -> list[str]:
    """Returns the name of a config's agent, then the names of the agents that it derives from."""
    return list(dict.fromkeys(base.agent for base in cls.__mro__ if issubclass(base, RuntimeConfig) and base.agent))


def is_same_agent(cls: type[RuntimeConfig], stored_name: str) -> bool:
    """Returns whether `cls` is, or derives from, a run's agent. A class may run from a script or be imported."""
    return stored_name.rpartition(":")[2] in (name.rpartition(":")[2] for name in lineage(cls))


def asks_for_memory(config: RuntimeConfig) -> bool:
    """Returns whether the network flags make the policy depend on earlier steps of the episode."""
    return config.core != "none" or config.use_last_action or config.use_time_step


def cost_key_of(config: RuntimeConfig) -> str | None:
    """Returns the key of `info` that has the cost, or None if the run has no limit."""
    return None if config.cost_limit is None else config.cost_key


def devices_of(config: RuntimeConfig) -> list[str]:
    """Returns the devices that `--device` names, such as "GPU:0". The list is empty for `auto`."""
    names = [name.strip().lower() for name in config.device.split(",")]
    found = [re.fullmatch(r"/?(?:device:)?(cpu|gpu)(?::(\d\d?))?", name) for name in names]
    devices = [f"{match[1].upper()}:{int(match[2] or 0)}" for match in found if match]
    require(
        names == [AUTO] or len(set(devices)) == len(names),
        f"--device must be auto, or different devices like cpu, gpu or gpu:0,gpu:1, not {config.device!r}",
    )
    return devices
