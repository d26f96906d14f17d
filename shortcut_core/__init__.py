"""What DIVINE and DiffDiv share: data, networks, the training step, run folders and reports."""

from shortcut_core.base.errors import UserError
from shortcut_core.data.arrays import from_arrays, from_tf_data
from shortcut_core.data.dataset import Dataset
from shortcut_core.runs.results import Result

__all__ = ["Dataset", "Result", "UserError", "from_arrays", "from_tf_data"]
