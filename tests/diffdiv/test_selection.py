"""Which members are selected, from made-up accuracies."""

from types import SimpleNamespace

import numpy as np
import pytest

from diffdiv_tf import DiffDivSettings, scoring

NAMES = ("age", "ethnicity", "gender")
TIED = [[0.6, 0.70, 0.71], [0.6, 0.69, 0.70]]
MEMBERS = [[0.5, 0.75, 0.6], [0.5, 0.72, 0.55], [0.6, 0.6, 0.74], [0.6, 0.65, 0.72]]


@pytest.fixture
def select(monkeypatch):
    def selected(baseline, blind, **settings):
        accuracies = {"baseline": np.array(baseline), "blind": np.array(blind)}
        outputs = SimpleNamespace(validation=np.zeros((1, len(blind), 2)))
        monkeypatch.setattr(scoring, "cues_of", lambda _: SimpleNamespace(names=NAMES))
        monkeypatch.setattr(scoring, "outputs_of", lambda *_: outputs)
        monkeypatch.setattr(scoring, "_selection_accuracies", lambda _, name: accuracies[name])
        dataset = SimpleNamespace(splits={"validation": SimpleNamespace(labels=np.zeros(1))})
        chosen = DiffDivSettings(conditions="blind", **settings)
        found = scoring.select_members(SimpleNamespace(dataset=dataset, config=lambda _: chosen))
        return found.source, found.members, found.cues

    return selected


def test_a_baseline_that_is_tied_between_cues_gets_the_best_member_on_each_of_its_cues(select):
    assert select(TIED, MEMBERS) == ("blind", [0, 2], ["ethnicity", "gender"])
    assert select(TIED, MEMBERS, keep=3)[1] == [0, 1, 2]


def test_a_named_cue_gets_all_the_places(select):
    assert select(TIED, MEMBERS, keep=2, select_for="gender") == ("blind", [2, 3], ["gender"])


def test_members_that_are_worse_than_the_baseline_are_not_selected(select):
    assert select(TIED, MEMBERS[:2]) == ("blind", [0], ["ethnicity"])
    assert select(TIED, MEMBERS[:2], select_for="gender") == ("baseline", [0], ["gender"])


def test_a_clear_shortcut_keeps_the_paper_s_rule(select):
    assert select([[0.5, 0.95, 0.55]] * 2, MEMBERS) == ("blind", [2, 3], ["gender"])
