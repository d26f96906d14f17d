"""Method: one way to train a classifier. Importing this loads no TensorFlow."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shortcut_core.config.fields import Config
from shortcut_core.methods.fitted import Fitted

if TYPE_CHECKING:
    from shortcut_core.data.dataset import Dataset
    from shortcut_core.methods.trial import Trial
    from shortcut_core.training.budget import Workload
    from shortcut_core.training.network import Network

NEEDS = {
    "groups": "a column that names the cue (--groups)",
    "features": "a model with a linear head",
    "encoder": "a frozen --backbone",
    "text": "a frozen --backbone that encodes text, such as siglip",
    "gradients": "gradients with respect to pixels",
    "second derivatives": "second derivatives through the network",
    "cv": "the cv extra",
}


@dataclass(frozen=True)
class Method:
    """A named way to train, which every command runs, scores and exports in the same loop.

    Attributes:
      name: What --methods calls it, and its folder under models/.
      summary: One line for `shortcut list methods`.
      fit: Trains it in a Trial, or loads it from the stages that earlier runs cached.
      version: Raise it when a change to `fit` alters its results, so that it is trained again.
      needs: Keys of NEEDS. A run that lacks one is refused before any training.
      config: Its own settings. They become flags, and `trial.config` gives them to `fit`.
      workloads: Its training, for the estimate of time and memory. Default: one plain training.
      check: Raises UserError, before any training, for inputs that it cannot work with.
      takes_examples: Whether it makes use of `trial.guidance.examples` itself.

    Example:
      register_method(Method("twice", "Trains for twice the epochs.", fit_twice))
    """

    name: str
    summary: str
    fit: "Callable[[Trial], Fitted]"
    version: int = 1
    needs: tuple[str, ...] = ()
    config: type[Config] | None = None
    workloads: "Callable[[Config, Dataset, Network], Sequence[Workload]] | None" = None
    check: "Callable[[Config, Dataset, Network], None] | None" = None
    takes_examples: bool = False

    def lacks(self, network: "Network") -> str | None:
        """The first of its needs that the network does not meet, if there is one."""
        encoder = network.encoder
        offered = {"encoder": bool(encoder), "text": bool(encoder and encoder.backbone.has_text)}
        return next((NEEDS[need] for need in self.needs if not offered.get(need, True)), None)


def lazy(name: str) -> Callable[..., Any]:
    """The function `package.module:function`, imported when it is first called.

    Registries use it, so that listing methods and --help need no TensorFlow.
    """
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)
