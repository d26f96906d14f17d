"""The figures of time and memory."""

from collections import Counter

from figures.tables import Record, results, table

WORK = {
    "dominance": "A step of the dominance loss, `mnist_cnn`",
    "ensemble": "A step of 100 `tiny_cnn` members",
    "sampling": "15 DDIM steps, small U-Net",
    "siglip": "A JPEG file to SigLIP features, 224 px",
    "resnet18": "The same with ResNet-18",
    "dinov2_small": "The same with DINOv2-small",
}
WAITING = {"waiting-bar": "BAR", "waiting-solar": "solar cells"}
RUNS = {
    "divine-mnist-cpu": "`divine --dataset=mnist`",
    "divine-cifar10-cpu": "`divine --dataset=cifar10`",
    "divine-cifar100-cpu": "`divine --dataset=cifar100`",
    "diffdiv-sprites-timed": "`diffdiv`",
}


def _speed() -> str:
    rows = []
    for name, title in WORK.items():
        case = results("speed")[name]
        ours, peer = case["ours"]["seconds"], min(p["seconds"] for p in case["peers"].values())
        rows.append([title, f"{1000 * ours:.0f}", f"{1000 * peer:.0f}", f"{case['ratio']:.2f}"])
    return table(["work", "ours (ms)", "peer (ms)", "ratio"], rows)


def _runtimes() -> str:
    case = results("speed")["siglip"]
    sides = {"ours, LiteRT int8": case["ours"], **case["peers"], **case["other_runtimes"]}
    rows = [
        [name, f"{1000 * side['seconds']:.0f}", f"{side['least_cosine']:.3f}"]
        for name, side in sides.items()
    ]
    return table(["SigLIP", "an image (ms)", "least cosine with float32"], rows)


def _profile() -> str:
    rows = []
    for name in ("dominance", "ensemble"):
        case = results("speed")[name]
        shares = [
            sum(share for kernel, share in case["ours"]["operations"].items() if word in kernel)
            for word in ("Conv", "Pool", "MatMul")
        ]
        rows.append([name, *(f"{share:.0%}" for share in (*shares, case["share_of_peak"]))])
    return table(["step", "convolutions", "pooling", "products", "of the processor's peak"], rows)


def _span(shares: list[float]) -> str:
    ends = (f"{round(100 * end):+d}%" for end in (min(shares), max(shares)))
    return " to ".join(dict.fromkeys(ends))


def _waiting() -> str:
    rows = []
    for data, title in WAITING.items():
        for name, run in results(data)["runs"].items():
            errors = [one["total"] / run["seconds"] - 1 for one in run["forecasts"]]
            has_errors = errors and not run["stopped_early"]
            rows.append(
                [
                    title,
                    f"{name}, to its first verdict" if run["stopped_early"] else name,
                    f"{run['images']:,}",
                    f"{run['seconds']:,.0f}",
                    f"{run['peak_memory_gb']:.1f}",
                    _span(errors) if has_errors else "",
                ]
            )
    header = ["data", "command", "images", "seconds", "peak memory (GB)", "forecast's error"]
    return table(header, rows, text_columns=2)


def _waiting_ratios() -> str:
    def ratios(measured: Record) -> list[str]:
        runs = measured["runs"]

        def in_passes(name: str) -> str:
            one_pass = runs[name]["images"] * measured["int8_seconds_per_image"]
            return f"{runs[name]['seconds'] / one_pass:.2f}"

        fix, again, train = (runs[name]["seconds"] for name in ("fix", "fix again", "train"))
        is_early = runs["audit"]["stopped_early"]
        verdicts = [in_passes(name) if is_early else "" for name in ("audit", "prepared audit")]
        return [f"{fix / train:.2f}", f"{again / fix:.2f}", in_passes("predict"), *verdicts]

    titles = [
        "`fix` to `train`",
        "The second `fix` to the first",
        "`predict` to one int8 pass over its images",
        "The first verdict to one int8 pass, from an empty cache",
        "The same for the prepared audit",
    ]
    columns = [ratios(results(data)) for data in WAITING]
    return table(["ratio of times", *WAITING.values()], list(zip(titles, *columns, strict=True)))


def _first_verdict() -> str:
    measured = results("first-verdict")
    draws, full = measured["draws"], measured["full"]["finding"]
    same = sum(draw["finding"] == full for draw in draws)
    sizes = Counter(draw["images"] for draw in draws)
    without = f" In {sizes[None]} there was no early verdict." if sizes[None] else ""
    return (
        f"In {same} of {len(draws)} draws the first verdict was the full audit's leading finding, "
        f"that {full['class']!r} is shown {full['phrase']}. It came from 120 images in "
        f"{sizes[120]} of them and from 240 in {sizes[240]}.{without}"
    )


def _supply() -> str:
    supply = results("supply")
    rates = supply["images_per_second"]
    rows = [
        [name, f"{rate:.0f}", f"{rate / rates['decoding']:.0%}"] for name, rate in rates.items()
    ]
    return table(["work", "images a second", "of decoding alone"], rows)


def _growth() -> str:
    growth, rows = results("growth"), []
    for verb, runs in growth["runs"].items():
        first = next(iter(runs.values()))
        for count, run in runs.items():
            time, memory = (
                "" if run is first else f" ({run[key] / first[key]:.2f} times)"
                for key in ("seconds", "peak_memory_gb")
            )
            rows.append(
                [
                    f"`{verb}`",
                    f"{int(count):,}",
                    f"{run['seconds']:,.0f}{time}",
                    f"{run['peak_memory_gb']:.2f}{memory}",
                    f"{run['copies_found']} of {growth['copies']}",
                ]
            )
    return table(["command", "images", "seconds", "peak memory (GB)", "copies found"], rows)


def _workers() -> str:
    titles = {"two": "Two workers", "killed": "Two, one killed, both started again"}
    rows = []
    for name, title in titles.items():
        run = results("workers")[name]
        is_same = run["same_proof"] and all(a == b for a, b in run["accuracy"].values())
        cells = [run["vectors_missing"], f"{run['largest_difference']:.1g}"]
        rows.append([title, *cells, "yes" if is_same else "no"])
    return table(
        ["against one worker", "vectors missing", "largest difference", "same figures"], rows
    )


def _solvers() -> str:
    errors = results("solvers")["color_dsprites"]
    steps = [f"{a}; {b}" for a, b in zip(errors["ddim"], errors["multistep"], strict=True)]
    rows = [[name, *(f"{e:.1f}" for e in errors[name].values())] for name in ("ddim", "multistep")]
    return table(["steps of each", *steps], rows)


def _runs() -> str:
    costs = {title: results(name)["cost"] for name, title in RUNS.items()}
    for count, cost in results("scale")["runs"].items():
        costs[f"`divine` with `tiny_cnn`, {int(count):,} files of 64 px"] = cost
    rows = [
        [title, f"{cost['seconds']['total'] / 60:.1f}", f"{cost['peak_memory_gb']:.1f}"]
        for title, cost in costs.items()
    ]
    large = results("large-ensemble")
    minutes = f"{large['steps'][-1]['seconds'] / 60:.1f}"
    title = f"One step of 100 ResNet-18s, {large['images_a_step']} images of 64 px"
    rows.append([title, minutes, f"{large['peak_memory_gb']:.1f}"])
    return table(["run", "minutes", "peak memory (GB)"], rows)


def blocks() -> dict[str, str]:
    """By name."""
    return {
        "waiting": _waiting(),
        "waiting ratios": _waiting_ratios(),
        "first verdict": _first_verdict(),
        "supply": _supply(),
        "growth": _growth(),
        "workers": _workers(),
        "speed": _speed(),
        "runtimes": _runtimes(),
        "profile": _profile(),
        "solvers": _solvers(),
        "runs": _runs(),
    }
