"""The report's first sentence, on made-up figures."""

from diffdiv_tf.report import finding


def results(share):
    baseline = {
        "cue_share": {"hue": share, "size": 1 - share},
        "best_cue_accuracy": {"hue": 0.7, "size": 0.6},
    }
    blind = {
        "averted_share": 0.25,
        "best_cue_accuracy": {"hue": 0.9, "size": 0.8},
        "validation_accuracy": 0.95,
    }
    seed = {"shortcut": "hue", "selected": {"from": "blind"}}
    return {"seeds": [seed], "models": {"baseline": baseline, "blind": blind}}


def test_it_names_the_shortcut_and_the_best_other_cue():
    sentence = finding(results(0.75))
    assert sentence.startswith("75% of the baseline's members classify by hue")
    assert "25% of the members clearly follow another cue" in sentence
    assert "the best member's accuracy on size goes from 60% to 80%" in sentence


def test_it_names_no_shortcut_that_most_members_drop_on_the_scored_images():
    sentence = finding(results(0.25))
    assert sentence.startswith("No single cue is followed by most")
    assert "another cue" not in sentence
    assert "the best member's accuracy on hue goes from 70% to 90%" in sentence
