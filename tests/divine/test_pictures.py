from types import SimpleNamespace

import numpy as np

from divine_tf import pictures
from divine_tf.rounds import Maps
from shortcut_core.data.dataset import Split


def test_figure_5_shows_just_the_images_whose_right_answer_the_first_mask_changes(monkeypatch):
    """The model answers b if the first pixel is lit. The third image's mask lies elsewhere."""
    monkeypatch.setattr(pictures, "image_grid", lambda _, rows, titles: (rows, titles))
    images = np.uint8([[9, 1], [9, 2], [9, 3]]).reshape(3, 1, 2, 1)
    model = SimpleNamespace(logits=lambda some: np.eye(2)[np.int8(some[:, 0, 0, 0] > 0)])
    maps = Maps(3, (np.array([([0],), ([0],), ([1],)], [("pixels", "<i4", (1,))]),))
    split = Split.of(images, np.array([0, 1, 1]))
    [(rows, titles)] = pictures.changed_predictions_picture(split, ("a", "b"), model, maps)
    assert titles == ["b, then a"] and rows["X_s1"].ravel().tolist() == [0, 2]
