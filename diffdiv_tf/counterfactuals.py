"""Draws, caches and exports the diffusion model's samples."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from diffdiv_tf.diffusion import SNAPSHOT
from diffdiv_tf.sampling import denoised, image_drawer, starting_noise
from diffdiv_tf.settings import DiffDivConfig
from diffdiv_tf.solvers import SOLVER_VERSION
from diffdiv_tf.unet import build_unet
from shortcut_core.base.progress import bar
from shortcut_core.base.rows import Rows, concatenated, slices
from shortcut_core.runs.export import export_once, write_saved_model
from shortcut_core.runtime.stages import Stage, Workspace
from shortcut_core.training.checkpoints import load_variables

_BLOCK = 250


class Sampler:
    """Draws samples from any snapshot of one diffusion model.

    The first n samples of a seed are the same however many are drawn.
    """

    def __init__(
        self,
        workspace: Workspace,
        snapshots: Mapping[int, Stage],
        shape: tuple[int, ...],
        settings: DiffDivConfig,
    ) -> None:
        self.snapshots, self._workspace, self._steps = snapshots, workspace, settings.ddim_steps
        self._build = partial(build_unet, shape, settings.unet)
        with workspace.devices.strategy.scope():
            self._model = self._build()
        self._solver = settings.solver
        self._draw = image_drawer(self._model, workspace.devices, self._steps, self._solver)
        self._solver_key = f"{self._steps}{self._solver}{SOLVER_VERSION}"

    def key(self, fidelity: int, count: int, seed: int) -> str:
        """A cache key for the result of `images` with the same arguments."""
        return f"{self.snapshots[fidelity].key}-{self._solver_key}-{seed}-{count}"

    def images(self, fidelity: int, count: int, seed: int) -> Rows:
        """uint8 samples. The exported sampler gives the same ones for this count and seed."""
        stage = self.snapshots[fidelity]

        def draw(block: slice) -> Iterator[np.ndarray]:
            load_variables(stage.path(SNAPSHOT), self._model.weights)
            with self._workspace.devices.stopwatch.timed("inference"):
                yield self._draw(seed, np.arange(block.start, block.stop))

        return concatenated(
            [
                stage.rows(
                    f"samples-{self._solver_key}-{seed}-{b.start}-{b.stop}.npy", partial(draw, b)
                )
                for b in bar(slices(count, _BLOCK), f"sampling at fidelity {fidelity}")
            ]
        )

    def restored(self, fidelity: int) -> keras.Model:
        """The snapshot's denoiser, built outside any distribution strategy."""
        model = self._build()
        load_variables(self.snapshots[fidelity].path(SNAPSHOT), model.weights)
        return model

    def export(self, fidelity: int) -> None:
        """Writes the run's `sampler`, a SavedModel of one snapshot."""

        def write(folder: Path) -> None:
            model = self.restored(fidelity)

            def serve(count: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
                shape = model.output_shape[1:]
                noise = starting_noise(tf.fill([count], seed), tf.range(count), shape)
                return {"images": denoised(model, noise, self._steps, self._solver)}

            specs = [tf.TensorSpec((), tf.int32, name=name) for name in ("count", "seed")]
            write_saved_model(folder, model, {"serving_default": (serve, specs)})

        key = self.key(fidelity, count=0, seed=0)
        export_once(self._workspace, self._workspace.folder / "sampler", key, write)
