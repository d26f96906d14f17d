"""Downloads a pretrained model from the Hugging Face hub, unless it is cached."""

import contextlib
import errno
import os
from collections.abc import Callable
from pathlib import Path

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.runtime.write_errors import write_failure

_SUFFIXES = (".json", ".safetensors", ".weights.h5", "spiece.model")  # None can hold code.
_ALSO_NETWORK_ERRORS = (errno.EACCES, errno.EPERM)


def cached(repository: str) -> Path | None:
    """Returns the cached folder of OWNER/NAME[@REVISION], or None if it lacks a needed file.

    Other libraries use the same cache, and each downloads only the files that it needs.
    """
    import huggingface_hub

    name, _, revision = repository.partition("@")
    with contextlib.suppress(OSError, ValueError):
        config = huggingface_hub.try_to_load_from_cache(
            name, "config.json", revision=revision or None
        )
        if isinstance(config, str):
            folder = Path(config).parent
            if all((folder / file).is_file() for file in _needed_files(folder)):
                return folder
    return None


def download(repository: str, check: Callable[[Path], None] = lambda folder: None) -> Path:
    """Returns the local folder of OWNER/NAME[@REVISION]. A cached model needs no network.

    `check` is called on the folder as soon as it holds config.json. It may raise UserError to
    refuse the model before the weights are downloaded.
    """
    if (folder := cached(repository)) is not None:
        return folder
    from huggingface_hub import constants, hf_hub_download

    name, _, revision = repository.partition("@")
    try:
        folder = Path(hf_hub_download(name, "config.json", revision=revision or None)).parent
        check(folder)
        commit = folder.name
        missing = [file for file in _wanted_files(name, folder) if not (folder / file).is_file()]
        sizes = [
            hf_hub_download(name, file, revision=commit, dry_run=True).file_size or 0
            for file in missing
        ]
        if missing:
            say(f"Downloading {name} from huggingface.co ({sum(sizes) / 1e6:,.0f} MB), once.")
        for file in missing:
            hf_hub_download(name, file, revision=commit)
    except UserError:
        raise
    except Exception as error:  # The hub's client has no common base for its errors.
        # A firewall also causes "Permission denied", but only a file's error has a file name.
        code = write_failure(error)
        if code and (code not in _ALSO_NETWORK_ERRORS or getattr(error, "filename", None)):
            raise UserError(
                f"{name} could not be saved in {constants.HF_HUB_CACHE}: "
                f"{os.strerror(code)}.\nMake room there, or set HF_HOME to a writable folder with "
                "enough space."
            ) from None
        command = f"hf download {name}" + (f" --revision {revision}" if revision else "")
        raise UserError(
            f"{name} could not be downloaded ({type(error).__name__}). Check its name and the "
            f"network.\nWith no network, run `{command} --local-dir FOLDER` on a computer that has "
            "one, copy the folder here, and give --backbone=FOLDER."
        ) from None
    return folder


def _needed_files(folder: Path) -> list[str]:
    """Lists the weights and preprocessing files, which depend on the library that saved them."""
    config = files.read_json(folder / "config.json")
    if "registered_name" in config:  # keras-hub
        return ["model.weights.h5", "image_converter.json"]
    if "model_type" not in config:  # timm
        return ["model.safetensors"]
    tokenizer = ["spiece.model"] if config["model_type"] == "siglip" else []
    return ["model.safetensors", "preprocessor_config.json", *tokenizer]


def _wanted_files(name: str, folder: Path) -> list[str]:
    """Lists the files to download. Some mirrors cannot list files, so it then uses known names."""
    import huggingface_hub

    try:
        listed = huggingface_hub.list_repo_files(name, revision=folder.name)
    except Exception:
        return _needed_files(folder)
    wanted = [file for file in listed if file.endswith(_SUFFIXES) and "/" not in file]
    if not any(file.endswith((".safetensors", ".h5")) for file in wanted):
        raise UserError(
            f"{name} has no .safetensors or .weights.h5 file, and pickled weights are never "
            "loaded. Give another model."
        )
    return wanted
