"""What `shortcut_tools.audit` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shortcut_core.report.finding import Finding
from shortcut_core.runs.results import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AuditResult(Result):
    """A finished audit: a `Result` with typed findings and a table of the images.

    Attributes:
      findings: At least one for every cue. Those with the status "found" come first, then "clear",
        then "not_checked". Within a status, findings about the model precede those about the data.
      images: A DataFrame with a row for every image, the same table as findings.csv. It has the
        image's measures and phrases, and its `condition`, `group` and `weight` for a training loop.
        Data that was given in memory keeps its order. docs/guides/audit.md lists the columns.
      weighting: A sentence that says what the weights balance, or why they are all 1.
      inputs: The data, model and settings that were audited, which `fix(audit)` reuses.

    Example:
      audit = shortcut_tools.audit((images, labels), out=False)
      print(audit.findings[0].sentence, audit.weighting)
      model.fit(images, labels, sample_weight=audit.images["weight"])
    """

    findings: tuple[Finding, ...]
    images: "pd.DataFrame"
    weighting: str
    inputs: Any = None

    @property
    def data_findings(self) -> tuple[Finding, ...]:
        """The findings on whether each cue alone predicts the label, and on leaks."""
        return tuple(finding for finding in self.findings if finding.scope == "data")

    @property
    def model_findings(self) -> tuple[Finding, ...]:
        """The findings on whether the model relies on each cue. Empty if no model was audited."""
        return tuple(finding for finding in self.findings if finding.scope == "model")
