"""The report's first picture: each class under each condition, with its count and its accuracy."""

import numpy as np

from shortcut_core.methods.fix.comparison import Comparison, Side
from shortcut_core.report.page import Cell, Grid, Table
from shortcut_core.report.plots import image_url
from shortcut_tools.fixing.outcome import Outcome

_MOST_CLASSES = 12
_IN_A_ROW = 8  # Images, over all conditions.


def _shown_classes(outcome: Outcome) -> list[int]:
    """Of many, those on which the fixed model does worst."""
    classes, recalls = outcome.diagnosis.audit.classes, outcome.models["fixed"]["class_recall"]
    worst_first = sorted(range(len(classes)), key=lambda label: recalls[classes[label]] or 0)
    return sorted(worst_first[:_MOST_CLASSES])


def _model_names(outcome: Outcome) -> list[str]:
    if outcome.alternative:
        return ["baseline", "alternative"]
    return ["baseline", "fixed"] if outcome.choice.method else ["baseline"]


def _columns(outcome: Outcome, real: Comparison) -> dict[int, str]:
    """Each condition's title, in the order of the classes that usually have it."""
    lead, titles = outcome.diagnosis.plan.lead, outcome.condition_titles(real)
    usual = lead.conditions.summarized().usual.tolist() if lead else []
    return {code: titles[code] for code in [*usual, *range(len(titles))]}


def _accuracies(side: Side, names: list[str]) -> list[str]:
    records = list(vars(side).values())[: len(names)]
    return [f"{one['accuracy']:.0%}" if one["images"] else "" for one in records]


def groups_picture(outcome: Outcome) -> Grid | None:
    """None if no condition was found."""
    lead, real, names = outcome.diagnosis.plan.lead, outcome.real, _model_names(outcome)
    if lead is None or real is None:
        return None
    pool, groups = lead.pool, lead.conditions.summarized()
    width, clarity = groups.sizes.shape[1], np.ptp(lead.conditions.scores, axis=1)

    def cell(label: int, code: int) -> Cell:
        members = np.flatnonzero((groups.labels == label) & (groups.codes == code))
        # A spread of the clearer half shows what is typical of the group.
        clearer = members[np.argsort(-clarity[members], kind="stable")][
            : max(_IN_A_ROW, len(members) // 2)
        ]
        shown = np.sort(clearer[:: max(1, len(clearer) * width // _IN_A_ROW)][: _IN_A_ROW // width])
        lines, side = [f"{len(members):,} in your data"], real.in_group(label, code)
        if side.images:
            pairs = zip(names, _accuracies(side, names), strict=True)
            lines.append(f"{', '.join(map(' '.join, pairs))}, of {side.images:,} tested")
        if real.too_small[label, code]:
            lines.append("Too few to judge")
        images = [image_url(image) for image in pool.split.images[shown]]
        return Cell(images, lines, bool(groups.is_rare[label, code]))

    columns = _columns(outcome, real)
    cells = {pool.classes[c]: [cell(c, code) for code in columns] for c in _shown_classes(outcome)}
    caption = (
        "Each class under each condition, with its training and validation images and each model's "
        "accuracy. The shaded groups go against the shortcut."
    )
    if len(cells) < len(pool.classes):
        caption += f" These are the {len(cells)} least accurate classes; results.json has them all."
    return Grid(caption, [f"Images that {words}" for words in columns.values()], cells)


def groups_table(outcome: Outcome) -> Table | None:
    """The same figures for the terminal."""
    real, names, classes = outcome.real, _model_names(outcome), outcome.diagnosis.audit.classes
    if real is None:
        return None
    rows = [
        [classes[label], title, f"{side.images:,}", *_accuracies(side, names), note]
        for label in _shown_classes(outcome)
        for code, title in _columns(outcome, real).items()
        for side in [real.in_group(label, code)]
        for note in ["too few to judge" if real.too_small[label, code] else ""]
    ]
    return Table("Accuracy in each group", ["class", "images that", "tested", *names, ""], rows, 2)
