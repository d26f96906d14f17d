"""Runs cleanlab's Datalab, with its defaults, on each folder that is named on standard input.

audit.py starts it, in an environment of its own. It answers each with a line of JSON.
"""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import cleanlab
import datasets


def check(root: Path) -> dict[str, Any]:
    """Which of CleanVision's image properties Datalab reports as correlated with the label."""
    started, paths = time.monotonic(), sorted(root.glob("*/*"))
    columns = {"image": list(map(str, paths)), "label": [path.parent.name for path in paths]}
    data = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    lab = cleanlab.Datalab(data, label_name="label", image_key="image", verbosity=0)
    lab.find_issues()
    info = lab.get_info("spurious_correlations")
    table = info["correlations_df"].sort_values("score")
    scores = dict(zip(table["property"], table["score"].round(3), strict=True))
    return {
        "version": cleanlab.__version__,
        "found": [name for name, score in scores.items() if score < info["threshold"]],
        "lowest_score": min(scores.values()),
        "seconds": round(time.monotonic() - started, 1),
    }


if __name__ == "__main__":
    for line in sys.stdin:
        with contextlib.redirect_stdout(sys.stderr):
            answer = check(Path(line.strip()))
        print(json.dumps(answer), flush=True)
