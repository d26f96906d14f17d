"""Our figures for DIVINE and DiffDiv, beside those that the papers print."""

from collections.abc import Sequence
from statistics import fmean

from figures.benchmark import mean, tasks_of
from figures.tables import figure, metric, results, table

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
CLOSEST_MNIST_RUN = "divine-mnist-logit"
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


def _mnist() -> str:
    rows: list[list[object]] = [["the paper", name, *row] for name, row in MNIST_PRINTED.items()]
    run = results(CLOSEST_MNIST_RUN)
    for model in ("baseline", "divine", "jacobian"):
        rows.append(["ours", model, *(metric(run, model, key) for key in TABLE_1.values())])
    return table(["source", "method", *TABLE_1], rows, 2)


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
    header = [f"share that follow {shortcut}", "validation accuracy", f"best accuracy on {other}"]
    return table(["condition, objective", *header, "gain"], rows)


def _photographs() -> str:
    entries = ("baseline", "divine_patches", "diffdiv_heads", "diffdiv_heads+unlabeled", "unbiased")
    sets = {"all": "", "95% of a class has the cue": "_95", "all of a class has the cue": "_100"}
    rows = [
        [title, *(mean(tasks_of("real", ending), entry) for entry in entries)]
        for title, ending in sets.items()
    ]
    return table(["tasks", *entries], rows)


def _claim(words: str, pair: Sequence[str], printed: Sequence[float]) -> list[str]:
    """A claim holds if we find at least half of the paper's difference, and in part if less."""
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
        divine(
            "The same, with our closest match to its baseline",
            mnist,
            accuracy,
            name=CLOSEST_MNIST_RUN,
        ),
        *(
            divine(f"The same on {d}", d, accuracy)
            for d in ("CIFAR-10", "CIFAR-100", "Tiny-ImageNet")
        ),
        divine("DIVINE beats a Jacobian penalty: MNIST", mnist, accuracy, "jacobian"),
        divine("DIVINE beats random suppression: CIFAR-10", "CIFAR-10", accuracy, "random"),
        divine("DIVINE lowers relative mCE: CIFAR-10", "CIFAR-10", "relative_mce"),
        diffdiv(
            "With real conflicting images, fewer members follow the shortcut: sprites",
            "sprites",
            "color",
            "ood",
        ),
        diffdiv("The same with DiffDiv's samples: sprites", "sprites", "color", "diffusion"),
        diffdiv("The same with DiffDiv's samples: faces", "utkface", "ethnicity", "diffusion"),
    ]
    return table(["claim", "the paper", "ours", "holds"], rows)


def blocks() -> dict[str, str]:
    """The tables of docs/results/papers.md, by name."""
    return {
        "claims": _claims(),
        "photographs": _photographs(),
        "divine": _divine(),
        "mnist": _mnist(),
        "sprites": _diffdiv("sprites", "color", "scale"),
        "faces": _diffdiv("utkface", "ethnicity", "gender"),
    }
