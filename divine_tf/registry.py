"""DIVINE's methods. Importing this loads no TensorFlow."""

from divine_tf.settings import DivineConfig, PatchesConfig, PlusConfig
from shortcut_core.methods.method import Method, lazy
from shortcut_core.methods.registry import without_encoder
from shortcut_core.methods.repair import Repair

DIVINE = Method(
    "divine",
    "Finds dominant pixels round by round, and trains one model to use them all (DIVINE).",
    lazy("divine_tf.methods:fit_divine"),
    needs=("second derivatives",),
    config=DivineConfig,
    workloads=lazy("divine_tf.workloads:divine"),
    check=lazy("divine_tf.methods:check_second_derivatives"),
)
JACOBIAN = Method(
    "jacobian",
    "Penalises the gradient of the true class's probability with respect to the pixels.",
    lazy("divine_tf.methods:fit_jacobian"),
    needs=("second derivatives",),
    config=DivineConfig,
    workloads=lazy("divine_tf.workloads:jacobian"),
    check=lazy("divine_tf.methods:check_second_derivatives"),
)
RANDOM = Method(
    "random",
    "Trains on images with random pixels suppressed.",
    lazy("divine_tf.methods:fit_random"),
    config=DivineConfig,
    workloads=lazy("divine_tf.workloads:random"),
)
ENSEMBLE = Method(
    "ensemble",
    "Averages the probabilities of several baselines.",
    lazy("divine_tf.methods:fit_ensemble"),
    config=DivineConfig,
    workloads=lazy("divine_tf.workloads:ensemble"),
)
DIVINE_PLUS = Method(
    "divine_plus",
    "Ours: at each step, also trains on the images without the pixels that the model relies on.",
    lazy("divine_tf.methods:fit_divine_plus"),
    needs=("gradients",),
    config=PlusConfig,
    workloads=lazy("divine_tf.workloads:divine_plus"),
)
DIVINE_PATCHES = Repair(
    "divine_patches",
    "Ours: DIVINE on a frozen backbone, which drops dominant patches instead of pixels.",
    fit=lazy("divine_tf.patches:fit_patches"),
    propose=lazy("divine_tf.patches:propose"),
    obstacle=without_encoder,
    on_request=lambda case: True,
    needs=("encoder",),
    config=PatchesConfig,
    version=2,
    workloads=lambda *_: [],
)

METHODS = {method.name: method for method in (DIVINE, JACOBIAN, RANDOM, ENSEMBLE, DIVINE_PLUS)}
