"""The work and memory of a DIVINE run."""

from divine_tf.settings import DivineSettings
from shortcut_core.data.dataset import Dataset
from shortcut_core.devices import Devices
from shortcut_core.models.cost import Cost
from shortcut_core.training.batches import Order
from shortcut_core.training.estimate import check_memory

_PLAIN_STEP, _SECOND_ORDER_STEP = 3, 7  # In forward passes.


def check_budget(settings: DivineSettings, dataset: Dataset, cost: Cost, devices: Devices) -> None:
    count = len(dataset.splits["train"])
    order = Order(count, settings.batch_size, 0)
    epochs = order.steps(settings.epochs, settings.min_steps) / order.steps_per_epoch
    passes = {
        "baseline": _PLAIN_STEP * epochs * settings.rounds,
        "divine": _SECOND_ORDER_STEP * (settings.unified_epochs or epochs),
        "jacobian": _SECOND_ORDER_STEP * epochs,
        "divine_plus": (3 * _PLAIN_STEP + 2) * epochs,
        "ensemble": _PLAIN_STEP * epochs * (settings.ensemble_size - 1),
    }
    total = sum(passes.get(name, _PLAIN_STEP * epochs) for name in settings.methods)
    batch = (
        min(count, max(settings.batch_size, settings.unified_batch_size or 0)) / devices.replicas
    )
    tapes = 3 if {"divine", "jacobian", "divine_plus"} & set(settings.methods) else 1
    copies = 4 + settings.rounds + len(settings.methods)  # Adam's state, and the finished models.
    check_memory(
        devices,
        settings.seeds * total * count * cost.flops,
        copies * cost.weight_bytes + tapes * batch * cost.activation_bytes,
        "Lower --batch_size or --image_size, or choose a smaller --network.",
        settings.check_memory,
    )
