"""Method: one way to train a classifier. Importing this loads no TensorFlow."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from shortcut_core.config.fields import Config

if TYPE_CHECKING:
    import keras

    from shortcut_core.data.dataset import Dataset
    from shortcut_core.methods.trial import Trial
    from shortcut_core.models.keras_predictor import KerasPredictor
    from shortcut_core.models.predictor import Predictor
    from shortcut_core.training.budget import Workload
    from shortcut_core.training.network import Network

NEEDS = {
    "groups": "a column that names the cue (--groups)",
    "features": "a model with a linear head",
    "gradients": "gradients with respect to pixels",
    "second derivatives": "second derivatives through the network",
    "cv": "the cv extra",
}


@dataclass(frozen=True)
class Fitted:
    """What a method gives.

    Attributes:
      predictor: The trained model, on the run's devices.
      key: Changes when the model does. Later stages and the export are named after it.
      build: Rebuilds the classifier outside any strategy, for export.
      history: Rows of `step`, `loss` and validation measures.
    """

    predictor: "Predictor"
    key: str
    build: "Callable[[], keras.Model]"
    history: Sequence[dict[str, float]] = ()

    @property
    def keras_predictor(self) -> "KerasPredictor":
        """The predictor of a model from `Trial.train`, which has a Keras `model`."""
        return cast("KerasPredictor", self.predictor)


@dataclass(frozen=True)
class Method:
    """A named way to train, which every command runs, scores and exports in the same loop.

    Attributes:
      name: What --methods calls it, and its folder under models/.
      summary: One line for `shortcut list methods`.
      fit: Trains it in a Trial, or finds the stages that earlier runs trained.
      version: Raise it when a change to `fit` alters its results, so that it is trained again.
      needs: Keys of NEEDS. A run that lacks one is refused before any training.
      config: Its own settings. They become flags, and `trial.config` gives them to `fit`.
      workloads: Its training, for the estimate of time and memory. Default: one plain training.
      check: Raises UserError, before any training, for inputs that it cannot work with.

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


def lazy(name: str) -> Callable[..., Any]:
    """The function `package.module:function`, imported when it is first called.

    Registries use it, so that listing methods and --help need no TensorFlow.
    """
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)
