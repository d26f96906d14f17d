"""Reads labelling tools' JSON and XML exports as tables of images and labels."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.data.paths.split_names import SPLIT_NAMES, parse_split
from shortcut_core.data.spelling import column_key, whole_number
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.reading import Table, from_records, read_text, unknown_form
from shortcut_core.data.tables.tags import NOT_A_NUMBER, tags_in

Record = Mapping[str, Any]

# An image's other fields, such as a camera trap's seq_id and location, are attributes.
_COCO_OWN = {"id", "file_name", "width", "height", "license", "path", "label"}


def read_json(path: Path) -> Table:
    """Reads COCO, Label Studio, FiftyOne, MONAI, a list of objects, or an object keyed by image."""
    try:
        content = json.loads(read_text(path))
        if isinstance(content, list):
            is_tasks = content and {"data", "annotations"} <= content[0].keys()
            return _label_studio(path, content) if is_tasks else _table(path, content)
        samples = content.get("samples")
        if isinstance(samples, list) and any("_media_type" in sample for sample in samples[:1]):
            return _fiftyone_samples(path, samples)
        return _table(path, _records_in_object(content))
    except (RecursionError, json.JSONDecodeError) as error:
        raise UserError(f"{path} is not JSON: {first_line(error)}. Export it again.") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise unknown_form(path) from None


def read_xml(path: Path, finder: ImageFinder) -> Table:
    """Reads CVAT's own format, in which an image's tags and shapes each have a label."""
    try:
        root = ElementTree.fromstring(read_text(path))
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not XML: {error}. Export it again.") from None
    if not (images := root.findall("image[@name]")):
        raise UserError(f"{path} does not list images as CVAT does. Export it as CVAT for images.")
    # A project states each image's subset, and a task or a job one for all.
    subsets = [image.get("subset") or root.findtext("meta/*/subset") or "" for image in images]
    paths = [image.attrib["name"] for image in images]
    in_subsets = [f"{subset}/{name}" for subset, name in zip(subsets, paths, strict=True)]
    if all(subsets) and finder.names_images(in_subsets):
        paths = in_subsets
    has_splits = any(map(parse_split, set(subsets)))
    records = []
    for image, file, subset in zip(images, paths, subsets, strict=True):
        record: dict[str, Any] = {"path": file, "label": tags_in([m.get("label") for m in image])}
        if has_splits:
            record["split"] = "train" if subset in ("", "default") else _split_named(subset)
        elif subset not in ("", "default"):
            record["subset"] = subset
        if task := image.get("task_id"):
            record["task_id"] = task
        records.append(record)
    return _table(path, records)


def _table(path: Path, records: Iterable[Record], answers: Iterable[str] = ()) -> Table:
    table = from_records(path, enumerate(records, 1))
    return dataclasses.replace(table, answers=tuple(map(column_key, answers)))


def _split_named(name: str) -> str:
    return found.split if (found := parse_split(name)) else name


def _records_in_object(content: Record) -> Iterator[Record]:
    lists = {key: value for key, value in content.items() if isinstance(value, list)}
    of_objects = [key for key, items in lists.items() if items and isinstance(items[0], dict)]
    if {"images", "categories"} <= content.keys():
        yield from _coco(content)
    elif any(map(parse_split, of_objects)):
        yield from _datalist({key: lists[key] for key in lists if parse_split(key)}, content)
    elif isinstance(content.get("labels"), dict):
        yield from _fiftyone_labels(content)
    elif len(of_objects) == 1:
        yield from lists[of_objects[0]]
    else:  # The keys are classes or splits, or else images with their tags.
        for key, values in content.items():
            for value in values if len(lists) == len(content) else [values]:
                yield {"key": key, **(value if isinstance(value, dict) else {"value": value})}


def _coco(content: Record) -> Iterator[Record]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    labels = defaultdict(list)
    for annotation in content.get("annotations", []):
        labels[annotation["image_id"]].append(names[annotation["category_id"]])
    for image in content["images"]:
        fields = {key: value for key, value in image.items() if column_key(key) not in _COCO_OWN}
        yield {"path": image["file_name"], "label": tags_in(labels[image["id"]]), **fields}


def _datalist(splits: Mapping[str, list[Any]], content: Record) -> Iterator[Record]:
    """Reads MONAI's datalist: a list for each split, where an unlabelled image may be a path."""
    names = content["labels"] if isinstance(content.get("labels"), dict) else {}
    for split, items in splits.items():
        for item in items:
            record = dict(item) if isinstance(item, dict) else {"image": item}
            if (label := record.get("label")) is not None:
                if isinstance(label, list) and len(label) > 1 and all(v in (0, 1) for v in label):
                    label = [position for position, mark in enumerate(label) if mark]
                record["label"] = _named(label, names)
            yield {**record, "split": _split_named(split)}


def _named(value: object, names: Mapping[str, str]) -> list[str]:
    """Returns the labels in a value, with numbers replaced by their `names`."""
    missing = NOT_A_NUMBER - {str(name).casefold() for name in names.values()} if names else ()
    tags = (tag for tag in tags_in(value) if tag.casefold() not in missing)
    return [names.get(tag) or names.get(str(whole_number(tag)), tag) for tag in tags]


def _fiftyone_labels(content: Record) -> Iterator[Record]:
    names = {str(number): name for number, name in enumerate(content.get("classes") or [])}
    for image, value in content["labels"].items():
        yield {"path": image, "label": _named(value, names)}


def _fiftyone_samples(path: Path, samples: Sequence[Record]) -> Table:
    """Reads FiftyOne's samples. Fields with `_cls` hold labels, and tags may name the split."""
    records, labelled, predicted = [], set(), set()
    for sample in samples:
        record = {k: v for k, v in sample.items() if not k.startswith("_") and k != "tags"}
        for name, value in record.items():
            if isinstance(value, dict) and "_cls" in value:
                marks = value.get(value["_cls"].lower(), [value])  # Detections has `detections`.
                record[name] = tags_in([mark.get("label") for mark in marks])
                if record[name]:
                    labelled.add(name)
                if any(mark.get("confidence") is not None for mark in marks):
                    predicted.add(name)
        tags = sample.get("tags") or []
        if splits := [tag for tag in tags if tag.casefold() in SPLIT_NAMES]:
            record.setdefault("split", splits[0])
        if others := [tag for tag in tags if tag not in splits]:
            record["tags"] = others
        records.append({name: value for name, value in record.items() if value not in ([], None)})
    if any("split" in record for record in records):
        records = [{"split": "train"} | record for record in records]
    return _table(path, records, sorted(labelled - predicted or labelled))


def _label_studio(path: Path, tasks: Sequence[Record]) -> Table:
    """Makes a record of each annotation. Classes come from answers, never from imported data."""
    rows, kinds, classes = [], {}, set()
    for task in tasks:
        kept = [found for found in task["annotations"] if not found.get("was_cancelled")]
        for annotation in kept or [{}]:
            answers: dict[str, list[Any]] = defaultdict(list)
            for result in annotation.get("result", []):
                if name := result.get("from_name"):  # A relation between two boxes has none.
                    value, kinds[name] = result["value"], result.get("type")
                    if tags := tags_in(value):
                        classes.add(name)
                    answers[name] += tags or tags_in(value.get(kinds[name], value.get("text")))
            rows.append((task["data"], answers, annotation.get("id")))
    answered = set(map(column_key, kinds))
    records = (
        {key: value for key, value in data.items() if column_key(key) not in answered}
        | {name: tags_in(answers[name]) or None for name in kinds}
        | {"annotation_id": number}
        for data, answers, number in rows
    )
    # Before anyone has answered, only a field named label can hold classes.
    table = _table(path, records, sorted(classes or kinds) or ["label"])
    return dataclasses.replace(table, unread=() if classes else tuple(map(str, kinds.values())))
