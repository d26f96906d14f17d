"""What members see under `diffusion_plus`, and under `splice`, its control. Neither is the paper's.

Each member learns the class of images of which only a part is still their own: a sketch, finer or
coarser, of all of the picture or of one region. `diffusion_plus` has a painter supply what the
sketch lacks, and `splice` takes it from another image.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from diffdiv_tf.repainting import repainted
from diffdiv_tf.settings import DiffDivConfig
from diffdiv_tf.training import Views
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.interventions import with_other_detail
from shortcut_core.data.images.pixels import to_bytes
from shortcut_core.methods.trial import Trial
from shortcut_core.models.inference import unit_range

_DONORS_A_HOST = 4
_REGIONS: Mapping[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "all": lambda y, x: np.ones_like(y, bool),
    "top": lambda y, x: y <= 0,
    "bottom": lambda y, x: y >= 0,
    "center": lambda y, x: np.maximum(abs(y), abs(x)) <= 0.6,
}


@dataclass(frozen=True)
class Kept:
    """The part of an image that goes on telling its class."""

    coarseness: int  # The side of the squares that the sketch has one number for.
    region: str

    def __str__(self) -> str:
        return f"{self.region}, in squares of {self.coarseness} px"


KEPT = (
    Kept(1, "all"),
    Kept(1, "top"),
    Kept(2, "all"),
    Kept(1, "bottom"),
    Kept(1, "center"),
    Kept(4, "all"),
)


def kept_by_members(members: int) -> list[Kept]:
    """Deals KEPT out to the members, in turn."""
    return [KEPT[member % len(KEPT)] for member in range(members)]


def hosts_of(trial: Trial) -> Split:
    """--counterfactuals training images. None comes twice before all have come once."""
    train, count = trial.dataset.splits["train"], trial.config(DiffDivConfig).counterfactuals
    return train.take(np.resize(generator(trial.seed, "hosts").permutation(len(train)), count))


def _views(trial: Trial, hosts: Split, sources: Mapping[int, Rows], key: str) -> Views:
    """Outside its region, a member's view is another of the `sources` of its coarseness."""
    kept = kept_by_members(trial.config(DiffDivConfig).members)
    # Over a frozen backbone, each view costs a pass through it.
    count = len(hosts) * (1 if trial.network.encoder else _DONORS_A_HOST)
    own = np.arange(count) % len(hosts)
    donors = generator(trial.seed, "regions").integers(len(hosts), size=count)
    shape = trial.dataset.image_shape
    places = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape[:2]), indexing="ij")

    def view(part: Kept, asked: np.ndarray) -> np.ndarray:
        source, inside = sources[part.coarseness], _REGIONS[part.region](*places)
        if inside.all():
            return source[own[asked]]
        return np.where(inside[..., None], source[own[asked]], source[donors[asked]])

    def views(asked: np.ndarray) -> np.ndarray:
        distinct = {part: view(part, asked) for part in dict.fromkeys(kept)}
        return np.stack([distinct[part] for part in kept], 1)

    return Views(ComputedRows((count, len(kept), *shape), views), hosts.labels[own], key)


def _coarsenesses(trial: Trial) -> list[int]:
    members = trial.config(DiffDivConfig).members
    return sorted({part.coarseness for part in kept_by_members(members)})


def painted_views(trial: Trial) -> Views:
    """For `diffusion_plus`."""
    hosts = hosts_of(trial)
    painted = {size: repainted(trial, hosts, size) for size in _coarsenesses(trial)}
    key = "+".join(one.key for one in painted.values())
    return _views(trial, hosts, {size: one.images for size, one in painted.items()}, key)


def spliced_views(trial: Trial) -> Views:
    """For `splice`."""
    hosts = hosts_of(trial)
    donors = generator(trial.seed, "detail").permutation(len(hosts))

    def spliced(size: int, asked: np.ndarray) -> np.ndarray:
        own, other = (unit_range(hosts.images[rows]) for rows in (asked, donors[asked]))
        return to_bytes(255 * with_other_detail(own, other, size))

    shape = hosts.images.shape
    sources = {size: ComputedRows(shape, partial(spliced, size)) for size in _coarsenesses(trial)}
    return _views(trial, hosts, sources, hosts.fingerprint())
