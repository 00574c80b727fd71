from typing import TYPE_CHECKING, Annotated, Any

from seed_rl_lite.envs import datasets
from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.source import EnvFactory, EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.config import DatasetConfig
from seed_rl_lite.runs.config import Criterion
from seed_rl_lite.settings import About, given, require, settings

from ..parts.config import RunConfig

if TYPE_CHECKING:
    from seed_rl_lite.runs.served import LoadedPolicy

HELD_OUT = "losses/held_out"
_ASSESSMENTS, _EVALUATIONS = 40, 4  # In a run.
_PASSES = 100  # Over the data, in a default budget that is then kept within these bounds:
_BUDGETS, _BUDGETS_WITH_IMAGES = (1_000_000, 10_000_000), (200_000, 2_000_000)


@settings
class BCConfig(DatasetConfig, RunConfig):
    agent = "bc"
    entry_point = ".agent:BC"
    title = "Cloning"
    needs_actors = False

    total_environment_frames: int = 1_000_000
    batch_size: int = 64
    unroll_length: int = 4
    learning_rate: float = 3e-3
    held_out_fraction: Annotated[
        float, About("The share of each dataset's episodes that only judges the policy.", least=0, most=0.5)
    ] = 0.1
    context_episodes: Annotated[
        int, About("Learn to imitate from up to this many episodes of a task; each dataset is then a task.", least=0)
    ] = 0
    context_steps: Annotated[int, About("How many steps of each such episode an update draws.", least=1)] = 32
    embedding_size: Annotated[int, About("Of the task that those episodes show.", least=1, fixed=True)] = 16

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        opened = self.datasets()
        least, most = _BUDGETS_WITH_IMAGES if has_images(spaces) else _BUDGETS
        steps = min(max(_PASSES * sum(dataset.steps for dataset in opened), least), most)
        implied: dict[str, Any] = {"total_environment_frames": steps * self.num_action_repeats}
        implied |= {"learning_rate": 5e-4} if has_images(spaces) else {}
        implied |= {"batch_size": 32, "unroll_length": 8} if self.context_episodes else {}
        if self.context_episodes and "optimizer" not in given(self):  # Or it learns its tasks by heart.
            implied |= {"optimizer": "adamw", "weight_decay": 0.3}
        implied |= {"batch_size": 16, "unroll_length": 32} if self.core != "none" else {}
        return super().implied_defaults(spaces) | implied

    @property
    def criterion(self) -> Criterion:
        return super().criterion if self.eval_every_frames else Criterion(HELD_OUT, sign=-1.0)

    @property
    def frames_between_evaluations(self) -> int:
        return self.eval_every_frames or max(1, self.total_environment_frames // _EVALUATIONS)

    @property
    def frames_between_assessments(self) -> int:
        return max(1, self.total_environment_frames // _ASSESSMENTS)

    def source(self, factory: EnvFactory | None = None, first_release: bool = False) -> EnvSource:
        return datasets.source_of(self.dataset, self, factory)

    def brief(self, policy: "LoadedPolicy") -> None:
        if self.context_episodes:
            policy.imitate(datasets.Dataset(self.dataset[0], self.observation_keys).examples(self.context_episodes))

    def check(self) -> None:
        super().check()
        require(bool(self.dataset), "bc learns from a dataset: pass --dataset, with an id from `minari list local`")
        require(self.curiosity == "none", "bc learns from no reward, so it cannot use --curiosity")
        require(self.target_return is None, "bc plays no episodes to meet --target_return: use --patience")
        require(
            not self.context_episodes or len(self.dataset) > 1,
            "--context_episodes learns across tasks: list a dataset for each, as in --dataset=a-v0,b-v0",
        )
