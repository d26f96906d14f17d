"""Checks that a model's exports give its answers in new environments with only their runtime.

usage: python scripts/check_exports.py RUN/models/NAME IMAGE.jpg [DATA]

For each format it makes a virtual environment, and installs the runtime and Pillow with pip. There
it runs the program that `shortcut export` prints, with and without --int8. DATA is as --dataset.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np

import shortcut_tools
from shortcut_core.data.dataset import MAX_CLASSES
from shortcut_core.models.portable.snippet import REQUIREMENTS
from shortcut_core.models.threshold import decide
from shortcut_tools.exporting.api import export

TOLERANCES = {False: 1e-4, True: 0.03}  # In probability, without and with --int8.
PRINT_ANSWER = "print(json.dumps([int(class_index[0]), probabilities[0].tolist()]))"


def new_python(folder: Path, requirements: list[str]) -> Path:
    venv.create(folder, with_pip=True)
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


def main(model: str, image: str, data: str | None = None) -> None:
    [ours] = shortcut_tools.predict(model, image, top=MAX_CLASSES)
    by_class, failures = dict(zip(ours.labels, ours.probabilities, strict=True)), 0
    for format in ("tflite", "onnx"):
        with tempfile.TemporaryDirectory() as scratch:
            python = new_python(Path(scratch) / "venv", REQUIREMENTS[format].split())
            shutil.copy(image, Path(scratch) / "image.jpg")
            for int8, tolerance in TOLERANCES.items():
                file = export(model, data, format=format, int8=int8, out=scratch)
                command = [str(python), "-I", "-c", file.snippet + PRINT_ANSWER]
                printed = subprocess.check_output(command, cwd=scratch)
                index, probabilities = json.loads(printed.splitlines()[-1])
                expected = np.array([by_class[name] for name in file.classes])
                difference = np.abs(probabilities - expected).max()
                is_same = index == decide(expected[None], file.classes, file.threshold)[0]
                failures += not (is_same and difference <= tolerance)
                print(
                    f"{file.path.name}: {'the same' if is_same else 'another'} class, and "
                    f"probabilities within {difference:.1e}"
                )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
