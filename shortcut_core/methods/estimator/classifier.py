"""RepairedClassifier: the repair of a last layer, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from shortcut_core.conditions.clusters import find_kinds
from shortcut_core.conditions.conditions import Conditions
from shortcut_core.methods.estimator.case import FeatureCase, reducer_of
from shortcut_core.methods.estimator.selection import CrossValidation, Entry, Rule, Selection
from shortcut_core.methods.head import Head
from shortcut_core.methods.registry import FEATURE_REPAIRS
from shortcut_core.methods.repair import Candidate

_FEWEST_FOLDS = 3  # Nested cross-validation leaves out two folds at a time.


@dataclass(frozen=True)
class Repaired:
    """The result of model selection for one FeatureCase.

    Attributes:
      selection: Every candidate's score, and the winner.
      head: The winning head, on the case's features. None if the baseline or a whole model won.
      rows: The positions of the training images that `answers` is about.
      answers: The predictions of the baseline and of the repair for those images in nested
        cross-validation, [2, rows]. `rows` and `answers` are empty without `prove`.
    """

    selection: Selection
    head: Head | None
    rows: np.ndarray
    answers: np.ndarray


def feature_entries(case: FeatureCase) -> list[Entry]:
    """The candidates of every applicable Repair that needs only features."""
    given: Any = case  # A Repair's functions are typed for the Case of `fix`, which has more.
    repairs = [
        repair
        for repair in FEATURE_REPAIRS
        if not (repair.obstacle(given) or repair.on_request(given))
    ]
    return [Entry(repair.name, one) for repair in repairs for one in repair.propose(given)]


class RepairedClassifier(ClassifierMixin, BaseEstimator):
    """A linear classifier on embeddings that does not rely on the images' conditions.

    It is logistic regression, unless a repair has a better mean accuracy over the groups in
    cross-validation. A group is one class under one condition, such as a hospital. If `fit` is
    given no conditions, it looks for clusters in the embeddings, and repairs only if the data
    shows that the clusters are not the classes themselves. It imports no TensorFlow.

    Args:
      max_cost: The accuracy that a repair may cost on images that share the shortcut, from 0 to 1.
      random_state: For the folds and the clusters.

    Attributes:
      classes_: The distinct labels.
      coef_: [classes, features].
      intercept_: [classes].
      method_: The Repair that won, or "baseline".
      conditions_: Each training image's condition as a number, or None if none were found.
      sample_weight_: A weight for each training image, under which all groups count equally.
      scores_: Each candidate's `method`, `settings`, `accuracy`, `score` and `cost`.

    Example:
      head = RepairedClassifier().fit(embeddings, labels, conditions=hospitals)
      print(head.method_, head.predict(new_embeddings))
    """

    def __init__(self, max_cost: float = 1.0, random_state: Any = 0) -> None:
        self.max_cost = max_cost
        self.random_state = random_state

    def fit(self, X: Any, y: Any, conditions: Any = None, sources: Any = None) -> Self:
        """Fits the plain classifier and the repairs, and keeps the best.

        Args:
          X: Embeddings, [images, features], from a model that was not trained on these labels.
          y: Each image's class.
          conditions: Each image's condition. Giving them says that they are not part of the class.
          sources: Equal for images that are not independent, such as one patient's.
        """
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(y)
        check_consistent_length(X, conditions, sources)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if (classes := len(self.classes_)) < 2:
            raise ValueError("RepairedClassifier needs two classes or more, but y has one class.")
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        reducer = reducer_of(X, [], seed)
        features = reducer.logits(X).astype(np.float32)
        units = np.arange(len(y)) if sources is None else _codes(sources, "sources")
        found: Conditions | None
        if conditions is not None:
            found = Conditions.known(_codes(conditions, "conditions"), labels, classes)
        else:
            kinds = find_kinds(features, labels, classes, units, seed)
            found = kinds.conditions if kinds and kinds.is_shortcut else None
        used = found or Conditions.known(np.zeros(len(y)), labels, classes)
        case = FeatureCase(features, used, units, seed=seed)
        entries = feature_entries(case) if found else []
        repaired = self.repair(case, entries)
        head = (repaired.head or case.plain_head(np.ones(len(y), bool))).after(reducer)
        self.coef_, self.intercept_ = head.weights.T, head.bias
        self.method_, self.scores_ = repaired.selection.method, repaired.selection.records
        self.conditions_, self.sample_weight_ = found and found.codes, case.weights
        return self

    def repair(
        self,
        case: FeatureCase,
        entries: Sequence[Entry],
        may_be_class: bool = False,
        keeps_baseline: bool = True,
        prove: bool = False,
    ) -> Repaired:
        """Cross-validates the candidates and fits the best. `fit` and `shortcut fix` both call it.

        Args:
          case: The training images.
          entries: The candidates, besides the baseline.
          may_be_class: Whether it is not yet ruled out that the conditions are the classes.
          keeps_baseline: If False, the best of `entries` wins even if the baseline is better.
          prove: Whether to run nested cross-validation, which also tests the choice.
        """
        rule = Rule(case.classes, may_be_class, self.max_cost, keeps_baseline)
        candidates = [Entry("baseline", Candidate({}, case.plain_head)), *entries]
        folds, nothing = CrossValidation(case, candidates), np.zeros((2, 0), int)
        if not entries or folds.count < _FEWEST_FOLDS:
            return Repaired(Selection([], 0, True), None, nothing[0], nothing)
        with threadpool_limits(1, "blas"):  # Threads only slow down fits this small.
            selection, head = rule.select(candidates, folds.scores()), None
            if selection.winner:
                model = candidates[selection.winner].candidate.fit(np.ones(len(case.labels), bool))
                head = (
                    folds.calibrated(selection.winner, model) if isinstance(model, Head) else None
                )
            if not prove:
                return Repaired(selection, head, nothing[0], nothing)
            answers = folds.procedure_answers(rule)
        return Repaired(selection, head, np.flatnonzero(folds.rows), answers)

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits, [images, classes], or with two classes the second one's log-odds."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """[images, classes]. After a repair they are calibrated for equally common groups."""
        return softmax(self._logits(X), 1)

    def predict(self, X: Any) -> np.ndarray:
        """Each image's likeliest class."""
        best = self._logits(X).argmax(1)
        return self.classes_[best]


def _codes(values: Any, name: str) -> np.ndarray:
    """Numbers the distinct values. They are compared as text, so a missing one is a value too."""
    values = np.asarray(values)
    if values.ndim != 1:
        raise ValueError(
            f"{name} must have one value for each image, but has shape {values.shape}."
        )
    return np.unique(values.astype(str), return_inverse=True)[1]
