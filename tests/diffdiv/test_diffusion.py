import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from diffdiv_tf import DiffDivSettings
from diffdiv_tf.counterfactuals import Sampler
from diffdiv_tf.diffusion import SNAPSHOT, diffusion_loss, noising_batch, train_snapshots
from diffdiv_tf.sampling import image_drawer
from diffdiv_tf.solvers import sample_ddim, sample_multistep
from diffdiv_tf.unet import build_unet, upsampled
from helpers import bars, python, slow
from shortcut_core.data.dataset import Split
from shortcut_core.runtime.stages import Workspace

pytestmark = pytest.mark.saved_models

MEAN, DEVIATION = 0.3, 0.5


def gaussian_denoiser(noisy, times):
    """E[x | z_t] for x ~ N(MEAN, DEVIATION^2)."""
    alpha, sigma = tf.cos(np.pi / 2 * times), tf.sin(np.pi / 2 * times)
    return MEAN + alpha * DEVIATION**2 / (alpha**2 * DEVIATION**2 + sigma**2) * (
        noisy - alpha * MEAN
    )


@pytest.mark.parametrize("steps", [1, 4, 250])
def test_ddim_equals_its_closed_form_on_gaussian_data(steps):
    noise = np.linspace(-2, 2, 9)
    angles = np.linspace(np.pi / 2, 0, steps + 1)
    points = np.stack([DEVIATION * np.cos(angles), np.sin(angles)], 1)
    gain = np.prod((points[1:] * points[:-1]).sum(1) / (points[:-1] ** 2).sum(1))
    sampled = sample_ddim(gaussian_denoiser, tf.constant(noise), steps)
    np.testing.assert_allclose(sampled, MEAN + gain * noise, atol=1e-9)
    if steps == 250:  # Near the limit, it is the exact map from noise to data.
        np.testing.assert_allclose(sampled, MEAN + DEVIATION * noise, atol=0.01)


def test_the_multistep_solver_is_of_second_order_where_ddim_is_of_first():
    noise = tf.constant(np.linspace(-2, 2, 9))

    def errors(solver):
        exact = MEAN + DEVIATION * noise
        return [np.abs(solver(gaussian_denoiser, noise, n) - exact).max() for n in (25, 50, 100)]

    first, second = errors(sample_ddim), errors(sample_multistep)
    assert first[1] / first[2] == pytest.approx(2, abs=0.1)
    assert second[1] / second[2] > 3.5
    assert second[0] < first[1]


def test_a_seed_gives_the_same_samples_with_xla_and_in_shards(one_cpu):
    noisy, times = keras.Input((64, 64, 1)), keras.Input(())
    model = keras.Model([noisy, times], keras.ops.tanh(noisy))
    draw, numbers = image_drawer(model, one_cpu, 2), np.arange(20)
    plain = draw(3, numbers).astype(int)
    assert len(np.unique(plain, axis=0)) == 20
    np.testing.assert_array_equal(draw(3, numbers[::-1]), plain[::-1])
    compiled = image_drawer(model, dataclasses.replace(one_cpu, xla=True), 2)
    np.testing.assert_allclose(compiled(3, numbers[:8]), plain[:8], atol=1)


@pytest.mark.parametrize("cap", [0, 4])
def test_the_loss_is_equation_3(cap):
    batch = noising_batch(bars(20)[0], 0, np.random.default_rng(0))
    angles = np.pi / 2 * batch["times"][:, None, None, None].astype(float)
    noisy = np.cos(angles) * batch["images"] + np.sin(angles) * batch["noise"]
    weights = np.minimum(1 / np.sin(angles) ** 2, cap or np.inf)
    loss = diffusion_loss(lambda inputs, training: inputs[0] / 2, batch, cap)["loss"]
    np.testing.assert_allclose(
        loss, (weights * (batch["images"] - noisy / 2) ** 2).mean((1, 2, 3)), 1e-3
    )


def test_times_are_the_thousand_steps_and_no_two_images_share_noise():
    batch = noising_batch(np.zeros((20_000, 2, 2, 1), np.uint8), 0, np.random.default_rng(0))
    np.testing.assert_allclose(np.unique(batch["times"]), np.arange(1, 1001) / 1000, rtol=1e-6)
    assert len(np.unique(batch["noise"], axis=0)) == 20_000


def test_the_unet_takes_any_size_and_is_local_in_its_upsampling():
    model = build_unet((13, 22, 1), "small")
    assert model.output_shape == (None, 13, 22, 1)
    rng = np.random.default_rng(0)
    model.set_weights(
        [
            w if w.any() or w.ndim < 4 else 0.02 * rng.normal(size=w.shape)
            for w in model.get_weights()
        ]
    )
    # On a blank image, the spike would set GroupNorm's statistics, and so reach everywhere.
    image = np.repeat(rng.normal(size=(1, 13, 22, 1)).astype(np.float32), 2, 0)
    image[1, 10, 3] += 5
    change = np.abs(np.diff(model([image, np.ones(2)]), axis=0))[0, :, :, 0]
    assert change[8:, :8].mean() > 3 * change[:4, 16:].mean()


def test_upsampling_turns_each_position_into_the_square_at_its_place():
    inputs = keras.Input((3, 5, 4))
    model = keras.Model(inputs, upsampled(inputs, 2, 3))
    features = np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32)
    kernel, bias = model.get_weights()
    expected = tf.nn.depth_to_space(features @ kernel[0, 0] + bias, 2)
    np.testing.assert_allclose(model(features), expected, atol=1e-5)


@slow
def test_the_model_restores_in_a_new_process_and_gives_the_same_samples(
    workspace, tmp_path, shallow_unet
):
    settings, train = DiffDivSettings(ddim_steps=3, diffusion_batch_size=8), Split.of(*bars(20))
    snapshots = train_snapshots(workspace, train, settings, 0, [2, 5])
    sampler = Sampler(workspace, snapshots, (12, 12, 1), settings)
    images = sampler.images(5, 6, 7)[:].astype(int)
    assert len(np.unique(images, axis=0)) == 6
    assert np.abs(sampler.images(2, 6, 7)[:] - images).max() > 1
    sampler.export(5)
    python(
        "-c",
        "import sys, pathlib, numpy as np, tensorflow as tf\n"
        "serve = tf.saved_model.load(f'{sys.argv[1]}/sampler').signatures['serving_default']\n"
        "served = serve(count=tf.constant(4), seed=tf.constant(7))['images']\n"
        "from diffdiv_tf import sampling, unet\n"
        "from shortcut_core.training.checkpoints import load_variables\n"
        "from helpers import shallow_denoiser\n"
        "with shallow_denoiser(): model = unet.build_unet((12, 12, 1), 'small')\n"
        "load_variables(pathlib.Path(sys.argv[2]), model.weights)\n"
        "noise = sampling.starting_noise(tf.fill([6], 7), tf.range(6), (12, 12, 1))\n"
        "drawn = sampling.denoised(model, noise, 3)\n"
        "np.savez(f'{sys.argv[1]}/again.npz', served=served, drawn=drawn)",
        workspace.folder,
        snapshots[5].path(SNAPSHOT),
    )
    again = np.load(workspace.folder / "again.npz")
    np.testing.assert_allclose(again["drawn"], images, atol=1)
    np.testing.assert_allclose(again["served"], images[:4], atol=1)

    alone = Workspace(tmp_path / "alone", tmp_path / "alone", workspace.devices)
    unbroken = train_snapshots(alone, train, settings, 0, [5])
    np.testing.assert_array_equal(
        Sampler(alone, unbroken, (12, 12, 1), settings).images(5, 6, 7)[:], images
    )
