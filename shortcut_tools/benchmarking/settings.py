"""The settings of `shortcut benchmark`."""

from dataclasses import dataclass
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import setting
from shortcut_core.methods.distillation.settings import DeployConfig
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_tools.benchmarking.entries import STANDARD, entry_named
from shortcut_tools.benchmarking.tasks import all_tasks
from shortcut_tools.settings import ToolSettings


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings(DeployConfig, RepairConfig, ToolSettings):
    """The settings of `benchmark`, less those of the methods."""

    dataset: str = setting(
        "tasks", "Not used: give your own data in --tasks.", changes_results=False
    )
    tasks: tuple[str, ...] = setting(
        (),
        "Names from `shortcut list tasks`, or paths of your own data. Default: every standard "
        "task whose data is under --data_dir.",
    )
    methods: tuple[str, ...] = setting(
        STANDARD,
        "Any method, small or unbiased. NAME+groups, +examples, +remove, +images, +unlabeled, "
        "+rare and +random also see what docs/results/benchmark.md says.",
    )
    deploy: str = setting("mobilenet", "The network of the entry `small`, as in `fix`.")
    seeds: int = setting(3, "Repeats with this many seeds, for confidence intervals.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise UserError("--methods is empty. `shortcut list methods` has the names.")
        names = dict.fromkeys(entry_named(name).name for name in self.methods)
        object.__setattr__(self, "methods", tuple(names))
        for task in self.tasks:
            if task not in all_tasks() and not Path(task).expanduser().exists():
                raise UserError(
                    f"--tasks has {task!r}, which is neither a path that exists nor a task. "
                    "`shortcut list tasks` has the names."
                )
