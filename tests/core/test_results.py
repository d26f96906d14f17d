"""What every verb's result does in a notebook, and without a run folder."""

import dataclasses
import gc
from html.parser import HTMLParser

import pytest

import diffdiv_tf
import divine_tf
import shortcut_tools
from helpers import bars
from shortcut_core import Result, UserError
from shortcut_core.runs import cli

TINY = {"preset": "smoke", "epochs": 1, "network": "tiny_cnn", "out": False}


def test_a_result_keeps_its_temporary_folder_for_as_long_as_it_lives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = bars(60, classes=2, size=8)
    result = dataclasses.replace(shortcut_tools.train((images, labels), **TINY), exit_status=1)
    gc.collect()
    assert result.load_model("baseline")(images[:3] / 255).shape == (3, 2)
    assert "baseline scores" in result._repr_html_()
    assert str(result.folder) not in repr(result)
    with pytest.raises(UserError, match="It has baseline"):
        result.load_model("fixed")
    folder = result.folder
    del result
    gc.collect()
    assert not folder.parent.exists() and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("verb", [shortcut_tools.audit, divine_tf.train, diffdiv_tf.train])
def test_out_is_a_path_or_false(verb):
    with pytest.raises(UserError, match="or False to keep none"):
        verb(bars(8), out=True)


def test_the_report_is_shown_whole_in_a_frame_that_cannot_reach_the_notebook(tmp_path):
    page = '<p title="a &amp; b">"></iframe><script>{x}</script>'
    (tmp_path / "report.html").write_text(page)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.feed(Result(tmp_path, {}, "")._repr_html_())
    [(name, attributes)] = tags
    assert name == "iframe" and attributes["srcdoc"] == page
    assert "allow-same-origin" not in attributes["sandbox"]


def test_a_result_without_a_report_is_shown_as_a_short_text(tmp_path):
    result = Result(tmp_path, {"models": list(range(9999))}, "Found it. " * 999 + "\n\ntable")
    assert result._repr_html_() is None
    assert repr(result).startswith(f"<Result in {tmp_path}: Found it.") and len(repr(result)) < 800


def test_a_verb_may_take_a_flag_several_times(capsys):
    given = []
    verb = cli.Verb("", "", lambda model: given.append(model), needs=("model",), repeats=("model",))
    command = cli.Command("tool", "", {"compare": verb})
    for words in (["--model=a,b", "--model", "c"], ["--model=a"], ["--help"]):
        cli.main(command, ["compare", *words])
    assert given == [["a,b", "c"], ["a"]]
    assert "--model=\n" in capsys.readouterr().out
