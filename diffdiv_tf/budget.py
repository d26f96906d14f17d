"""The work and memory of a DiffDiv run."""

from collections.abc import Sequence

from diffdiv_tf.members import fitting_members
from diffdiv_tf.settings import DiffDivSettings
from diffdiv_tf.unet import build_unet
from shortcut_core.data.dataset import Dataset
from shortcut_core.devices import Devices
from shortcut_core.models.cost import Cost, network_cost
from shortcut_core.training.batches import Order
from shortcut_core.training.estimate import check_memory


def check_budget(
    settings: DiffDivSettings,
    dataset: Dataset,
    member: Cost,
    conditions: Sequence[str],
    devices: Devices,
) -> None:
    count, batch = len(dataset.splits["train"]), settings.batch_size
    block = min(settings.members, settings.group_size or fitting_members(member, 2 * batch))
    steps = Order(count, batch, 0).steps(settings.epochs, settings.min_steps)
    passes = 3 if block == settings.members else 4
    batches = sum(2 if name in ("ood", "diffusion") else 1 for name in conditions)
    flops = passes * steps * batch * batches * settings.members * member.flops
    held = settings.members / (len(devices.names) if settings.place_members else 1)
    memory = 3 * held * member.weight_bytes
    memory += block * (2 * member.weight_bytes + 2 * batch * member.activation_bytes)
    if "diffusion" in conditions:
        unet = network_cost(build_unet(dataset.image_shape, settings.unet))
        unit = count if settings.fidelity_unit == "epochs" else settings.diffusion_batch_size
        trials = 0 if settings.fidelity else len(settings.fidelities)
        samples = settings.counterfactuals + trials * settings.trial_counterfactuals
        trained_on = unit * (settings.fidelity or max(settings.fidelities))
        flops += (3 * trained_on + samples * settings.ddim_steps) * unet.flops
        flops += 6 * batch * trials * settings.trial_steps * settings.trial_members * member.flops
        share = min(count, settings.diffusion_batch_size) / devices.replicas
        memory = max(memory, 4 * unet.weight_bytes + share * unet.activation_bytes)
    advice = "Lower --members or --batch_size, or spread members over GPUs with --place_members."
    check_memory(devices, settings.seeds * flops, memory, advice, settings.check_memory)
