"""The figures of the audits, for whichever parts have been measured."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from figures.tables import Record, figure, metric, results, table

GRADIENT_AUDITS = (
    "tutorial-audit",
    "audit-border",
    "audit-inside",
    "audit-tint",
    "audit-clean-mnist",
)


def _count(cases: Iterable[Record], holds: Callable[[Record], object]) -> str:
    outcomes = [bool(holds(case)) for case in cases]
    return f"{sum(outcomes)} of {len(outcomes)}" if outcomes else ""


def _is_right(case: Record) -> bool:
    """The planted cue comes first, and all its example pictures carry the artefact."""
    first = case["found"][0] if case["found"] else None
    return bool(
        first and first["cue"] == case["cue"] and first["planted_examples"] == first["examples"]
    )


def _first(case: Record) -> str:
    if not case["found"]:
        return "nothing"
    first = case["found"][0]
    text = f"{first['strength']:.2f}"
    if first["cue"] != case["cue"]:
        return f"{text}, as " + (f'"{first["phrase"]}"' if first.get("phrase") else first["cue"])
    if not _is_right(case):
        return f"{text}, {first['planted_examples']} of {first['examples']} pictures right"
    return text


def _planted(cases: Record) -> str:
    shares = sorted({case["share"] for case in cases.values()}, reverse=True)
    cells: dict[tuple[str, str], dict[float, str]] = defaultdict(dict)
    for name, case in cases.items():
        cells[name.split()[0], case["cue"]][case["share"]] = _first(case)
    rows = [[*key, *(own.get(share, "") for share in shares)] for key, own in cells.items()]
    return table(["artefact", "cue", *(f"in {share:.0%}" for share in shares)], rows, 4)


def _counts(audit: Record, words: Record, in_full: bool) -> str:
    """How many cases came out right. A row whose part was not measured is left out."""
    planted, cropped, controls = (
        audit.get(part, {}).values() for part in ("planted", "cropped", "controls")
    )
    named = words.get("named", {})
    biased = [case for name, case in named.items() if not name.endswith(" 0.5")]
    unbiased = [case for name, case in named.items() if name.endswith(" 0.5")]
    rows = {
        "An artefact in 90% of a class is named first": _count(
            (case for case in planted if case["share"] == 0.9), _is_right
        ),
        "A real style, source or age is named first, in words": _count(
            biased, lambda case: case["is_first"]
        ),
        "An action's usual place in BAR is among its first three phrases": _count(
            words.get("places", {}).values(), lambda case: case["has_its_place"]
        ),
        "False alarms of any cue, on a class split at random": _count(
            controls, lambda case: case["found"]
        ),
    }
    if in_full:
        rows |= {
            "False alarms of `words`, on other classes split at random": _count(
                words.get("controls", {}).values(), lambda case: case["found"]
            ),
            "False alarms of the style, source or age, on its unbiased set": _count(
                unbiased, lambda case: case["is_named"]
            ),
            "An artefact in 30% of a class is named first": _count(
                (case for case in planted if case["share"] == 0.3), _is_right
            ),
            "A class that is cropped tighter has `framing` first": _count(
                cropped, lambda case: case["found"] and case["found"][0]["cue"] == case["cue"]
            ),
        }
    return table(["the audit", "cases"], [row for row in rows.items() if row[1]])


def _named(cases: Record) -> str:
    rows = []
    for name, case in cases.items():
        title, share = name.rsplit(" ", 1)
        cue, phrase, _ = case["found"][0] if case["found"] else ("nothing", None, 0)
        agreement = "" if case["agreement"] is None else figure(case["agreement"])
        rows.append([title, f"{float(share):.0%}", f'"{phrase}"' if phrase else cue, agreement])
    return table(["set", "share", "first finding", "agreement (%)"], rows, 3)


def _places(cases: Record) -> str:
    rows = [
        [action, "; ".join(case["phrases"]), "yes" if case["has_its_place"] else "no"]
        for action, case in cases.items()
    ]
    return table(["action", "first phrases", "has its place"], rows, 3)


def _models(audit: Record, words: Record) -> str:
    def verdict(finding: Record | None) -> str:
        return f"{finding['status']} {finding['strength']:.2f}" if finding else "not tested"

    parts = (
        (audit.get("models", {}), ("with", "without")),
        (words.get("models", {}), ("biased", "unbiased")),
    )
    rows = [
        [name, *(verdict(case[key]) for key in keys)]
        for cases, keys in parts
        for name, case in cases.items()
    ]
    return table(["shortcut", "trained with it", "trained without"], rows, 3)


def _gradients() -> str:
    rows = []
    for name in GRADIENT_AUDITS:
        run = results(name)
        region = run["regions"][0]
        place = f"{region['top']}, {region['left']}"
        rows.append([f"`{name}.json`", place, figure(region["pull"]), len(run["warnings"])])
    return table(["file", "strongest region: row, column", "pull (%)", "warnings"], rows, 2)


def blocks() -> dict[str, str]:
    """By name."""
    audit, words, patched = map(results, ("audit-benchmark", "words", "tutorial-training"))
    accuracies = [metric(patched, model, "clean_accuracy") for model in patched["models"]]
    return {
        "audit headline": _counts(audit, words, in_full=False),
        "audit counts": _counts(audit, words, in_full=True),
        "artefacts": _planted(audit.get("planted", {})),
        "named": _named(words.get("named", {})),
        "places": _places(words.get("places", {})),
        "models": _models(audit, words),
        "gradients": _gradients(),
        "patched": table(list(patched["models"]), [accuracies], 0),
    }
