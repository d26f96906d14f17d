"""Our figures for DIVINE and DiffDiv, beside those that the papers print."""

from figures.tables import figure, metric, results, table

DIVINE_RUNS = {
    "MNIST, `paper`": "divine-mnist-paper",
    "MNIST": "divine-mnist-cpu",
    "CIFAR-10": "divine-cifar10-cpu",
    "CIFAR-10, DenseNet121": "divine-cifar10-densenet",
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
    means = [reading["mean"] for reading in results("divine-mnist-readings").values()]
    return (
        f"Under {len(means)} readings, the baseline's mean runs from {figure(min(means))} to "
        f"{figure(max(means))}."
    )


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


def blocks() -> dict[str, str]:
    """By name."""
    return {
        "divine": _divine(),
        "percent": _percent(),
        "readings": _readings(),
        "sprites": _diffdiv("sprites", "color", "scale"),
        "faces": _diffdiv("utkface", "ethnicity", "gender"),
        "sweeps": _sweeps(),
        "dilution": _dilution(),
        "backbone": _backbone(),
    }
