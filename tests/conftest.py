import gc
import os
import shutil
import socket

import pytest
from hypothesis import settings
from matplotlib.figure import Figure

from helpers import shallow_denoiser, skip_graph_optimization
from shortcut_core.runtime.startup import start_tensorflow

# Pretrained models stay in the user's own cache, though `isolated` moves every other.
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core.
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(name, "1")
start_tensorflow()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def open_two_cpus():
    from shortcut_core.config.settings import Settings
    from shortcut_core.runtime.devices import open_devices

    return open_devices(Settings(devices="cpu:2"))


def pytest_collection():
    """TensorFlow allows logical CPUs only before its first operation, which an import may run."""
    import keras

    open_two_cpus()
    skip_graph_optimization()
    keras.config.disable_traceback_filtering()  # It wraps every call of a layer.


def pytest_collection_finish():
    """Tracing makes so many objects that collecting garbage would take a tenth of the time."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that parallel workers finish together."""
    slow = ("test_fix", "test_docs", "test_released_runs", "test_runs", "test_data_audit")
    items.sort(key=lambda item: item.path.stem not in slow)


@pytest.fixture(scope="session")
def two_cpus():
    return open_two_cpus()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keeps caches out of the user's home, and Python's sockets on this computer."""
    look_up = socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        assert host in ("localhost", "127.0.0.1"), f"a test reached for {host}"
        return look_up(host, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", os.fspath(tmp_path_factory.mktemp("tfds")))
        patch.setattr(socket, "getaddrinfo", loopback_only)
        yield


@pytest.fixture(autouse=True)
def seeded():
    """A network that a test builds has the same weights whichever tests ran before."""
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Drawing is slow. Tests marked `draws`, and the runs that a module shares, do draw."""
    if request.node.get_closest_marker("draws") is None:
        monkeypatch.setattr(Figure, "savefig", lambda *arguments, **keywords: None)


@pytest.fixture
def one_cpu():
    from shortcut_core.config.settings import Settings
    from shortcut_core.runtime.devices import open_devices

    return open_devices(Settings(strategy="single", xla="off", mixed_precision="off"))


@pytest.fixture
def workspace(tmp_path, one_cpu):
    from shortcut_core.runtime.stages import Workspace

    return Workspace(tmp_path, tmp_path / "stages", one_cpu)


def empty_saved_models(patch):
    from diffdiv_tf import counterfactuals
    from shortcut_core.runs import export, shared_files

    for module in (export, counterfactuals):
        patch.setattr(module, "write_saved_model", lambda folder, *_: folder.mkdir())
    patch.setattr(shared_files, "record_network", lambda *_: None)  # No other test may copy one.


@pytest.fixture(scope="module", autouse=True)
def saved_models_on_request(request):
    """Tracing a SavedModel takes longer than a small run trains, so most files' are left empty."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("saved_models") is None:
            empty_saved_models(patch)
        yield


@pytest.fixture
def without_saved_models(monkeypatch):
    """For a test that needs none, in a file that is marked `saved_models`."""
    empty_saved_models(monkeypatch)


@pytest.fixture
def optimized():
    """For a test that trains at length, or that compares its figures with a command's."""
    skip_graph_optimization(False)
    yield
    skip_graph_optimization()


@pytest.fixture(scope="session", autouse=True)
def each_image_is_measured_once():
    """Many tests audit the same few generated images. These measures are pure functions."""
    from shortcut_core.cues import color, exposure, frame, quality
    from shortcut_core.cues.quality import content

    def remembered(measure):
        known = {}

        def look_up(image):
            key = image.shape, image.dtype, hash(image.tobytes())
            if key not in known:
                known[key] = measure(image)
            return list(known[key])

        return look_up

    with pytest.MonkeyPatch.context() as patch:
        for module in (color, exposure, frame):
            patch.setattr(module, "_measure", remembered(module._measure))
        for module in (quality, content):
            patch.setattr(module, "measure_quality", remembered(module.measure_quality))
        yield


@pytest.fixture
def shallow_unet():
    with shallow_denoiser():
        yield


@pytest.fixture
def float64():
    import keras

    keras.config.set_dtype_policy("float64")
    keras.config.set_floatx("float64")
    yield
    keras.config.set_dtype_policy("float32")
    keras.config.set_floatx("float32")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=program, args=flags)
