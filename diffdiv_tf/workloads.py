"""How much training each of DiffDiv's conditions needs, for the estimate of time and memory."""

from functools import partial

from diffdiv_tf.diffusion import diffusion_shape
from diffdiv_tf.members import members_per_block
from diffdiv_tf.settings import DiffDivConfig
from diffdiv_tf.unet import build_unet
from shortcut_core.config.fields import Config
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.models.cost import network_cost
from shortcut_core.training.budget import FORWARD_PASS, Workload
from shortcut_core.training.network import Network
from shortcut_core.training.samplers import Order


def _ensemble(
    name: str, batches: int, settings: Config, dataset: Dataset, network: Network
) -> list[Workload]:
    """Each step takes `batches` batches of images. Heads on cached features are not counted."""
    config, common = DiffDivConfig.of(settings), TrainConfig.of(settings)
    if network.encoder and not common.augment:
        return []
    order = Order(len(dataset.splits["train"]), common.batch_size, 0)
    steps, images = order.steps(common.epochs, common.min_steps), batches * common.batch_size
    members = 1 if network.encoder else config.members
    fitting = members_per_block(network_cost(network.example()), 2 * common.batch_size)
    block = min(members, config.group_size or fitting)
    passes = 1 if block == members else 1 + FORWARD_PASS
    return [
        Workload(
            name,
            network.example,
            images,
            passes * steps * members,
            weight_copies=3 * members + 2 * block,
            kept_images=block * images,
            advice="Lower --members or --batch_size, or spread members with --place_members.",
            divided=config.place_members,
        )
    ]


baseline = partial(_ensemble, "baseline ensemble", 1)
blind = partial(_ensemble, "blind", 1)
ood = partial(_ensemble, "ood", 2)


def diffusion(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """The denoiser's training and sampling, the trials of each fidelity, and the ensemble."""
    config, count = DiffDivConfig.of(settings), len(dataset.splits["train"])
    batch = min(count, config.diffusion_batch_size)
    unit = count / batch if config.fidelity_unit == "epochs" else 1
    trials = 0 if config.fidelity or len(config.fidelities) == 1 else len(config.fidelities)
    samples = config.counterfactuals + trials * config.trial_counterfactuals
    steps = unit * (config.fidelity or max(config.fidelities))
    steps += FORWARD_PASS * samples * config.ddim_steps / batch
    build = partial(build_unet, diffusion_shape(dataset.image_shape, config), config.unet)
    advice = "Lower --diffusion_batch_size or --diffusion_size."
    found = [Workload("denoiser", build, batch, steps, 4, kept_images=batch, advice=advice)]
    for ensemble in _ensemble("diffusion", 2, settings, dataset, network):
        trial_steps = (trials + 1) * config.trial_steps * config.trial_members if trials else 0
        found += [ensemble, Workload("trials", ensemble.build, ensemble.batch_size, trial_steps)]
    return found
