"""Each image's condition, group and weight, by the same rule of evidence that `fix` applies."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from shortcut_core.audit.data import DataAudit
from shortcut_core.conditions.conditions import Conditions, one_hot
from shortcut_core.data.splits.subjects import is_private_column
from shortcut_core.encoders.class_names import ClassNames
from shortcut_core.encoders.features import Encoder
from shortcut_core.methods.fix.plan import Knowledge, Plan, make_plan
from shortcut_core.methods.fix.suspects import CLUSTER, ColumnSuspect, Pool, Suspect
from shortcut_core.models.predictor import Predictor
from shortcut_tools.auditing.settings import AuditSettings

_MOST_VALUES = 100  # Of a column in --groups, as in `fix`.


@dataclass(frozen=True)
class Grouping:
    """What divides the images into groups, and whether the weights balance those groups.

    Attributes:
      suspect: The possible shortcut that gives each image a condition. None if there is none.
      is_balanced: Whether the weights make all groups count equally. If not, they are all 1.
      sentence: Says the same to the user, with the reason.
    """

    suspect: Suspect | None
    is_balanced: bool
    sentence: str

    def record(self) -> dict[str, object]:
        """The `weights` entry of results.json."""
        cue = self.suspect and self.suspect.name
        return {"cue": cue, "balanced": self.is_balanced, "sentence": self.sentence}

    def columns(self, audit: DataAudit) -> pd.DataFrame:
        """`condition`, `conflicting`, `group` and `weight`, for each of the audit's images."""
        if self.suspect is None:
            return pd.DataFrame(
                {
                    "condition": None,
                    "conflicting": False,
                    "group": audit.everything.labels.astype(np.int64),
                    "weight": np.float32(1),
                }
            )
        conditions = _of_every_image(self.suspect, audit)
        weights = np.ones(len(audit.everything), np.float32)
        for name in np.unique(audit.given_splits) if self.is_balanced else ():
            rows = audit.given_splits == name
            weights[rows] = conditions.take(rows).weights
        texts = [self.suspect.describe(code) for code in range(conditions.sizes.shape[1])]
        return pd.DataFrame(
            {
                "condition": pd.Series(np.array(texts, object)[conditions.codes], dtype=object),
                "conflicting": conditions.is_conflicting,
                "group": np.unique(conditions.summarized().groups, return_inverse=True)[1],
                "weight": weights,
            }
        )


NOT_MEASURED = Grouping(None, False, "With --nomeasure_all, the images get no groups or weights.")


def _of_every_image(suspect: Suspect, audit: DataAudit) -> Conditions:
    """A held-out image whose condition cannot be inferred gets its class's commonest one."""
    training = suspect.conditions
    held_out = audit.everything.take(np.arange(len(audit.pool), len(audit.everything)))
    scores = one_hot(training.usual[held_out.labels], training.sizes.shape[1])
    if (inferred := suspect.scores(held_out)) is not None:
        scores = np.where(np.ptp(inferred, axis=1, keepdims=True) > 0, inferred, scores)
    return Conditions.joined([training, training.of_others(scores, held_out.labels)])


def _linear_probe(pool: Pool) -> Callable[[np.ndarray], np.ndarray]:
    """Class scores from a linear model on the features. It stands in for `fix`'s baseline."""

    @cache
    def fitted() -> Ridge:
        split = pool.split.take(pool.fitted_rows)
        features = pool.features(split.images)
        return Ridge(features.shape[1]).fit(features, one_hot(split.labels, len(pool.classes)))

    return lambda images: fitted().predict(pool.features(images))


def _named_columns(pool: Pool, settings: AuditSettings) -> ColumnSuspect | None:
    """The columns in --groups. One that may identify a person is left out, as values are shown."""
    attributes = pool.split.attributes
    names = [
        name
        for name in settings.groups
        if name in attributes
        and not is_private_column(name)
        and len(np.unique(attributes[name])) <= _MOST_VALUES
    ]
    return ColumnSuspect(pool, names, pool.split) if names else None


def _plan(
    audit: DataAudit, settings: AuditSettings, encoder: Encoder | None, model: Predictor | None
) -> Plan:
    everyone = np.ones(len(audit.pool), bool)
    encode = encoder.pooled if encoder else None
    pool = Pool(audit.pool, audit.classes, everyone, ~everyone, encode, settings.seed)
    found = tuple(one for one in audit.detections if one.is_found and not one.cue.on_request)
    by_names = None
    if audit.words and found:
        names = ClassNames(audit.words.encoder, settings.names_in_words(audit.classes))
        sample = audit.pool.take(audit.sampled)
        by_names = names.scores if names.describe_the_images(sample.images, sample.labels) else None
    known = Knowledge(
        # Clusters that the audit did not report may be the classes, so they give no conditions.
        allow=() if audit.cluster and audit.cluster.is_found else (CLUSTER,),
        columns=_named_columns(pool, settings),
        by_names=by_names,
        by_baseline=model.logits if model else _linear_probe(pool) if encoder else None,
        # A search for clusters encodes thousands of images, so the sample must have shown some.
        has_encoder=bool(encoder and found and audit.cluster),
        baseline_is_head=encoder is not None and model is None,
    )
    return make_plan(pool, dataclasses.replace(audit, detections=found), known)


def find_grouping(
    audit: DataAudit, settings: AuditSettings, encoder: Encoder | None, model: Predictor | None
) -> Grouping:
    """Chooses the cue that `fix` would repair, or ask about, and decides whether to balance it.

    `fix` checks by cross-validation that its weights help, and nothing checks those of a user's
    own training. So they differ from 1 only if --groups names the conditions, or if real images
    show that the cue is not the class. Otherwise the rare groups may be mislabelled images.

    Args:
      audit: The data audit.
      settings: For the seed, --groups and --class_names.
      encoder: The pretrained encoder on which `fix` would work, if any.
      model: The user's model, which `fix` would take as its baseline.
    """
    plan = _plan(audit, settings, encoder, model)
    if (lead := plan.lead) is None:
        sentence = "Every weight is 1, as the audit found no shortcut that `fix` would repair."
        return Grouping(None, False, sentence)
    if plan.targets and (plan.targets[0].evidence in ("user", "images") or lead.is_shown_by_images):
        sentence = (
            f"The weights balance the groups that the classes form with {lead.noun}, so that it no "
            "longer predicts the class."
        )
        return Grouping(lead, True, sentence)
    sentence = (
        f"Every weight is 1, as too few images show that {lead.noun} is a shortcut and not part of "
        "the class. If you know that it is a shortcut, balance the column `group` yourself."
    )
    return Grouping(lead, False, sentence)
