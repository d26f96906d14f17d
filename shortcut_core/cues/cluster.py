"""`cluster`: kinds of image that correlate with the class, such as two materials or two sites.

The kinds are clusters of an encoder's features, so nobody has to name them. The method is in
`conditions.clusters`.
"""

import dataclasses

import numpy as np
from sklearn.cluster import KMeans

from shortcut_core.base.rows import Rows
from shortcut_core.conditions.clusters import MOST_KINDS, Kinds, find_kinds
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.conditions.ridge import standardized
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.report.wording import ORDINALS


def kind_name(code: int) -> str:
    """Returns a kind's name in sentences, such as "the first kind" for code 0."""
    return f"the {ORDINALS[code]} kind"


def _measures(count: int) -> tuple[Measure, ...]:
    return tuple(Measure(f"kind_{c + 1}", f"are of {kind_name(c)}") for c in range(count))


def _in_class_order(kinds: Kinds) -> Kinds:
    """Renumbers the kinds so that the first class's most common kind comes first."""
    old = kinds.conditions
    usual = old.usual[np.unique(old.labels)].tolist()
    order = list(dict.fromkeys([*usual, *range(len(kinds.bias))]))
    conditions = Conditions(old.scores[:, order], old.labels, old.sizes[:, order])
    return dataclasses.replace(
        kinds, conditions=conditions, weights=kinds.weights[:, order], bias=kinds.bias[order]
    )


def _plain_clusters(features: np.ndarray, evidence: Evidence) -> Reading:
    """Returns k-means clusters, which bound how strongly any kinds could predict the class."""
    count = min(len(evidence.classes), MOST_KINDS, len(np.unique(features, axis=0)))
    clusters = KMeans(count, n_init=3, random_state=evidence.seed).fit_predict(features)
    return Reading(_measures(count), one_hot(clusters, count), Precedence.KIND)


def measure(evidence: Evidence) -> list[Reading]:
    """Returns one reading with a score for each kind. `kinds` is set if they predict the class."""
    encoder = evidence.words.encoder if evidence.words else evidence.features
    if encoder is None:
        raise NotMeasurable("Clustering the images into kinds needs a pretrained --backbone.")
    split, pooled = evidence.split, encoder.pooled(evidence.split.images)
    features = standardized(pooled)
    found = find_kinds(features, split.labels, len(evidence.classes), split.sources, evidence.seed)
    if found is None:
        return [_plain_clusters(features, evidence)]
    kinds, centre = _in_class_order(found), pooled.mean(0)
    scale = np.sqrt(pooled.var(0).mean())

    def scores(images: Rows) -> np.ndarray:
        return kinds.scores((encoder.pooled(images) - centre) / scale)

    return [
        Reading(
            _measures(len(kinds.bias)),
            kinds.conditions.scores.astype(np.float32),
            Precedence.KIND,
            remeasure=scores,
            kinds=kinds,
        )
    ]


CUE = Cue(
    name="cluster",
    summary=(
        "Kinds of image that correlate with the class, such as two materials or two laboratories"
    ),
    noun="the kind of image",
    advice=(
        "Look at the rows of pictures to see what distinguishes the kinds, such as a material, a "
        "device or a site. If every class can be of every kind in deployment, repair the model, "
        "and collect more images like those in the rows that have few."
    ),
    measure=measure,
    needs="a backbone",
    uses_words=True,
)
