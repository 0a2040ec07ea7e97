"""The outcome of `gpuscale compare`."""

from collections.abc import Sequence

from gpuscale.analysis.compare import Change
from gpuscale.report.document import Block, Paragraph, percent, span, table


def describe_changes(changes: Sequence[Change], notes: Sequence[str], threshold: float) -> list[Block]:
    rows = [
        {
            "Workload": change.curve.sweep.name,
            "Sweep": change.curve.sweep.kind,
            "Devices": change.point.label,
            "Data": percent(change.point.point.fraction),
            "Time": span(change.time, "+.1%", shift=-1) or "failed or invalid in NEW",
            "Efficiency": span(change.efficiency, "+.1%", shift=-1),
            "Verdict": "worse" if change.is_worse(threshold) else "unclear" if change.seems_worse(threshold) else "ok",
        }
        for change in changes
    ]
    worse = sum(change.is_worse(threshold) for change in changes)
    outcome = f"{worse} of {len(changes)} points worse by more than {threshold * 100:g}%, beyond the noise."
    if any(row["Verdict"] == "unclear" for row in rows):
        outcome += " Unclear points need more launches: use --precision."
    return [*table(rows), *map(Paragraph, notes), Paragraph(outcome)]
