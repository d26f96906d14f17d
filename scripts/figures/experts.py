"""The figures of the expert tasks, and of the simulated draws."""

from statistics import fmean

from figures.benchmark import Tasks, mean, partly_biased_experts, tasks_of, won_back
from figures.tables import NOT_MEASURED, figure, results, table
from shortcut_tools.benchmarking.tasks import all_tasks

_ENTRIES = (
    "baseline",
    "jtt",
    "afr",
    "lff",
    "george",
    "xrm",
    "fix",
    "combat",
    "fix+groups",
    "unbiased",
)


def _by_use(tasks: Tasks) -> dict[str, Tasks]:
    kept = {name: task for name, task in tasks.items() if all_tasks()[name].is_kept}
    used = {name: task for name, task in tasks.items() if name not in kept}
    return {"used in development": used, "not used in development": kept, "all": tasks}


def _experts() -> str:
    tasks = partly_biased_experts()
    rows = [
        [
            name,
            "no" if all_tasks()[name].is_kept else "yes",
            *(mean({name: t}, e) for e in _ENTRIES),
        ]
        for name, t in tasks.items()
    ]
    if tasks:
        rows.append([f"**mean of {len(tasks)}**", "", *(mean(tasks, entry) for entry in _ENTRIES)])
    return table(["task", "used in development", *_ENTRIES], rows, 2)


def _won_back() -> str:
    tasks = partly_biased_experts()
    solar = {name: task for name, task in tasks.items() if "solar" in name and "_95" in name}
    sets = {"solar cells at 95%": solar} | _by_use(tasks)
    entries = ("xrm", "fix", "fix+groups")
    rows = [
        [name, len(own), *(won_back(own, e) for e in entries)] for name, own in sets.items() if own
    ]
    return table(["won back", "tasks", *entries], rows)


def _agreement() -> str:
    rows = []
    for data in ("solar", "leaves", "blood", "three_classes", "three_conditions"):
        ran = results("benchmark/experts").get("tasks", {})  # The run with the whole audit.
        tasks = [task["methods"] for name, task in ran.items() if name.startswith(data)]
        if seeds := [seed for task in tasks for seed in task["fix"]["seeds"]]:
            led = sum(seed.get("first_cue") == "cluster" for seed in seeds)
            agreeing = fmean(seed.get("agreement", 0) for seed in seeds)
            rows.append([data, len(seeds), led, figure(agreeing)])
    return table(["data", "draws", "`cluster` comes first", "agreement (%)"], rows)


def _with_labels() -> str:
    tasks = tasks_of("expert", "_100")
    undiffused = results("experts-no-diffusion").get("tasks", {})
    name = "diffdiv_heads, with --heads_fidelity=0"
    tasks = {
        task: {**own, name: undiffused[task]["methods"]["diffdiv_heads"]}
        if task in undiffused
        else own
        for task, own in tasks.items()
    }
    entries = (
        "baseline",
        "fix",
        "diffdiv_heads",
        name,
        "diffdiv_heads+unlabeled",
        "fix+random",
        "fix+unlabeled",
        "fix+rare",
        "unbiased",
    )
    rows = [
        [
            entry,
            *(mean({n: task}, entry) for n, task in tasks.items()),
            mean(tasks, entry),
            won_back(tasks, entry),
        ]
        for entry in entries
        if tasks
    ]
    return table(["entry", *(n.removesuffix("_100") for n in tasks), "mean", "won back"], rows)


def _draws() -> str:
    if not (draws := results("draws")):
        return NOT_MEASURED
    harm, proof = draws["no_shortcut"], draws["shortcut"]
    rows = [
        ["No shortcut: draws", harm["draws"]],
        ["Mean loss on fresh images, in points", f"{100 * harm['mean_loss']:z.2f}"],
        ["Draws that lose over 3 points", f"{harm['lose_over_3_points']:.1%}"],
        ["Draws that are called `repaired`", f"{harm['called_repaired']:.1%}"],
        [
            "Draws that are called `undecided`",
            f"{harm['verdicts'].get('undecided', 0) / harm['draws']:.1%}",
        ],
        ["With a shortcut: draws", proof["draws"]],
        ["Draws in which the baseline was replaced", proof["replaced"]],
        [
            "Of those, the interval holds the gain on fresh balanced images",
            f"{proof['interval_holds']:.1%}",
        ],
        ["Repairs that gain 10 points of worst group", proof["gain_10_points"]],
        ["Of those, called `not_repaired`", proof["of_those_called_harmful"]],
        ["With a shortcut in all of each class: draws", draws["whole_class"]["draws"]],
        ["Of those, the baseline was replaced", draws["whole_class"]["replaced"]],
    ]
    return table(["", "`fix`"], rows)


def blocks() -> dict[str, str]:
    """By name."""
    return {
        "experts": _experts(),
        "experts won back": _won_back(),
        "experts agreement": _agreement(),
        "experts with labels": _with_labels(),
        "draws": _draws(),
    }
