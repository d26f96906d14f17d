"""With labels drawn at random for each source, an honest accuracy is that of chance."""

import numpy as np
import pytest
from scenes import scenes

import shortcut_tools
from helpers import save_image

SOURCES = 40
LABELS = np.random.default_rng(0).permutation(SOURCES) % 2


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


@pytest.mark.parametrize("write", [patients, qualities, clips])
def test_train_scores_chance_with_no_flag_about_splits(tmp_path, write):
    quick = {
        "network": "tiny_cnn",
        "epochs": 12,
        "min_steps": 0,
        "batch_size": 32,
        "learning_rate": 1e-2,
    }
    result = shortcut_tools.train(str(write(tmp_path / "data")), out=tmp_path / "run", **quick)
    low, high = result.models["baseline"]["accuracy_interval"]
    assert low < 0.5 < high
    assert "from 8 independent sources" in result.results["finding"]
