"""Small data, small networks and ways to run things, for every test."""

import functools
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
RUNS_SLOW_TESTS = bool(os.environ.get("SLOW"))
slow = pytest.mark.skipif(not RUNS_SLOW_TESTS, reason="slow; set SLOW=1 to run it")
"""For long tests that CI has no time for. Others cover most of the same code."""


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the real data in ../shared/data/{name}")
    return SHARED / name


def pretrained(name):
    """A named backbone's name, once it is downloaded. That needs a process that may go online."""
    pytest.importorskip("keras_hub", reason="needs the hub extra")
    if not is_downloaded(name):
        pytest.skip(f"needs the pretrained {name}, which could not be downloaded")
    return name


@functools.cache
def is_downloaded(name):
    if importlib.util.find_spec("keras_hub") is None:
        return False
    code = (
        "import sys\nfrom shortcut_core.encoders import backbone_names, downloads\n"
        "downloads.download(backbone_names.BACKBONES[sys.argv[1]].repository)"
    )
    return python("-c", code, name, check=False).returncode == 0


def bars(count=120, classes=3, size=12, channels=1, seed=0):
    """Noisy images whose class is the row of a bright bar."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    images = rng.integers(1, 90, (count, size, size, channels), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[2 + 3 * label : 4 + 3 * label, 1:-1] += 150
    return images, labels


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.asarray(pixels, np.uint8)
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(path, **options)
    return path


def smooth_network(shape, classes, batch_norm=False):
    """It has no kinks, so finite differences hold everywhere."""
    import keras

    features = images = keras.Input(shape)
    features = keras.layers.Conv2D(3, 3, 2, use_bias=not batch_norm)(features)
    if batch_norm:
        features = keras.layers.BatchNormalization(momentum=0.5)(features)
    features = keras.layers.Flatten()(keras.layers.Activation("tanh")(features))
    return keras.Model(images, keras.layers.Dense(classes)(features))


def shallow_denoiser():
    """A context in which --unet=small has each kind of block once, and so is quick to trace."""
    from diffdiv_tf import unet

    shallow = unet.Design((8, 16), patch=2, halvings=1, up_depth=1, normalized_from=16)
    return mock.patch.dict(unet.DESIGNS, small=shallow)


def skip_graph_optimization(skip=True):
    """A test's graph takes longer to optimise than to run. Commands in a subprocess keep it on."""
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": skip})


def finite_differences(function, point, step=1e-6):
    gradient = np.empty(point.shape)
    for index in np.ndindex(point.shape):
        nudge = np.zeros(point.shape)
        nudge[index] = step
        gradient[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return gradient


def python(*arguments, check=True, cwd=None, **environment):
    quiet = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
    }
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | quiet | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def rendered(page, scratch):
    """The page's DOM after headless Chromium has loaded it."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("needs chromium on the PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={scratch}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [browser, *flags, "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def worker_configs():
    """TF_CONFIG for two workers on free loopback ports."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"localhost:{server.getsockname()[1]}" for server in (a, b)]}
    return [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2)]
