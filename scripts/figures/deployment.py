"""The figures of `fix --deploy`, `--recall` and `fix --model`."""

from statistics import fmean

from figures.benchmark import Tasks, mean
from figures.tables import NOT_MEASURED, figure, results, table

_ENTRIES = ("fix", "small", "fix+images", "small+images")


def _tasks(name: str) -> Tasks:
    return {task: own["methods"] for task, own in results(name).get("tasks", {}).items()}


def _small_models() -> str:
    tasks = _tasks("deploy-experts")
    rows = [[name, *(mean({name: own}, e) for e in _ENTRIES)] for name, own in tasks.items()]
    for data in ("solar", "leaves", "blood", ""):
        own = {name: task for name, task in tasks.items() if name.startswith(data)}
        if own:
            title = f"**{data}**" if data else f"**mean of {len(own)}**"
            rows.append([title, *(mean(own, entry) for entry in _ENTRIES)])
    return table(["task", "teacher", "small", "with unlabelled images: teacher", "small"], rows)


def _small_on_bar() -> str:
    taught, plain = (_tasks(name).get("bar_half") for name in ("deploy-bar", "deploy-bar-plain"))
    if not (taught and plain):
        return NOT_MEASURED
    models = {
        "MobileNet, trained plainly": plain["baseline"],
        "small": taught["small"],
        "small, with 200 unlabelled images": taught["small+images"],
        "the teacher": taught["fix"],
    }
    measures = ("accuracy", "worst_group_accuracy")
    rows = [[name, *(figure(own[key]) for key in measures)] for name, own in models.items()]
    return table(["model", "accuracy", "worst class"], rows)


def _headline() -> str:
    if not (tasks := _tasks("deploy-experts")):
        return NOT_MEASURED
    teacher, small = (mean(tasks, entry) for entry in _ENTRIES[:2])
    largest = max(seed["file_bytes"] for task in tasks.values() for seed in task["small"]["seeds"])
    return (
        f"On {len(tasks)} expert tasks, `models/small` as an int8 file of {largest / 1e6:.1f} MB "
        f"has a worst group of {small}%, where the repaired model that taught it has {teacher}%."
    )


def _recall() -> str:
    keys = ("promised", "holds", "holds_under_each_condition", "recall", "other_class_recall")
    rows = [
        [row["data"], row["model"], row["rare_images"], *(figure(row[key]) for key in keys)]
        for row in results("recall").get("rows", [])
    ]
    header = ["data", "model", "rare images", "promised", "holds", "holds in each condition"]
    return table([*header, "mean recall", "other class's recall"], rows, 2)


def _own_model() -> str:
    draws, models = results("own-model").get("draws", []), ("plain", "group_weights", "fix")
    rows = [
        [one["task"], one["method"], one["seed"], *(figure(one[m]["worst_group"]) for m in models)]
        for one in sorted(draws, key=lambda one: one["task"])
    ]
    if draws:
        means = [figure(fmean(one[model]["worst_group"] for one in draws)) for model in models]
        rows.append([f"**mean of {len(draws)}**", "", "", *means])
    return table(["task", "repair chosen", "seed", "as trained", "group weights", "`fix`"], rows, 2)


def blocks() -> dict[str, str]:
    """By name."""
    return {
        "small headline": _headline(),
        "small models": _small_models(),
        "small on bar": _small_on_bar(),
        "recall": _recall(),
        "own model": _own_model(),
    }
