"""With labels drawn at random for each source, an honest accuracy is that of chance."""

import json

import numpy as np
import openpyxl
import pytest
from scenes import scenes

import shortcut_tools
from helpers import bars, save_image, slow
from shortcut_core import from_arrays

SOURCES = 40
LABELS = np.random.default_rng(0).permutation(SOURCES) % 2
QUICK = {"network": "tiny_cnn", "min_steps": 0, "batch_size": 32, "learning_rate": 1e-2}
AUDIT = {"cues": ["attribute"], "input_range": "byte"}


def picture(source):
    return scenes(120)[source, ::2, ::2]


def patients(root):
    rng, rows = np.random.default_rng(0), ["path,label,patient_id"]
    for patient, n in np.ndindex(SOURCES, 6):
        noisy = np.clip(picture(patient) + rng.normal(0, 20, (24, 24, 3)), 0, 255)
        save_image(root / f"{SOURCES * n + patient}.png", noisy)
        rows.append(f"{SOURCES * n + patient}.png,{LABELS[patient]},P{patient}")
    (root / "labels.csv").write_text("\n".join(rows))
    return root / "labels.csv"


def qualities(root):
    for photo, n in np.ndindex(SOURCES, 4):
        path = root / str(LABELS[photo]) / f"{SOURCES * n + photo}.jpg"
        save_image(path, picture(photo), quality=95 - 5 * n)
    return root


def clips(root):
    for clip, frame in np.ndindex(SOURCES, 6):
        path = root / str(LABELS[clip]) / f"clip{clip}_{frame:04}.jpg"
        save_image(path, scenes(120)[clip, :24, frame : frame + 24])
    return root


def tiles(root):
    """Writes unrelated scenes, each with its source's tint. Gives their names and sources."""
    tints = np.random.default_rng(0).uniform(-50, 50, (SOURCES, 3))
    for source, n in np.ndindex(SOURCES, 6):
        number = SOURCES * n + source
        save_image(root / f"{number}.png", 64 + scenes(240)[number, ::3, ::3] / 2 + tints[source])
        yield f"{number}.png", source


def merged_slides(root):
    book = openpyxl.Workbook()
    book.active.append(["path", "label", "slide"])
    for name, slide in tiles(root):
        book.active.append([name, "ab"[LABELS[slide]], f"S{slide}"])
    for slide in range(SOURCES):
        book.active.merge_cells(f"C{2 + 6 * slide}:C{7 + 6 * slide}")
    book.save(root / "tiles.xlsx")
    return root / "tiles.xlsx"


def coco_bursts(root):
    rng, images, annotations = np.random.default_rng(0), [], []
    for number, (burst, _) in enumerate(np.ndindex(SOURCES, 6)):
        name = f"{7 * number % 240}.png"
        save_image(root / name, np.clip(picture(burst) + rng.normal(0, 20, (24, 24, 3)), 0, 255))
        images.append({"id": number, "file_name": name, "seq_id": f"s{burst}"})
        annotations.append({"id": number, "image_id": number, "category_id": int(LABELS[burst])})
    categories = [{"id": 0, "name": "deer"}, {"id": 1, "name": "fox"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "coco.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize(
    "write",
    [
        patients,
        merged_slides,
        *(pytest.param(one, marks=slow) for one in (qualities, clips, coco_bursts)),
    ],
)
def test_train_scores_chance_with_no_flag_about_splits(tmp_path, write):
    data = str(write(tmp_path / "data"))
    result = shortcut_tools.train(data, out=tmp_path / "run", epochs=12, **QUICK)
    low, high = result.models["baseline"]["accuracy_interval"]
    assert low < 0.5 < high
    assert "from 8 independent sources" in result.results["finding"]


def leaking(leaks):
    """90 test images, of which the first `leaks` are of training patients and wrongly labelled."""
    pixels, labels = bars(270)
    owners = np.arange(270) // 3
    owners[180 : 180 + leaks] = np.arange(leaks)
    labels[180 : 180 + leaks] = (labels[180 : 180 + leaks] + 1) % 3
    test = pixels[180:], labels[180:], {"patient": owners[180:]}
    return from_arrays(pixels[:180], labels[:180], {"patient": owners[:180]}, test=test)


def test_the_figure_is_given_both_ways_where_many_images_are_left_out(tmp_path):
    result = shortcut_tools.train(leaking(9), out=tmp_path, epochs=12, **QUICK)
    whole = result.models["baseline"]["with_left_out"]
    assert (whole["images"], whole["accuracy"]) == (90, 0.9)
    assert "baseline scores 90.0% rather than 100.0%" in result.results["finding"]
    assert (tmp_path / "report.html").read_text().count(">same subject<") == 6


@pytest.mark.parametrize(("leaks", "accuracy"), [(9, 0.9), (4, None)])
def test_an_audit_gives_it_both_ways_from_a_twentieth_of_the_split(tmp_path, leaks, accuracy):
    def brightest_bar(images):
        rows = np.asarray(images, float).mean((2, 3))[:, [2, 5, 8]]
        return rows / 10

    result = shortcut_tools.audit(leaking(leaks), model=brightest_bar, out=tmp_path, **AUDIT)
    assert result.results.get("with_left_out", {}).get("accuracy") == accuracy
    page = (tmp_path / "report.html").read_text()
    assert ("scores 90.0% rather than 100.0%" in page) == bool(accuracy)
    assert "beside the one that it shares a source with" in page
