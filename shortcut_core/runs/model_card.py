"""The model card of `fix`: model_card.json for `predict`, and README.md for people and the hub."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import printable
from shortcut_core.models.loaders.model_paths import beside_export
from shortcut_core.models.portable.snippet import REQUIREMENTS, snippet

NAME = "model_card.json"
README = "README.md"
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#@]|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")
_USE = """\
`model.keras` takes float32 images in [0, 1] and gives logits. `saved_model/` takes uint8 images,
gives probabilities, and needs only TensorFlow. `labels.json` has the class names in output order.
With divine-diffdiv installed, run in this folder:

```sh
shortcut predict --model=. image.jpg
shortcut export . --format=onnx --dataset=DATA
```

The second command writes `model.onnx`, if that file is as accurate as this model on the labelled
images in DATA. The file needs only `pip install {requirements}`:

```python
{code}```

This resizes the whole image. If the folder has a `crop.json`, use the code that `export` prints.\
"""


def write_card(path: Path, verdict: str, warning: str | None, facts: Mapping[str, Any]) -> None:
    """Writes the JSON card to `path`, and README.md in the Hugging Face form beside it.

    Args:
      path: The card's file, or a scratch file in the model's folder that will take its place.
      verdict: The conclusion of the repair.
      warning: The part of the verdict that anyone who uses the model should read.
      facts: Stored whole in the JSON. The README shows `classes` and, if they are given,
        `training_images`, `dataset`, `base_model`, `repair`, `aimed_at`, `scored_on`, `accuracy`,
        `accuracy_interval`, `class_recall` and `threshold` (its `label` and `value`).
    """
    files.write_json(path, {"verdict": verdict, "warning": warning, **facts})
    with files.atomic_write(path.with_name(README)) as scratch:
        scratch.write_text(_readme(verdict, warning, facts), encoding="utf-8")


def warning_of(model: Any) -> str | None:
    """The warning in the card of --model, or None if there is no card or no warning."""
    card = beside_export(model, NAME)
    if card is None or not card.is_file():
        return None
    try:
        warning = files.read_json(card)["warning"]
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{card} is damaged. Copy it again from the run folder.") from None
    return None if warning is None else str(warning)


def _readme(verdict: str, warning: str | None, facts: Mapping[str, Any]) -> str:
    use = _USE.format(requirements=REQUIREMENTS["onnx"], code=snippet("onnx", "model.onnx"))
    blocks = [
        _front_matter(facts),
        "# Image classifier",
        f"Its classes are: {_listed(facts['classes'])}.",
        *([f"> **Warning:** {_as_text(warning)}"] if warning and warning != verdict else []),
        "## Verdict of `shortcut fix`",
        f"> **Warning:** {_as_text(verdict)}" if warning == verdict else _as_text(verdict),
        *_training(facts),
        *_evaluation(facts),
        "## Use",
        *_decision(facts),
        use,
        "## Limits",
        "The figures hold for images like the held-out ones. The model may rely on a shortcut that "
        "was not checked. Score it on new images with `shortcut evaluate` before you rely on it.",
    ]
    return "\n\n".join(blocks) + "\n"


def _front_matter(facts: Mapping[str, Any]) -> str:
    """The hub's metadata. Each value is written as JSON, which is also YAML, so text stays text."""
    entries: dict[str, Any] = {
        "library_name": "keras",
        "pipeline_tag": "image-classification",
        "tags": ["image-classification", "shortcut-learning"],
    }
    if facts.get("base_model"):
        entries["base_model"] = printable(facts["base_model"])
    if "accuracy" in facts:
        data = printable(facts.get("dataset", "own images"))
        result = {
            "task": {"type": "image-classification"},
            "dataset": {"name": data, "type": "imagefolder", "split": facts["scored_on"]},
            "metrics": [{"type": "accuracy", "value": round(facts["accuracy"], 4)}],
        }
        entries["model-index"] = [{"name": "Image classifier", "results": [result]}]
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items())
    return "\n".join(["---", *lines, "---"])


def _training(facts: Mapping[str, Any]) -> list[str]:
    lines = []
    if "training_images" in facts:
        source = f" of {_as_text(facts['dataset'])}" if "dataset" in facts else ""
        lines.append(f"- Data: {facts['training_images']:,} labelled images{source}.")
    if facts.get("base_model"):
        lines.append(f"- Pretrained network: {_as_text(facts['base_model'])}.")
    if "repair" in facts:
        lines.append(f"- Repair method: {_as_text(facts['repair'] or 'none')}.")
    if facts.get("aimed_at"):
        lines.append(f"- Shortcuts that the repair was aimed at: {_listed(facts['aimed_at'])}.")
    return ["## Training", "\n".join(lines)] if lines else []


def _evaluation(facts: Mapping[str, Any]) -> list[str]:
    if "accuracy" not in facts:
        return []
    sentence = f"Accuracy on the {facts['scored_on']} images is {facts['accuracy']:.1%}"
    if interval := facts.get("accuracy_interval"):
        sentence += f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})"
    rows = [
        f"| {_as_text(label)} | {recall:.1%} |"
        for label, recall in facts.get("class_recall", {}).items()
        if recall is not None
    ]
    table = ["\n".join(["| class | recall |", "|---|--:|", *rows])] if rows else []
    return ["## Evaluation", f"{sentence}. The run's report has it for each group.", *table]


def _decision(facts: Mapping[str, Any]) -> list[str]:
    if not (threshold := facts.get("threshold")):
        return []
    return [
        f"An image gets the class {_as_text(threshold['label'])} if that class's probability is at "
        f"least {threshold['value']:.4g}, and otherwise the likeliest other class. `predict` and "
        "exported files apply this threshold. With `model.keras` or `saved_model/`, apply it "
        "yourself from `threshold.json`."
    ]


def _listed(names: list[str]) -> str:
    return ", ".join(map(_as_text, names))


def _as_text(text: str) -> str:
    """One line, in which Markdown finds no markup, HTML or link."""
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))
