import keras
import numpy as np
import pytest
import tensorflow as tf

from diffdiv_tf import DiffDivSettings
from diffdiv_tf.diffusion import SNAPSHOT, train_snapshots
from diffdiv_tf.ensemble import UNLABELLED, Ensemble, EnsembleLearner
from diffdiv_tf.objectives import OBJECTIVES
from diffdiv_tf.unet import build_unet
from helpers import bars, slow, smooth_network
from shortcut_core.config.presets import resolve
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Split
from shortcut_core.models.architectures import BUILDERS
from shortcut_core.training.checkpoints import load_variables, save_variables
from shortcut_core.training.network import Network

NETWORK = Network(lambda: smooth_network((12, 12, 1), 3, batch_norm=True), "smooth")


def batch_of(images, labels, real):
    labels = np.where(np.arange(len(labels)) < real, labels, UNLABELLED)
    return {"images": images / np.float32(255), "labels": np.int32(labels)}


@pytest.mark.parametrize(
    ("objective", "block_size"), [("div", 0), ("div", 2), ("kl", 1), (None, 2)]
)
def test_each_member_s_update_is_that_of_a_separate_adam(one_cpu, objective, block_size):
    ensemble = Ensemble(NETWORK, 3, 0, one_cpu, block_size=block_size)
    members = ensemble.member_models(range(3))
    optimizers = [keras.optimizers.Adam(0.01) for _ in members]
    learner = EnsembleLearner(ensemble, objective, 2.0, TrainConfig(learning_rate=0.01))
    for step in range(3):
        batch = batch_of(*bars(11 - step, seed=step), real=6)
        with tf.GradientTape() as tape:
            logits = [member(batch["images"], training=True) for member in members]
            entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            loss = sum(entropy(batch["labels"][:6], z[:6]) for z in logits) / 3
            if objective:
                loss += 2 * OBJECTIVES[objective](tf.nn.softmax(tf.stack(logits, 1)[6:]))
        gradients = tape.gradient(loss, [member.trainable_variables for member in members])
        for member, optimizer, gradient in zip(members, optimizers, gradients, strict=True):
            optimizer.apply(gradient, member.trainable_variables)
        assert float(learner.step(batch)["loss"]) == pytest.approx(float(loss), abs=1e-5)
    for ours, theirs in zip(ensemble.member_models(range(3)), members, strict=True):
        for a, b in zip(ours.get_weights(), theirs.get_weights(), strict=True):
            np.testing.assert_allclose(a, b, atol=2e-5)
    expected = np.stack([member(batch["images"]) for member in members], 1)
    np.testing.assert_allclose(ensemble.logits(batch), expected, atol=1e-3)
    assert not np.allclose(expected[:, 0], expected[:, 1], atol=0.05)


def test_a_checkpoint_resumes_under_another_grouping(one_cpu, tmp_path):
    ensembles = [Ensemble(NETWORK, 3, seed, one_cpu, block_size=seed + 2) for seed in (0, 1)]
    first, second = (
        EnsembleLearner(e, "l2", 1.0, TrainConfig(learning_rate=0.01)) for e in ensembles
    )
    batch = batch_of(*bars(10), real=5)
    first.step(batch)
    save_variables(tmp_path / "state.npz", first.variables)
    load_variables(tmp_path / "state.npz", second.variables)
    first.step(batch), second.step(batch)
    np.testing.assert_allclose(*(ensemble.logits(batch) for ensemble in ensembles), atol=1e-5)


@slow
def test_the_paper_preset_builds_its_networks_and_they_take_steps(workspace):
    settings = resolve(
        DiffDivSettings, {"preset": "paper", "diffusion_batch_size": 2, "fidelity_unit": "steps"}
    )
    assert (settings.members, settings.ddim_steps, settings.weight) == (100, 250, 0.5)
    images, labels = bars(6, size=settings.image_size, channels=3)
    stages = train_snapshots(workspace, Split.of(images, labels), settings, 0, [2])
    unet = build_unet(images.shape[1:], settings.unet)
    assert np.isfinite(load_variables(stages[2].path(SNAPSHOT), unet.weights)[-1]["loss"])
    assert unet.count_params() == pytest.approx(9e6, rel=0.05)

    network = Network(lambda: BUILDERS[settings.network](images.shape[1:], 3), "")
    ensemble = Ensemble(network, 2, 0, workspace.devices, block_size=1)
    assert ensemble.blocks[0].weights.shape[1] == 11_176_512 + 513 * 3  # The published count.
    learner = EnsembleLearner(
        ensemble, settings.objective, settings.weight, TrainConfig(learning_rate=1e-4)
    )
    losses = [float(learner.step(batch_of(images, labels, real=3))["loss"]) for _ in range(3)]
    assert losses[2] < losses[0]
