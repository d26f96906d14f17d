"""The figures of time and memory."""

from figures.tables import results, table

WORK = {
    "dominance": "A step of the dominance loss, `mnist_cnn`",
    "ensemble": "A step of 100 `tiny_cnn` members",
    "sampling": "15 DDIM steps, small U-Net",
    "resnet18": "A JPEG file to ResNet-18 features, 224 px",
    "dinov2_small": "The same with DINOv2-small",
}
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
        rows.append([title, f"{1000 * ours:.0f}", f"{1000 * peer:.0f}"])
    return table(["work", "ours (ms)", "peer (ms)"], rows)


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
    return {"speed": _speed(), "solvers": _solvers(), "runs": _runs()}
