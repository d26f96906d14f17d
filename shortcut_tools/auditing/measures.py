"""The columns of the image table that come from cues: measures, flags, kinds and phrases."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.base.resources import release_memory
from shortcut_core.base.rows import Rows, concatenated, in_parts, slices, subset
from shortcut_core.config.thresholds import SAMPLED_IMAGES
from shortcut_core.cues.cue import Precedence

_MOST_CLASS_SCORES = 20
_IMAGES_AT_ONCE = 10_000
_WEAK_PENALTY = 100  # An inverse strength. The flags to be copied are nearly a linear function.


class CueColumns:
    """Builds the columns for the images of `audit.everything`, with NaN where not measured.

    Args:
      audit: The data audit.
      measure_all: Whether the cues that were found are also measured outside the audit's sample.
    """

    def __init__(self, audit: DataAudit, measure_all: bool) -> None:
        self._audit, self._measure_all = audit, measure_all
        self._count = len(audit.everything)
        self._outside = np.setdiff1d(np.arange(self._count), audit.sampled)
        self._found = [one for one in audit.detections if one.is_found]

    def frame(self) -> pd.DataFrame:
        """The kinds, `has_CUE`, each cue's measures as `CUE.MEASURE`, and `phrases`."""
        flags: list[tuple[str, np.ndarray]] = []
        measures: list[tuple[str, np.ndarray]] = []
        phrases = self._phrases()
        for detection in self._audit.measured:
            reading, cue = detection.reading, detection.cue.name
            is_reported = any(reading is one.reading for one in self._found)
            if reading.phrase:
                has = phrases[reading.phrase]
                flags += [(f"has_{cue}", has)] * is_reported
                if detection.is_found or reading.is_asked:
                    measures.append((f"{cue}.{reading.phrase}", has))
            elif reading.precedence == Precedence.KIND:
                continue
            elif is_reported:
                # The reported detection may describe the other of two classes.
                reported = next(one for one in self._found if one.reading is reading)
                remeasured = self._remeasured(reported)
                flags.append((f"has_{cue}", self._has_cue(reported, remeasured)))
                measures += self._measures(detection, remeasured)
            elif reading.about is None:  # A search in one class that found nothing has no column.
                measures += self._measures(detection, None)
        for overlap in self._audit.overlaps:
            if overlap.finding.status == "found" and len(overlap.twins):
                flags.append(
                    (
                        f"has_{overlap.finding.cue}",
                        (overlap.twins >= 0).astype(np.float32),
                    )
                )
        columns = self._kinds()
        columns |= {name: pd.array(one, "boolean") for name, one in _merged(flags).items()}
        columns |= _merged(measures)
        columns["phrases"] = pd.Series(_listed_phrases(phrases, self._count), dtype=object)
        return pd.DataFrame(columns, copy=False)

    def _column(self, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        column = np.full(self._count, np.nan, np.float32)
        column[positions] = values
        return column

    def _remeasured(self, detection: Detection) -> Rows | None:
        """The cue's measures of every image, or None if the sample's own are all that is needed."""
        if not (self._measure_all and len(self._outside) and detection.reading.remeasure):
            return None
        release_memory()  # What the last cue's columns took to make.
        audit = self._audit
        held_out = audit.everything.take(np.arange(len(audit.pool), self._count))
        return concatenated(
            [audit.remeasured(detection, s) for s in (audit.pool, held_out) if len(s)]
        )

    def _has_cue(self, detection: Detection, remeasured: Rows | None) -> np.ndarray:
        """Outside the sample, a classifier that was fitted to a rule's flags replaces the rule."""
        column = self._column(detection.positions, detection.carriers)
        if remeasured is None:
            return column
        known, unknown = remeasured[detection.positions], subset(remeasured, self._outside)
        model = make_pipeline(StandardScaler(), LogisticRegression(C=_WEAK_PENALTY, max_iter=1000))
        picked = [
            in_parts(model.fit(known, rule.flags).predict, unknown) for rule in detection.rules
        ]
        column[self._outside] = np.any(picked, axis=0)
        return column

    def _measures(
        self, detection: Detection, remeasured: Rows | None
    ) -> list[tuple[str, np.ndarray]]:
        """`remeasured` also replaces the sample's values, which may be on another scale."""
        reading, cue, columns = detection.reading, detection.cue.name, []
        if reading.embedding is not None:
            for rule in detection.rules[:_MOST_CLASS_SCORES]:
                column = self._column(detection.positions, rule.scores)
                if remeasured is not None:
                    model = make_pipeline(StandardScaler(), Ridge(remeasured.shape[1]))
                    model.fit(remeasured[detection.positions], rule.scores)
                    column = in_parts(model.predict, remeasured)
                columns.append((f"{cue}.like_{self._audit.classes[rule.label]}", column))
            return columns
        named = {r.plainest.column for r in detection.rules if r.plainest and detection.is_found}
        values = None if remeasured is None else remeasured[:]
        for index, measure in enumerate(reading.measures):
            # A column for every camera and every file size would bury the others.
            if "=" not in measure.name or index in named:
                if values is None:
                    column = self._column(detection.positions, reading.values[:, index])
                else:
                    column = values[:, index]
                columns.append((f"{cue}.{measure.name}", column))
        return columns

    def _phrases(self) -> dict[str, np.ndarray]:
        """For each phrase that was tried, whether each image has it."""
        words = self._audit.words
        tried = {one.reading.phrase: one for one in self._audit.measured if one.reading.phrase}
        columns = {
            phrase: self._column(
                one.positions,
                one.rules[0].described[0]
                if one.is_found
                else one.reading.values[:, 0] >= one.phrase_threshold,
            )
            for phrase, one in tried.items()
        }
        is_wanted = any(one.is_found or one.reading.is_asked for one in tried.values())
        if words and is_wanted and self._measure_all and len(self._outside):
            for rows in (
                self._outside[part] for part in slices(len(self._outside), _IMAGES_AT_ONCE)
            ):
                values = words.probabilities(subset(self._audit.everything.images, rows))
                for phrase, own in zip(words.phrases, values.T, strict=True):
                    if phrase.text in tried:
                        columns[phrase.text][rows] = own >= tried[phrase.text].phrase_threshold
        return columns

    def _kinds(self) -> dict[str, object]:
        """`kind`, from 1, `looks_mislabelled` and `has_cluster`, if clusters follow the classes.

        Encoding is slow, so clusters that are no finding are extended only to a few other images.
        """
        cluster = self._audit.cluster
        if cluster is None:
            return {}
        reading, outside = cluster.reading, self._outside
        assert reading.kinds is not None
        conditions = reading.kinds.conditions
        codes = self._column(cluster.positions, conditions.codes)
        is_few = len(outside) <= SAMPLED_IMAGES
        if len(outside) and (is_few or (cluster.is_found and self._measure_all)):
            others = self._audit.everything.take(outside)
            codes[outside] = self._audit.remeasured(cluster, others)[:].argmax(1)
        mislabelled = self._column(cluster.positions, reading.kinds.looks_mislabelled)
        columns = {
            "kind": pd.array(codes + 1, "Int64"),
            "looks_mislabelled": pd.array(mislabelled, "boolean"),
        }
        if cluster.is_found:
            has = np.isin(codes, conditions.usual[[rule.label for rule in cluster.rules]])
            columns["has_cluster"] = pd.array(np.where(np.isnan(codes), np.nan, has), "boolean")
        return columns


def _merged(columns: list[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Several readings of a cue may share a column's name. The column then holds their maximum."""
    merged: dict[str, np.ndarray] = {}
    for name, values in columns:
        joined = np.fmax(merged[name], values) if name in merged else values
        merged[name] = joined.astype(np.float32, copy=False)
    return merged


def _listed_phrases(phrases: dict[str, np.ndarray], count: int) -> list[str]:
    texts = [""] * count
    for phrase, has in phrases.items():
        for row in np.flatnonzero(has == 1):
            texts[row] = f"{texts[row]}; {phrase}" if texts[row] else phrase
    return texts
