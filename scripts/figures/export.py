"""The figures of the exported files."""

from figures.tables import NOT_MEASURED, results, table


def blocks() -> dict[str, str]:
    """By name."""
    if not (measured := results("export-speed")):
        return {"export speed": NOT_MEASURED}
    rows = [
        [
            name,
            f"{file['bytes'] / 1e6:.1f}",
            f"{1000 * file['seconds']:.1f}",
            f"{file['log_odds_error']:.3f}",
            file["changed"],
            f"{100 * file['largest_counted_loss']:z.1f}",
            f"{100 * file['largest_estimated_loss']:z.1f}",
            "fails" if file["refused"] else "passes",
        ]
        for name, file in measured["files"].items()
    ]
    header = [
        *("file", "MB", "ms", "median error in log-odds"),
        *(f"answers changed, of {measured['images']}", "counted loss", "estimated loss", "check"),
    ]
    versions = ", ".join(f"{name} {version}" for name, version in measured["versions"].items())
    return {"export speed": f"{table(header, rows)}\n\n{measured['processor']}; {versions}."}
