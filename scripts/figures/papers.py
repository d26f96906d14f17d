"""Our figures for DIVINE and DiffDiv, beside those that the papers print."""

from collections.abc import Sequence
from statistics import fmean

from figures.benchmark import WORST, mean, tasks_of
from figures.tables import Record, figure, metric, results, table

DIVINE_RUNS = {
    "MNIST, `paper`": "divine-mnist-paper",
    "MNIST": "divine-mnist-cpu",
    "CIFAR-10": "divine-cifar10-cpu",
    "CIFAR-10, DenseNet121": "divine-cifar10-densenet",
    "CIFAR-10, from ImageNet": "divine-cifar10-imagenet",
    "CIFAR-100": "divine-cifar100-cpu",
    "Tiny-ImageNet": "divine-tiny-imagenet-32px",
}
DIVINE_MEASURES = {
    "clean": "clean_accuracy",
    "mean": "mean_accuracy",
    "relative mCE": "relative_mce",
    "mCE": "mce",
    "own-gradient": "own_gradient_accuracy",
}
# The first of those measures, from the paper's Tables 1 and 2.
DIVINE_PRINTED: dict[str, dict[str, tuple[float, ...]]] = {
    "MNIST, `paper`": {
        "baseline": (99.2, 64.4),
        "divine": (97.3, 87.2),
        "jacobian": (85.8, 73.9),
        "random": (98.7, 71.6),
    },
    "CIFAR-10": {
        "baseline": (82.4, 61.0),
        "divine": (80.3, 64.4, 86.3),
        "jacobian": (81.6, 62.3, 98.3),
        "random": (81.7, 60.7, 106.3),
    },
    "CIFAR-100": {
        "baseline": (74.6, 39.2),
        "divine": (74.6, 53.5, 91.5),
        "jacobian": (76.0, 44.6, 104.9),
        "random": (75.5, 43.1, 107.2),
    },
    "Tiny-ImageNet": {
        "baseline": (60.6, 37.5),
        "divine": (54.6, 39.3),
        "jacobian": (49.1, 36.9),
        "random": (51.7, 39.3),
    },
}
TABLE_1 = {
    "clean": "clean_accuracy",
    **{f"X_s{number}": f"suppressed_accuracy.{number}" for number in (1, 2, 3)},
    "mean": "mean_accuracy",
}
DOMINANCE_TERMS = ("maps", "own", "product")
MNIST_READINGS = {
    "nearest: Glorot, logit times input": "divine-mnist-logit",
    "Glorot, D times input": "divine-mnist-input",
    "literal: He, D": "divine-mnist-paper",
}
MNIST_PRINTED = {
    "baseline": (99.2, 66.5, 51.0, 40.9, 64.4),
    "divine": (97.3, 91.4, 85.0, 75.2, 87.2),
}
OBJECTIVES = ("cross", "div", "kl", "l1", "l2")
# The share of members on the shortcut, and their validation accuracy, from the paper's Table 2.
DIFFDIV_PRINTED = {
    "sprites": {
        "baseline": [(1.00, 1.000)],
        "ood": [(0.99, 0.865), (0.86, 0.818), (0.91, 0.822), (0.91, 0.813), (0.84, 0.729)],
        "diffusion": [(0.96, 0.856), (0.94, 0.916), (0.89, 0.786), (0.89, 0.784), (0.93, 0.762)],
    },
    "utkface": {
        "baseline": [(1.00, 0.920)],
        "ood": [(0.71, 0.865), (0.94, 0.859), (0.76, 0.818), (0.62, 0.847), (0.63, 0.798)],
        "diffusion": [(0.94, 0.836), (0.98, 0.826), (0.94, 0.837), (0.77, 0.816), (0.83, 0.757)],
    },
}


def _divine() -> str:
    rows = []
    for title, name in DIVINE_RUNS.items():
        run = results(name)
        for index, model in enumerate(run["models"]):
            cells = [metric(run, model, key) for key in DIVINE_MEASURES.values()]
            for column, printed in enumerate(DIVINE_PRINTED.get(title, {}).get(model, ())):
                cells[column] += f" ({printed})"
            rows.append(["" if index else title, model, *cells])
    return table(["data", "method", *DIVINE_MEASURES], rows, 2)


def _percent() -> str:
    runs = results("divine-mnist-percent")["runs"]
    rows = [
        [model, *(metric(run, model, "mean_accuracy") for run in runs.values())]
        for model in ("baseline", "divine")
    ]
    return table(["mean accuracy", *(f"{percent}%" for percent in runs)], rows)


def _readings() -> str:
    rows = [
        [name, *map(figure, [*reading["accuracies"], reading["mean"]])]
        for name, reading in results("divine-mnist-readings").items()
    ]
    return table(["reading", *TABLE_1], rows)


def _mnist() -> str:
    rows: list[list[object]] = [["the paper", name, *row] for name, row in MNIST_PRINTED.items()]
    for title, name in MNIST_READINGS.items():
        for model in ("baseline", "divine", "jacobian"):
            cells = [metric(results(name), model, key) for key in TABLE_1.values()]
            rows.append([title if model == "baseline" else "", model, *cells])
    return table(["reading", "method", *TABLE_1], rows, 2)


def _batch_norm() -> str:
    def row(title: str, run: Record, model: str) -> list[str]:
        keys = list(TABLE_1.values())[:2]
        terms = (metric(run, model, f"dominance.{t}", percent=False) for t in DOMINANCE_TERMS)
        return [title, *(metric(run, model, key, spread=True) for key in keys), *terms]

    sweeps = {"": results("divine-cifar10-weight"), ", ramped": results("divine-cifar10-ramp")}
    rows = [row("validation: baseline", sweeps[""]["runs"]["1"], "baseline")]
    rows += [
        row(f"weight {weight}{ramp}", run, "divine")
        for ramp, sweep in sweeps.items()
        for weight, run in sweep["runs"].items()
    ]
    test = results("divine-cifar10-gentle")
    rows += [row("test: baseline", test, "baseline"), row("weight 0.1, ramped", test, "divine")]
    return table(["model", "clean", "X_s1", *DOMINANCE_TERMS], rows)


def _diffdiv(data: str, shortcut: str, other: str) -> str:
    runs, rows = results(f"diffdiv-{data}-objectives")["runs"], []
    for model, printed in DIFFDIV_PRINTED[data].items():
        for objective, (share, accuracy) in zip(OBJECTIVES, printed, strict=False):
            run = runs[objective]
            cells = [
                f"{metric(run, model, f'cue_share.{shortcut}', percent=False)} ({share:.2f})",
                f"{metric(run, model, 'validation_accuracy')} ({figure(accuracy)})",
                metric(run, model, f"best_cue_accuracy.{other}"),
                metric(run, model, "averted_cue_gain"),
            ]
            rows.append([model if model == "baseline" else f"{model}, {objective}", *cells])
    return table(["condition", f"share on {shortcut}", "validation", f"best {other}", "gain"], rows)


def _sweeps() -> str:
    keys = ("validation_accuracy", "disagreement", "best_cue_accuracy.scale")
    rows = [
        [f"{model}, {flag} {value}", *(metric(run, model, key) for key in keys)]
        for flag, model in {
            "fidelity": "diffusion",
            "gamma": "ood",
            "counterfactuals": "ood",
        }.items()
        for value, run in results(f"diffdiv-sprites-{flag}")["runs"].items()
    ]
    return table(["setting", "validation", "disagreement", "best scale"], rows)


def _dilution() -> str:
    rows = [
        [
            fidelity,
            figure(run["samples"]["off_diagonal"]),
            *(figure(run[images]["best_scale"]) for images in ("samples", "diluted")),
        ]
        for fidelity, run in results("diffdiv-sprites-dilution").items()
        if fidelity != "real"
    ]
    return table(["fidelity", "off the diagonal", "best scale: samples", "real, diluted"], rows)


def _backbone() -> str:
    rows = [
        [
            f"`{run['command']}`",
            "; ".join(f"{name} {figure(m['accuracy'])}" for name, m in run["models"].items()),
        ]
        for name, run in results("photographs").items()
        if name in ("divine", "diffdiv")
    ]
    return table(["command", "test accuracy"], rows, 2)


def _photographs() -> str:
    entries = ("baseline", "divine_patches", "diffdiv_heads", "diffdiv_heads+unlabeled", "unbiased")
    sets = {"all": "", "the cue in 95% of a class": "_95", "in all of it": "_100"}
    rows = [
        [title, *(mean(tasks_of("real", ending), entry) for entry in entries)]
        for title, ending in sets.items()
    ]
    return table(["tasks", *entries], rows)


def _on_bar() -> str:
    rows = []
    for name in ("divine_patches", "diffdiv_heads"):
        run = results(f"bar-{name}")
        scores = run["tasks"]["bar"]["methods"][name]
        rows.append([name, figure(scores["accuracy"]), f"{run['cost']['seconds']['total']:.0f}"])
    return table(["on BAR, one seed", "test accuracy", "seconds"], rows)


def _hidden() -> str:
    runs = {where: results(f"patches-{where}")["tasks"] for where in ("after", "before")}
    rows = [
        [
            task,
            figure(entries["methods"]["baseline"][WORST]),
            *(figure(run[task]["methods"]["divine_patches"][WORST]) for run in runs.values()),
        ]
        for task, entries in runs["after"].items()
    ]
    return table(["one seed", "baseline", "dropped after", "hidden before"], rows)


def _claim(words: str, pair: Sequence[str], printed: Sequence[float]) -> list[str]:
    """A claim held if we find at least half of the paper's difference, and in part if any of it."""
    ours, theirs = float(pair[1]) - float(pair[0]), printed[1] - printed[0]
    share, digits = ours / theirs, len(pair[0].partition(".")[2])
    held = "yes" if share >= 0.5 else "in part" if share > 0 else "no"
    return [words, " to ".join(f"{value:.{digits}f}" for value in printed), " to ".join(pair), held]


def _claims() -> str:
    def divine(
        words: str, title: str, key: str, other: str = "baseline", name: str = ""
    ) -> list[str]:
        run, column = results(name or DIVINE_RUNS[title]), list(DIVINE_MEASURES.values()).index(key)
        printed = [(*DIVINE_PRINTED[title][model], 100.0)[column] for model in (other, "divine")]
        return _claim(words, [metric(run, model, key) for model in (other, "divine")], printed)

    def diffdiv(words: str, data: str, cue: str, condition: str) -> list[str]:
        runs, printed = results(f"diffdiv-{data}-objectives")["runs"], DIFFDIV_PRINTED[data]
        models = ("baseline", condition)
        ours = [fmean(run["models"][m]["cue_share"][cue] for run in runs.values()) for m in models]
        theirs = [round(fmean(share for share, _ in printed[model]), 2) for model in models]
        return _claim(words, [f"{share:.2f}" for share in ours], theirs)

    mnist, accuracy = "MNIST, `paper`", "mean_accuracy"
    rows = [
        divine("DIVINE raises the mean accuracy under suppression: MNIST", mnist, accuracy),
        divine("The same under the nearest reading", mnist, accuracy, name="divine-mnist-logit"),
        *(
            divine(f"The same on {d}", d, accuracy)
            for d in ("CIFAR-10", "CIFAR-100", "Tiny-ImageNet")
        ),
        divine("It beats a Jacobian penalty: MNIST", mnist, accuracy, "jacobian"),
        divine("It beats random suppression: CIFAR-10", "CIFAR-10", accuracy, "random"),
        divine("It lowers relative mCE: CIFAR-10", "CIFAR-10", "relative_mce"),
        diffdiv(
            "Real images take members off the shortcut: sprites",
            "sprites",
            "color",
            "ood",
        ),
        diffdiv("DiffDiv's samples do so too: sprites", "sprites", "color", "diffusion"),
        diffdiv("The same on faces", "utkface", "ethnicity", "diffusion"),
    ]
    return table(["claim", "the paper", "ours", "held"], rows)


def blocks() -> dict[str, str]:
    """By name."""
    return {
        "claims": _claims(),
        "photographs": _photographs(),
        "on bar": _on_bar(),
        "hidden": _hidden(),
        "divine": _divine(),
        "percent": _percent(),
        "readings": _readings(),
        "mnist": _mnist(),
        "batch norm": _batch_norm(),
        "sprites": _diffdiv("sprites", "color", "scale"),
        "faces": _diffdiv("utkface", "ethnicity", "gender"),
        "sweeps": _sweeps(),
        "dilution": _dilution(),
        "backbone": _backbone(),
    }
