"""GEORGE, which finds groups by clustering each class's features. It loads no TensorFlow.

Sohoni, Dunnmon, Angus, Gu and Ré, 2020: No Subclass Left Behind: Fine-Grained Robustness in
Coarse-Grained Classification Problems. PCA takes the place of UMAP as the reduction.
"""

import warnings

import numpy as np
from scipy.special import logsumexp
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_samples
from sklearn.mixture import GaussianMixture

from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.methods.group_configs import GeorgeConfig
from shortcut_core.methods.head import fit_head
from shortcut_core.methods.head_search import HeadData

_CLUSTERED_IMAGES = 2000  # Of each class. A silhouette's cost grows with the square of this.


def mixture_clusters(points: np.ndarray, fitted: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each point's component in a Gaussian mixture that is fitted to `points[fitted]`."""
    # An unfinished fit is still a candidate, and its silhouette scores it.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture = GaussianMixture(count, random_state=seed).fit(points[fitted])
    return mixture.predict(points)


def silhouettes(points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Each point's silhouette. It is 0 where it has no meaning, as with one cluster."""
    if not 1 < len(np.unique(clusters)) < len(points):
        return np.zeros(len(points))
    return silhouette_samples(points, clusters)


def mean_silhouette(points: np.ndarray, clusters: np.ndarray) -> float:
    """The mean over clusters, so that a small cluster counts as much as a large one."""
    scores = silhouettes(points, clusters)
    return float(np.mean([scores[clusters == one].mean() for one in np.unique(clusters)]))


def overclustered(
    config: GeorgeConfig,
    points: np.ndarray,
    fitted: np.ndarray,
    clusters: np.ndarray,
    losses: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Splits each cluster into parts, and makes a cluster of each part that stands out.

    Such a part is large enough, has a higher loss than its cluster, and has a silhouette that is
    positive and higher than its points had before. Only the points marked `fitted` decide this.
    """
    factor = config.george_overclustering
    parts = clusters * factor
    for cluster in np.unique(clusters):
        inside = clusters == cluster
        if len(np.unique(points[inside & fitted], axis=0)) > factor:
            parts[inside] += mixture_clusters(points[inside], fitted[inside], factor, seed)
    before, after = (silhouettes(points[fitted], one[fitted]) for one in (clusters, parts))
    result = clusters.copy()
    for part in np.unique(parts[fitted]):
        members = parts[fitted] == part
        if (
            members.sum() >= config.george_smallest
            and after[members].mean() > max(before[members].mean(), 0)
            and losses[fitted][members].mean()
            > losses[fitted & (clusters == part // factor)].mean()
        ):
            result[parts == part] = clusters.max() + 1 + part
    return result


def class_clusters(
    config: GeorgeConfig,
    features: np.ndarray,
    margins: np.ndarray,
    fitted: np.ndarray,
    seed: int,
) -> np.ndarray:
    """The cluster of each image of one class. Only the images marked `fitted` shape the clusters.

    The silhouette chooses the number of clusters, and the reduction: some principal components, or
    the paper's loss component, which is an image's margin under a plain head.
    """
    distinct = len(np.unique(features[fitted], axis=0))
    if distinct < 3:
        return np.zeros(len(features), int)
    most = min(max(config.george_dimensions), distinct - 1, features.shape[1])
    components = PCA(most, random_state=seed).fit(features[fitted]).transform(features)
    reductions = [margins[:, None], *(components[:, :d] for d in config.george_dimensions)]
    candidates = [
        (points, mixture_clusters(points, fitted, count, seed))
        for points in (reduced.astype(float) for reduced in reductions)
        for count in range(2, min(config.george_clusters, distinct - 1) + 1)
    ]
    points, clusters = max(candidates, key=lambda c: mean_silhouette(c[0][fitted], c[1][fitted]))
    return overclustered(config, points, fitted, clusters, np.logaddexp(0, -margins), seed)


def george_groups(
    config: GeorgeConfig, seed: int, train: HeadData, validation: HeadData
) -> tuple[np.ndarray, np.ndarray]:
    """The cluster of each training image, and of each validation image. Classes share none."""
    count = len(train.labels)
    plain = fit_head(
        train.features, train.labels, np.ones(count), config.george_ridge, train.classes
    )
    features = np.vstack([train.features, validation.features])
    labels = np.concatenate([train.labels, validation.labels])
    logits, groups = plain.logits(features), np.zeros(len(labels), int)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        sample = generator(seed, "george").permutation(rows[rows < count])[:_CLUSTERED_IMAGES]
        margins = logits[rows, label] - logsumexp(np.delete(logits[rows], label, 1), 1)
        clusters = class_clusters(
            config, features[rows], margins, np.isin(rows, sample), derive_seed(seed, "george")
        )
        groups[rows] = groups.max() + 1 + clusters
    return groups[:count], groups[count:]
