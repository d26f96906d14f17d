"""The flat settings of a command, made of the small configurations."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.config import ModelConfig, RuntimeConfig, TrainConfig, execution, setting
from shortcut_core.data_config import DataConfig


@dataclass(frozen=True, kw_only=True)
class RunSettings(RuntimeConfig, DataConfig):
    """What every verb that writes a run folder takes."""

    command: ClassVar[str] = ""

    preset: str = execution("cpu", "smoke, cpu, paper, best, or the path of a flag file.")
    out: str = execution("", "The run folder. Default: under runs/, named after the settings.")
    seed: int = setting(0, "Seed of weights, data order and noise.", low=0)


@dataclass(frozen=True, kw_only=True)
class Settings(TrainConfig, ModelConfig, RunSettings):
    """What every verb that trains takes."""

    keeps_pretrained_head: ClassVar[bool] = True

    seeds: int = setting(1, "Repeats with this many seeds, for confidence intervals.", low=1)

    @property
    def all_seeds(self) -> range:
        """The seeds that the run repeats with."""
        return range(self.seed, self.seed + self.seeds)
