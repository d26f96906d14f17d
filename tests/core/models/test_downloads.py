"""What is fetched from the hub, and when. A stand-in plays the hub."""

import errno
import json
from types import SimpleNamespace
from unittest import mock

import pytest

import shortcut_tools
from helpers import bars
from shortcut_core import UserError
from shortcut_core.encoders import downloads
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.encoders.backbones import is_downloaded, open_backbone
from stand_in_backbone import stand_in_backbone

huggingface_hub = pytest.importorskip("huggingface_hub", reason="needs the hub extra")

DINOV2 = BACKBONES["dinov2_small"].repository
NAME, COMMIT = DINOV2.split("@")


class Hub:
    """Serves one repository into a cache of the real layout, and notes each request."""

    def __init__(self, cache):
        self.folder = cache / f"models--{NAME.replace('/', '--')}" / "snapshots" / COMMIT
        self.files = {
            "config.json": json.dumps({"model_type": "dinov2"}),
            "model.safetensors": "weights",
            "preprocessor_config.json": "{}",
            "pytorch_model.bin": "a pickle",
        }
        self.fetched, self.revisions = [], set()

    def list_repo_files(self, name, revision):
        return list(self.files)

    def hf_hub_download(self, name, file, revision=None, dry_run=False):
        self.revisions.add(revision)
        if dry_run:
            return SimpleNamespace(file_size=1_000_000 * len(self.files[file]))
        if not (self.folder / file).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / file).write_text(self.files[file])
            self.fetched.append(file)
        return str(self.folder / file)


def offline(*arguments, **keywords):
    raise ConnectionError


@pytest.fixture
def hub(tmp_path, monkeypatch):
    stand_in = Hub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", stand_in.list_repo_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", stand_in.hf_hub_download)
    return stand_in


@pytest.mark.parametrize("lists_files", [True, False])
def test_a_model_is_fetched_once_at_its_revision(hub, monkeypatch, capsys, lists_files):
    if not lists_files:
        monkeypatch.setattr(huggingface_hub, "list_repo_files", offline)
    assert not is_downloaded("dinov2_small") and not hub.revisions
    assert downloads.download(DINOV2) == hub.folder
    assert hub.fetched == ["config.json", "model.safetensors", "preprocessor_config.json"]
    assert hub.revisions == {COMMIT} and "(9 MB)" in capsys.readouterr().err
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert downloads.download(DINOV2) == hub.folder and is_downloaded(f"hf://{DINOV2}")


def test_a_cache_that_transformers_filled_gets_the_file_that_it_lacks(hub):
    for file in ("config.json", "model.safetensors"):
        hub.hf_hub_download(NAME, file)
    assert not is_downloaded("dinov2_small")
    assert (downloads.download(DINOV2) / "preprocessor_config.json").is_file()


@pytest.mark.parametrize(
    ("kind", "message"), [("resnet", "no converter"), ("bert", "BertBackbone"), ("vit", "pickled")]
)
def test_a_model_that_cannot_be_used_is_refused_before_its_weights_come(hub, kind, message):
    pytest.importorskip("keras_hub", reason="needs the hub extra")
    hub.files["config.json"] = json.dumps({"model_type": kind})
    if message == "pickled":
        del hub.files["model.safetensors"]
    with pytest.raises(UserError, match=message):
        open_backbone(f"hf://{NAME}", (224, 224, 3))
    assert hub.fetched == ["config.json"]


def test_with_no_network_the_message_says_how_to_use_a_folder(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=rf"--revision {COMMIT}.*--backbone=FOLDER"):
        downloads.download(DINOV2)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        RuntimeError("CAS service error: IO Error: No space left on device (os error 28)"),
    ],
)
def test_a_full_disk_is_not_blamed_on_the_network(hub, monkeypatch, error):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=error))
    with pytest.raises(UserError, match="No space left on device") as refused:
        downloads.download(DINOV2)
    assert "network" not in str(refused.value)


def test_without_resnet18_the_audit_uses_what_there_is(tmp_path, monkeypatch):
    def only_dinov2(name, *arguments):
        if name != "dinov2_small":
            raise UserError(f"{name} could not be downloaded")
        return stand_in_backbone(name, *arguments)

    monkeypatch.setattr("shortcut_core.encoders.opening.open_backbone", only_dinov2)
    fixed = shortcut_tools.fix(bars(), backbone="dinov2_small", out=tmp_path / "fix")
    assert fixed.models["fixed"]["accuracy"] == 1
    audit = shortcut_tools.audit(bars(size=66), cues="exposure", out=tmp_path / "audit")
    assert audit.results["backbone"] == "none"
