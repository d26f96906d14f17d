"""Labels from tools' exports and from lists; and no table beside the images is passed over."""

import json
from pathlib import Path

import pytest
from file_layouts import (
    CLASSES,
    ITEMS,
    TEST,
    TRAIN,
    coco,
    contents,
    images,
    one_hot,
    table,
    workbook,
    write,
)

from shortcut_core import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.loading import read_dataset

FLAT = images("images/{0.id}.png")
SITES = images("site_{0.site}/{0.id}.png")
FOLDERS = images("{0.label}/{0.id}.png")
FLAT_TEST = images("train/{0.label}/{0.id}.png", TRAIN) | images("test/{0.id}.png", TEST)
UPLOAD = "/data/upload/3/1a2b3c4d-{0.id}.png"
IN_SPLITS = {item.level: (item.label, item.split) for item in ITEMS}
UNSPLIT = {item.level: (item.label, "train") for item in ITEMS}


def read(path, **settings):
    return read_dataset(DataConfig(dataset=str(path), **settings))


def lines(row, items=ITEMS):
    return "".join(row.format(item) + "\n" for item in items)


def reasons(dataset):
    return {Path(item["path"]).name: item["reason"] for item in dataset.skipped}


def task(item, *choices):
    """One of Label Studio's tasks, with an annotation for each of `choices`."""
    answers = [{"from_name": "animal", "value": {"choices": [choice]}} for choice in choices]
    annotations = [{"id": n, "result": [answer]} for n, answer in enumerate(answers)]
    return {"id": item.level, "data": {"image": UPLOAD.format(item)}, "annotations": annotations}


def sheet(items):
    return [["Image", "Label"], *([f"{item.id}.png", item.label] for item in items)]


def label_studio_csv(image):
    return table(
        "annotation_id,annotator,choice,created_at,id,image,lead_time",
        "{n},{0.site},{0.label},2024-01-01,{n}," + image + ",2.5",
    )


WITHOUT_SPLITS = {
    "coco_beside_sites": SITES | {"annotations.json": coco(ITEMS, "site_{0.site}/{0.id}.png")},
    "coco_beside_sites_of_one_class": images("north{0.number}/{0.id}.png")
    | {"coco.json": coco(ITEMS, "{0.id}.png", lambda item: [item.label] * 2)},
    "table_beside_sites_of_one_class": images("site{0.number}/{0.id}.png")
    | {"t.csv": table("id,label", "{0.id},{0.label}")},
    "cvat_coco": images("images/default/{0.id}.png")
    | {"annotations/instances_default.json": coco(ITEMS, "{0.id}.png")},
    "cvat_xml": SITES
    | {
        "annotations.xml": "<annotations>"
        + lines('<image name="{0.id}.png"><tag label="{0.label}"/></image>')
        + "</annotations>"
    },
    "cvat_list": FLAT
    | {"default.txt": lines("{0.id}.png {0.number}"), "synsets.txt": "\n".join(CLASSES)},
    "fiftyone": images("data/{0.id}.png")
    | {"labels.json": json.dumps({"classes": CLASSES, "labels": {i.id: i.number for i in ITEMS}})},
    "label_studio_csv": FLAT | {"project-3.csv": label_studio_csv(UPLOAD)},
    "label_studio_s_own_files": images("1a2b3c4d-{0.id}.png")
    | {"project-3.csv": label_studio_csv(UPLOAD)},
    "label_studio_changed_names": images("images/{0.id} (1).png")
    | {"project-3.csv": label_studio_csv("/data/upload/3/1a2b3c4d-{0.id}_1.png")},
    "label_studio_local_files": images("my images/{0.id}.png")
    | {"project-3.csv": label_studio_csv("/data/local-files/?d=my%20images/{0.id}.png")},
    "label_studio_json": FLAT
    | {"project-3.json": json.dumps([task(item, item.label, item.label) for item in ITEMS])},
    "label_studio_json_min": FLAT
    | {
        "project-3.json": json.dumps(
            [{"image": UPLOAD.format(i), "choice": i.label, "annotation_id": 1} for i in ITEMS]
        )
    },
    "urls": FLAT
    | {"t.csv": table("url,label", "https://a.example/images/{0.id}.png?v=2,{0.label}")},
    "list": FLAT | {"list.txt": lines("images/{0.id}.png {0.label}")},
    "list_with_spaces_in_paths": images("my images/{0.id} a.png")
    | {"list.txt": lines("my images/{0.id} a.png {0.label}")},
    "list_with_the_class_first": images("images/{0.level}.png")
    | {"list.txt": lines("{0.label} {0.level}.png")},
    "list_with_a_header": FLAT | {"list.txt": "path label\n" + lines("{0.id}.png {0.label}")},
    "csv_with_no_header": FLAT | {"list.csv": lines("{0.label},{0.id}.png")},
    "workbook": FLAT | {"labels.xlsx": workbook(notes=[["id", "of whom"]], labels=sheet(ITEMS))},
    "workbook_with_no_header": FLAT | {"labels.xlsx": workbook(labels=sheet(ITEMS)[1:])},
    "classes_inside_sites": images("site_{0.site}/{0.label}/{0.id}.png"),
}
WITH_SPLITS = {
    "roboflow_coco": images("{0.split}/{0.id}.png")
    | {"train/_annotations.coco.json": coco(TRAIN, "{0.id}.png")}
    | {"test/_annotations.coco.json": coco(TEST, "{0.id}.png")},
    "a_sheet_for_each_split": FLAT | {"a.xlsx": workbook(Train=sheet(TRAIN), Test=sheet(TEST))},
    "list_with_splits": FLAT | {"list.txt": lines("{0.id}.png {0.label} {0.split}")},
    "flat_split_with_a_list": FLAT_TEST | {"test.txt": lines("{0.id}.png {0.label}", TEST)},
    "flat_split_with_a_table": FLAT_TEST
    | {"labels.csv": table("id,label", "{0.id},{0.label}", TEST)},
    "flat_split_with_one_hot_rows": FLAT_TEST
    | {"test/_classes.csv": one_hot("filename", "{0.id}.png", TEST)},
    "flat_split_with_boxes": FLAT_TEST
    | {"test/test_annotations.txt": lines("{0.id}.png\t{0.label}\t0\t{0.level}\t{0.site}", TEST)},
    "flat_split_with_numbers_and_names": FLAT_TEST
    | {"test.txt": lines("test/{0.id}.png {0.number}", TEST), "classes.txt": "\n".join(CLASSES)},
    "flat_split_with_numbers_as_in_training": FLAT_TEST
    | {"train.txt": lines("{0.label}/{0.id}.png {0.number}", TRAIN)}
    | {"test.txt": lines("{0.id}.png {0.number}", TEST)},
    "flat_training_split": images("train/{0.id}.png", TRAIN)
    | images("test/{0.label}/{0.id}.png", TEST)
    | {"train.csv": table("id,label", "{0.id},{0.label}", TRAIN)},
    "lists_of_splits": images("images/{0.label}/{0.id}.png")
    | {"meta/train.txt": lines("{0.label}/{0.id}", TRAIN)}
    | {"meta/test.txt": lines("{0.label}/{0.id}", TEST)},
    "only_a_list_of_test_images": FOLDERS | {"test_list.txt": lines("{0.id}.png", TEST)},
    "table_of_splits": FOLDERS | {"splits.csv": table("file,split", "{0.id}.png,{0.split}")},
    "object_of_splits": FOLDERS
    | {"splits.json": json.dumps({"train": [i.id for i in TRAIN], "test": [i.id for i in TEST]})},
    "splits_in_a_table_that_repeats_the_folders": FOLDERS
    | {"t.csv": table("id,label,split", "{0.id},{0.label},{0.split}")},
    "labels_and_splits_apart": FLAT
    | {"labels.csv": table("id,label", "{0.id},{0.label}")}
    | {"train.txt": lines("{0.id}", TRAIN), "test.txt": lines("{0.id}", TEST)},
    "oxford_pets": images("images/{0.label}_{0.level}.png")
    | {"annotations/test.txt": lines("{0.label}_{0.level}.png {0.number} 1 {0.level}", TEST)},
}


@pytest.mark.parametrize("layout", WITHOUT_SPLITS | WITH_SPLITS)
def test_each_image_gets_its_class_and_split(tmp_path, layout):
    dataset = read(write(tmp_path, (WITHOUT_SPLITS | WITH_SPLITS)[layout]))
    assert contents(dataset) == (IN_SPLITS if layout in WITH_SPLITS else UNSPLIT)
    assert sum(map(len, dataset.splits.values())) == len(ITEMS)
    assert dataset.skipped == []


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("cvat_coco", "annotations/instances_default.json"),
        ("label_studio_csv", "project-3.csv"),
        ("label_studio_json", "project-3.json"),
        ("list", "list.txt"),
        ("workbook", "labels.xlsx"),
    ],
)
def test_the_file_itself_can_be_the_dataset(tmp_path, layout, name):
    assert contents(read(write(tmp_path, WITHOUT_SPLITS[layout]) / name)) == UNSPLIT


@pytest.mark.parametrize(
    "files",
    [
        {"settings.json": '{"size": 4}'},
        {"notes/todo.txt": "Photograph more cats."},
        {"Cat/sizes.csv": "width,height\n4,4\n"},
        {"setid.mat": ""},
        {"about.csv": table("id,age,sex", "{0.id},{0.number},{0.site}")},
        {"about.csv": table("id,hospital", "{0.id},{0.site}")},
        {"boxes.json": coco(ITEMS, "{0.id}.png", lambda _: ["animals"])},
        {"train1.txt": lines("{0.id}", TRAIN), "test1.txt": lines("{0.id}", TEST)}
        | {"train2.txt": lines("{0.id}", ITEMS[6:]), "test2.txt": lines("{0.id}", ITEMS[:6])},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_table_that_is_not_used_is_named_and_changes_nothing(tmp_path, files):
    dataset = read(write(tmp_path, FOLDERS | files | {"README.txt": "Pets"}))
    assert contents(dataset) == UNSPLIT
    unused = {name for name, why in reasons(dataset).items() if why.startswith("not used")}
    assert unused == {Path(name).name for name in files}


def test_ids_of_absent_test_images_take_no_training_images(tmp_path):
    files = images("train/{n}.png") | {"train.csv": table("id,label", "{n},{0.label}")}
    assert (
        contents(read(write(tmp_path, files | {"test.csv": table("id", "{n}", TEST)}))) == UNSPLIT
    )


@pytest.mark.parametrize("labels", ["", ",label"])
def test_subjects_in_a_table_beside_class_folders_are_kept(tmp_path, labels):
    rows = table("id,patient_id" + labels, "{0.id},{0.site}" + (labels and ",{0.label}"))
    dataset = read(write(tmp_path, FOLDERS | {"about.csv": rows}))
    train = dataset.splits["train"]
    assert contents(dataset) == UNSPLIT
    assert train.attributes["patient_id"].tolist() == [
        "ab"[i[0, 0, 0] % 2] for i in train.images[:]
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            SITES | {"a.json": coco(ITEMS, "{0.id}.png", lambda _: CLASSES)},
            "a.json.*several labels",
        ),
        (FLAT_TEST | {"test.txt": lines("{0.id}.png {0.number}", TEST)}, "test.txt.*classes.txt"),
        (
            FOLDERS | {"t.csv": table("id,label", "{0.id},Cat")},
            "folder great dane.*labels it 'Cat'",
        ),
        (FOLDERS | {"t.csv": table("id,coat", "{0.id},{0.site}")}, "--label_column=coat"),
        (FLAT | {"t.xlsx": workbook(a=sheet(TRAIN), b=sheet(TEST))}, "the sheets a, b"),
        (FLAT | {"t.csv": table("id,patient_id", "{0.id},{0.site}")}, "no column of classes"),
    ],
    ids=range(6),
)
def test_labels_that_could_be_read_two_ways_are_refused(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path, files))


@pytest.mark.parametrize("name", ["no_label", "_unlabeled", "Unlabeled", "unlabelled"])
@pytest.mark.parametrize("layout", ["folders", "splits", "table"])
def test_images_without_a_label_are_skipped_and_listed(tmp_path, name, layout):
    top = "train/" if layout == "splits" else ""
    files = images(top + "{0.label}/{0.id}.png", TRAIN) | images(top + name + "/{0.id}.png", TEST)
    if layout == "table":
        rows = table("id,label", "{0.id},{0.label}", TRAIN) + lines("{0.id}," + name, TEST)
        files = FLAT | {"t.csv": rows}
    dataset = read(write(tmp_path, files))
    assert dataset.classes == CLASSES
    skipped = {name.removesuffix(".png"): why for name, why in reasons(dataset).items()}
    assert skipped == {item.id: "no label" for item in TEST}


def test_a_column_that_is_asked_for_as_a_group_holds_no_classes(tmp_path):
    write(tmp_path, FOLDERS | {"t.csv": table("id,coat", "{0.id},{0.site}")})
    dataset = read(tmp_path, groups=("coat",))
    assert contents(dataset) == UNSPLIT and set(dataset.splits["train"].attributes["coat"]) == {
        *"ab"
    }


def test_lacking_a_label_can_be_a_class(tmp_path):
    files = images("with_label/{n}.png", TRAIN) | images("no_label/{n}.png", TEST)
    assert read(write(tmp_path, files)).classes == ("no_label", "with_label")


def test_images_with_no_category_or_several_are_skipped_by_name(tmp_path):
    odd = {ITEMS[0]: [], ITEMS[1]: CLASSES[:2]}
    for name, content in {
        "coco.json": coco(ITEMS, "{0.id}.png", lambda item: odd.get(item, [item.label])),
        "tasks.json": json.dumps([task(item, *odd.get(item, [item.label])) for item in ITEMS]),
    }.items():
        dataset = read(write(tmp_path, SITES | {name: content}) / name)
        assert list(reasons(dataset).values()) == ["no label", "several labels (Cat, great dane)"]
        assert contents(dataset) == {item.level: UNSPLIT[item.level] for item in ITEMS[2:]}


def with_labels(tmp_path, labels):
    rows = [f"{item.id}\t{labels[n % len(labels)]}" for n, item in enumerate(ITEMS)]
    return read(write(tmp_path, FLAT | {"t.tsv": "\n".join(["id\tlabels", *rows])}))


@pytest.mark.parametrize(
    "cell",
    ["rust spot", "spot|rust", "rust, mildew", "['rust', 'spot']", '{"choices": ["rust", "spot"]}'],
)
def test_a_cell_with_several_tags_makes_no_class(tmp_path, cell):
    dataset = with_labels(tmp_path, ["rust", "spot", "no disease", cell])
    assert dataset.classes == ("no disease", "rust", "spot")
    assert [item["reason"][:14] for item in dataset.skipped] == ["several labels"] * 6


@pytest.mark.parametrize(
    "labels",
    [
        ["dog", "hot dog", "cat"],
        ["baseball", "bat", "baseball bat", "hot air balloon", "sea turtle"],
        [f"{colour} {shape}" for colour in ("red", "blue", "tan") for shape in "xyz"],
        ["crane", "crane, bird", "tench, Tinca tinca", "goldfish, Carassius"],
    ],
)
def test_names_of_several_words_stay_classes(tmp_path, labels):
    assert set(with_labels(tmp_path, labels).classes) == set(labels)


def test_a_missing_number_is_no_class(tmp_path):
    assert with_labels(tmp_path, ["0", "1", "NaN", "#N/A"]).classes == ("0", "1")


def test_a_number_is_one_class_in_two_tables(tmp_path):
    files = FLAT | {"train.csv": table("id,label", "{0.id},{0.number}.0", TRAIN)}
    dataset = read(
        write(tmp_path, files | {"test.csv": table("id,label", "{0.id},{0.number}", TEST)})
    )
    assert contents(dataset) == {item.level: (str(item.number), item.split) for item in ITEMS}


MARKS = ("1.0", "0.0", "-1.0", "")


@pytest.fixture
def findings(tmp_path):
    """As CheXpert has them."""
    rows = ["Path,Sex,No Finding,Edema,Pleural Effusion"] + [
        f"CheXpert/train/patient{n}/study1/view1.png,F,"
        f"{MARKS[n % 2 * 3]},{MARKS[n % 4]},{MARKS[n % 3]}"
        for n in range(len(ITEMS))
    ]
    files = images("train/patient{n}/study1/view1.png")
    return write(tmp_path, files | {"train.csv": "\n".join(rows)})


def test_a_table_of_findings_asks_for_one(findings):
    with pytest.raises(UserError, match=r"No Finding, Edema, Pleural Effusion.*--label_column"):
        read(findings)


def test_a_finding_is_present_or_absent(findings):
    edema = read(findings, label_column="Edema")
    stated = {item.level: ("10"[n % 4], "train") for n, item in enumerate(ITEMS) if n % 4 < 2}
    assert contents(edema) == stated
    assert {item["reason"] for item in edema.skipped} == {
        "no label",
        "the finding is uncertain (-1)",
    }
    only_ones = contents(read(findings, label_column="No Finding"))
    assert only_ones == {item.level: ("10"[n % 2], "train") for n, item in enumerate(ITEMS)}


@pytest.mark.parametrize("marks", [("-1", "1"), ("-1", "0", "1")])
def test_minus_one_can_be_a_class(tmp_path, marks):
    rows = [f"{item.id},{marks[n % len(marks)]},{n // 12}" for n, item in enumerate(ITEMS)]
    write(tmp_path, FLAT | {"t.csv": "\n".join(["id,mood,indoors", *rows])})
    assert read(tmp_path, label_column="mood").classes == marks


def test_one_training_class_beside_several_test_classes(tmp_path):
    files = images("train/good/{n}.png", TRAIN) | images("test/good/{n}.png", TEST[:3])
    files |= images("test/scratch/{n}.png", TEST[3:]) | {"license.txt": ""}
    files |= images("ground_truth/scratch/{n}_mask.png", TEST[3:])
    expected = {i.level: ("scratch" if i in TEST[3:] else "good", i.split) for i in ITEMS}
    assert contents(read(write(tmp_path, files))) == expected
