"""Fetches a pretrained model from the Hugging Face hub, once."""

import contextlib
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say

_FILES = ["*.json", "*.safetensors", "*.weights.h5"]  # None of these can hold code.
_WEIGHTS = ("*.safetensors", "*.weights.h5")


def download(repository: str) -> Path:
    """The local folder of a hub repository, such as timm/resnet18.a1_in1k.

    A model that is in the hub's cache is used without a look at the network.
    """
    import huggingface_hub

    with contextlib.suppress(OSError, ValueError):
        folder = Path(
            huggingface_hub.snapshot_download(
                repository, allow_patterns=_FILES, local_files_only=True
            )
        )
        if (folder / "config.json").exists() and any(any(folder.glob(w)) for w in _WEIGHTS):
            return folder
    try:
        with huggingface_hub.utils.disable_progress_bars():
            wanted = huggingface_hub.snapshot_download(
                repository, allow_patterns=_FILES, dry_run=True
            )
        megabytes = sum(file.file_size or 0 for file in wanted if file.will_download) / 1e6
        say(f"Downloading {repository} from huggingface.co ({megabytes:,.0f} MB), once.")
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=_FILES))
    except Exception as error:  # The hub's client has no common base for its errors.
        raise UserError(
            f"{repository} could not be downloaded ({type(error).__name__}). Check its name and "
            f"the network.\nWith no network, run `hf download {repository} --local-dir FOLDER` on "
            "a computer that has one, copy the folder here, and give --backbone=FOLDER."
        ) from None
