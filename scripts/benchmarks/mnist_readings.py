"""The MNIST baseline's accuracy under suppression, for each reading of DIVINE's paper.

usage: python scripts/benchmarks/mnist_readings.py MNIST_FOLDER OUT.json     (about 10 minutes)

The paper sets suppressed pixels "to zero" without saying how pixels are scaled, so zero may be
black or a grey. Nor does it give the network's widths and initial weights, or say whether the
Jacobian is of the probability or of the logit. One reading goes beyond its text, and ranks pixels
by |x * D|. Accuracies are on validation images, since they are used to choose a reading.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_core.base import files
from shortcut_core.runtime.startup import start_tensorflow

SCALINGS = {  # What is subtracted from a pixel of 0 to 255, and what it is then divided by.
    "0 to 1": (0, 255),
    "0 to 255": (0, 1),
    "standardised": (33.3, 78.6),
    "-1 to 1": (127.5, 127.5),
}
RANKINGS = ("logit times input", "logit", "probability times input", "probability")
READINGS = [  # The scaling, the factor on the widths, the initial weights, and what ranks pixels.
    ("0 to 1", 1, "glorot", RANKINGS),
    ("0 to 1", 2, "glorot", RANKINGS[2:]),
    ("0 to 1", 1, "he", RANKINGS[1:]),
    ("0 to 255", 1, "he", ("probability",)),
    ("standardised", 1, "he", ("probability",)),
    ("-1 to 1", 1, "he", ("probability",)),
]
TRAINING_IMAGES, TEST_IMAGES, EPOCHS, ROUNDS, PERCENT = 10_000, 1000, 3, 3, 3


def main(folder: str, out: str) -> None:
    start_tensorflow()
    import keras
    import tensorflow as tf

    from divine_tf.dominance import dominance_direction, dominant_pixels, logit_gradient
    from divine_tf.suppression import pixel_count, suppress
    from shortcut_core.base.rows import slices
    from shortcut_core.config.settings import Settings
    from shortcut_core.data.loading import load_dataset
    from shortcut_core.data.splits.carving import sample
    from shortcut_core.models.architectures import mnist_cnn

    data = load_dataset(Settings(dataset="mnist", data_dir=folder))
    train = sample(data.splits["train"], TRAINING_IMAGES, "readings")
    test = sample(data.splits["validation"], TEST_IMAGES, "readings")
    count = pixel_count(data.image_shape, PERCENT)

    def trained(images: np.ndarray, scale: int, start: str, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        model = mnist_cnn(data.image_shape, len(data.classes), scale, f"{start}_uniform")
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(1e-3), loss, steps_per_execution=50, jit_compile=False)
        model.fit(images, train.labels, 64, EPOCHS, verbose=0)
        return model

    def ranking_values(
        model: keras.Model, output: str, images: tf.Tensor, labels: np.ndarray
    ) -> tf.Tensor:
        if output.startswith("probability"):
            direction = dominance_direction(model, images, labels)[0]
        else:
            direction = logit_gradient(model, images, labels)
        return direction * images if output.endswith("input") else direction

    def with_next_round(
        model: keras.Model,
        output: str,
        images: np.ndarray,
        labels: np.ndarray,
        suppressed: np.ndarray,
    ) -> np.ndarray:
        left, found = suppress(images, suppressed), []
        for part in slices(len(images), 500):
            gradient = ranking_values(model, output, tf.constant(left[part]), labels[part])
            found.append(dominant_pixels(gradient, count, tf.constant(suppressed[part])))
        return np.hstack([suppressed, np.concatenate(found)])

    results: dict[str, Any] = {}
    for scaling, scale, start, outputs in READINGS:
        zero, unit = SCALINGS[scaling]
        known, unseen = ((split.images[:].astype("f4") - zero) / unit for split in (train, test))
        baseline = trained(known, scale, start, 0)
        for output in outputs:
            suppressed, suppressed_in_test = (
                np.empty((len(split), 0), np.int32) for split in (train, test)
            )
            model, sets = baseline, [unseen]
            for number in range(1, ROUNDS + 1):
                suppressed_in_test = with_next_round(
                    model, output, unseen, test.labels, suppressed_in_test
                )
                sets.append(suppress(unseen, suppressed_in_test))
                if number < ROUNDS:
                    suppressed = with_next_round(model, output, known, train.labels, suppressed)
                    model = trained(suppress(known, suppressed), scale, start, number)
            scores = [float(np.mean(np.argmax(baseline(x), 1) == test.labels)) for x in sets]
            reading = f"{scaling}, width {scale}, {start}, {output}"
            results[reading] = {"accuracies": scores, "mean": np.mean(scores)}
            files.write_json(Path(out), results)


if __name__ == "__main__":
    main(*sys.argv[1:])
