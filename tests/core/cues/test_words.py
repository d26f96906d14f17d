import csv
import re

import numpy as np
import pytest
from scenes import CLASSES, PlainFeatures, Scorer, dataset_of, scenes
from stand_in_language import Language, blank, showing, shows

import shortcut_tools
from shortcut_core import UserError, from_arrays
from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model, images_to_edit
from shortcut_core.audit.observed import TraitEffect
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.slices import score_held_out
from shortcut_core.config.words import WordsConfig
from shortcut_core.encoders import language
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.encoders.vocabulary import FAMILIES
from shortcut_tools.auditing import run

LABELS = np.repeat([0, 1], 80)


def pictures(phrase, share, seed=0):
    """`share` of the first class shows the phrase, and the rest of the second."""
    has = np.arange(160) % 80 < np.where(LABELS == 0, 80 * share, 80 - 80 * share)
    images = showing(blank(scenes(160, seed)), phrase, has)
    images[:, -1, -1] = 255 * LABELS[:, None]  # The true feature.
    return images, LABELS


def audited(phrase, share, names=CLASSES, asked=(), cues=("words",)):
    data = dataset_of(*pictures(phrase, share), test=pictures(phrase, 0.5, seed=1))
    words = Phrasebook(Language(), names, asked)
    return audit_data(data, PlainFeatures(), words=words, cues=cues), data


def by_phrase(images):
    return shows(images, "on snow") - 0.5


def by_subject(images):
    return 128 - images[:, -1, -1, 0]


def test_a_phrase_is_named_with_each_class_s_share_and_what_to_collect():
    audit, _ = audited("on snow", 0.95)
    [finding] = audit.findings
    assert (finding.status, finding.phrase, finding.classes) == ("found", "on snow", ("marked",))
    assert finding.shares == pytest.approx({"marked": 0.95, "plain": 0.05}, abs=0.03)
    assert finding.collect.startswith("Collect about 20 images of 'marked' that are not shown on")
    assert Audit(audit).verdict == "In the data, 'marked' is nearly always shown on snow."


def test_a_phrase_that_both_classes_share_is_not_named():
    [finding] = audited("on snow", 0.5)[0].findings
    assert (finding.status, finding.phrase) == ("clear", None)


def test_what_the_class_names_say_is_no_finding():
    assert audited("a cartoon", 1.0)[0].findings[0].phrase == "a cartoon"
    findings = audited("a cartoon", 1.0, names=("cartoons", "photographs"))[0].findings
    assert "a cartoon" not in [finding.phrase for finding in findings]


@pytest.mark.parametrize(("share", "status"), [(0.9, "found"), (0.5, "clear")])
def test_the_users_own_phrase_gets_a_finding_either_way(share, status):
    findings = audited("with a kite", share, asked=["with a kite"])[0].findings
    assert {f.phrase: f.status for f in findings}["with a kite"] == status


@pytest.mark.parametrize("share", [1.0, 0.5])
@pytest.mark.parametrize(("model", "status"), [(by_phrase, "found"), (by_subject, "clear")])
def test_a_model_is_tested_on_real_images_whatever_the_data_shows(share, model, status):
    audit, data = audited("on snow", share)
    [finding] = audit_model(Scorer(model), audit, images_to_edit(data), cues=["words"]).findings
    assert (finding.phrase, finding.status) == ("on snow", status)


def test_with_no_image_against_the_phrase_a_model_is_not_cleared():
    data = dataset_of(*pictures("on snow", 1.0), test=pictures("on snow", 1.0, seed=1))
    audit = audit_data(data, None, words=Phrasebook(Language(), CLASSES), cues=["words"])
    [finding] = audit_model(Scorer(by_phrase), audit, images_to_edit(data), cues=["words"]).findings
    assert finding.status == "not_checked"


def test_a_phrase_that_only_makes_images_harder_pulls_nowhere():
    labels, has = np.arange(400) % 2, np.arange(400) < 200
    answers = np.where(np.arange(400) < 80, 1 - labels, labels)
    assert TraitEffect.of(answers, labels, has, 0).strength == pytest.approx(0)


def test_a_failing_slice_is_named_in_words():
    audit, data = audited("on snow", 1.0)
    slices = score_held_out(Scorer(by_phrase), data, "test", None, 0, 0, audit.words).slices
    assert any(
        s.sentence.startswith("The model is wrong on 40 of 40 images of 'plain' shown on snow")
        for s in slices
    )


def test_pictures_with_no_subject_have_no_background():
    audit, _ = audited("on snow", 0.5, cues=["background"])
    assert audit.findings[0].status == "clear"
    images = showing(showing(pictures("on snow", 0.5)[0], "a texture", True), "an animal", False)
    words = Phrasebook(Language(), CLASSES)
    audit = audit_data(
        dataset_of(images, LABELS), PlainFeatures(), words=words, cues=["background"]
    )
    assert audit.findings[0].status == "not_checked" and "no subject" in audit.findings[0].sentence


def test_the_command_writes_each_image_s_phrases(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "open_phrasebook", lambda *_: Phrasebook(Language(), CLASSES))
    images, labels = pictures("on snow", 0.95)
    data = from_arrays(
        images, labels, validation=pictures("on snow", 0.5, 2), test=pictures("on snow", 0.5, 1)
    )
    result = shortcut_tools.audit(data, cues="words", out=tmp_path)
    assert result.results["phrases"] == {"0": ["on snow"]} and "Collect about" in result.summary
    with (tmp_path / "findings.csv").open() as file:
        said = [
            "on snow" in row["phrases"] for row in csv.DictReader(file) if row["split"] == "train"
        ]
    assert np.mean(said == shows(images, "on snow")) > 0.97


def test_without_the_download_the_audit_goes_on_unless_words_were_asked_for(tmp_path, monkeypatch):
    def refuse(*_):
        raise UserError("It could not be downloaded.")

    monkeypatch.setattr(language, "open_encoder", refuse)
    settings = {"image_size": 64, "cues": "words,background"}
    findings = shortcut_tools.audit(
        pictures("on snow", 1.0), out=tmp_path / "a", **settings
    ).results["findings"]
    assert {f["cue"]: f["status"] for f in findings} == {
        "background": "clear",
        "words": "not_checked",
    }
    with pytest.raises(UserError, match="downloaded"):
        shortcut_tools.audit(
            pictures("on snow", 1.0), words="on ice", out=tmp_path / "b", **settings
        )


@pytest.mark.parametrize("given", ["n01=dog", "dog,old cat"])
def test_class_names_say_what_codes_mean(given):
    assert WordsConfig(class_names=given).names_in_words(["n01", "old_cat"]) == ["dog", "old cat"]


@pytest.mark.parametrize(("given", "message"), [("n9=dog", "no class"), ("dog", "1 names for 2")])
def test_class_names_that_do_not_fit_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        WordsConfig(class_names=given).names_in_words(["n01", "n02"])


def test_the_vocabulary_guesses_at_no_ethnicity_religion_or_health():
    captions = " ".join(c for f in FAMILIES for group in f.phrases.values() for c in group)
    sensitive = r"asian|african|indian|arab|(black|white) (person|man|woman)|skin|muslim|jew|hijab"
    assert not re.search(sensitive + r"|turban|sick|disab|obese|pregnan", captions)


@pytest.mark.parametrize("asked", [(), ("with a kite",)])
def test_images_that_the_vocabulary_does_not_describe_get_only_the_users_phrases(asked):
    images = showing(showing(pictures("on snow", 0.95)[0], "a texture", True), "an animal", False)
    showing(images, "with a kite", LABELS == 0)
    words = Phrasebook(Language(), CLASSES, asked)
    [finding] = audit_data(dataset_of(images, LABELS), None, words=words, cues=["words"]).findings
    expected = ("found", "with a kite") if asked else ("not_checked", None)
    assert (finding.status, finding.phrase) == expected
