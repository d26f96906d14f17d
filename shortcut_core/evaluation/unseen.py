"""Which images a model that was trained elsewhere can be taken not to have seen."""

from shortcut_core.data.dataset import Dataset

NO_UNSEEN_IMAGES = (
    "Accuracy on unseen images was not checked: the data has no validation or test split of its "
    "own, and the model may have been trained on all of it."
)


def unseen_split(dataset: Dataset, preferred: str) -> str | None:
    """The name of a split that the user kept apart, and that was not carved from training."""
    own = [name for name in dataset.splits if name != "train" and name not in dataset.carved]
    return preferred if preferred in own else next(iter(own), None)
