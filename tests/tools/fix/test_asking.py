"""`fix --unlabeled`: the report asks for labels in rounds, and the user clicks them."""

import csv
import shlex

import pytest
from tinted import save_backbone, tinted, tinted_data

import shortcut_tools
from helpers import save_image, slow
from shortcut_core import UserError, from_arrays

CLASSES = ("<b>across", '=down, "really"')


@pytest.fixture
def fix(tmp_path):
    settings = {"backbone": save_backbone(tmp_path / "pixels.keras"), "input_range": "unit"}
    settings |= {
        "strategy": "single",
        "proof_images": 30,
        "unlabeled": tmp_path / "field",
        "ask": 20,
    }
    data = from_arrays(*tinted(400, 1.0, 0)[:2], test=tinted(200, 0.5, 2), classes=CLASSES)
    return lambda out, **more: shortcut_tools.fix(data, out=tmp_path / out, **settings | more)


def label_in_browser(browser, result, truth):
    """Clicks each image's true class, and gives the saved file."""
    page, problems = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.goto((result.folder / "report.html").as_uri())
    assert page.is_disabled(".labeller button")
    for image in page.locator(".labeller fieldset").all():
        image.get_by_text(truth[image.locator("img").get_attribute("alt")]).click()
    assert page.inner_text(".labeller output") == "10 of 10 labelled"
    with page.expect_download() as download:
        page.click(".labeller button")
    assert download.value.suggested_filename == "to_label.csv" and problems == []
    assert "--examples=to_label.csv" in shlex.split(page.inner_text("pre"))
    download.value.save_as(saved := result.folder / "saved.csv")
    page.close()
    return saved


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@slow
def test_two_rounds_of_clicks_repair_what_the_data_could_not_decide(fix, browser, tmp_path):
    images, labels, _ = tinted(200, 0.5, 5)
    truth = {
        str(save_image(tmp_path / "field" / f"{index}.png", image)): CLASSES[label]
        for index, (image, label) in enumerate(zip(images, labels, strict=True))
    }
    result = fix("first")
    assert result.results["verdict"] == "undecided"
    for count in (10, 20):
        assert result.results["finding"].endswith("label the 10 images that the report shows.")
        saved = label_in_browser(browser, result, truth)
        paths = [
            [row["path"] for row in rows_of(f)] for f in (saved, result.folder / "to_label.csv")
        ]
        assert paths[0] == paths[1] and len(set(paths[0])) == count
        result = fix(f"after {count}", examples=saved)
    before, after = (model["worst_group_accuracy"] for model in result.models.values())
    assert before < 0.3 and after > 0.8 and result.results["repair"]["examples"] == 20
    assert not (result.folder / "to_label.csv").exists()


def test_held_out_images_cannot_serve_as_unlabelled_ones(fix, tmp_path):
    for index, image in enumerate(tinted_data(1.0).splits["test"].images[:30]):
        save_image(tmp_path / "field" / f"{index}.png", image)
    with pytest.raises(UserError, match="has 0 readable images that are not validation or test"):
        fix("run")
