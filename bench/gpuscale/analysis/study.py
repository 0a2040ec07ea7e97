"""The whole analysis of one study."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gpuscale.analysis import findings
from gpuscale.analysis.explain import Breakdown, explain
from gpuscale.analysis.findings import Case, Finding
from gpuscale.analysis.runs import Run, successful_runs
from gpuscale.analysis.scaling import Curve, Measured, measure_points
from gpuscale.measure.records import ImportedRow
from gpuscale.plan.rounds import Schedule, Slot
from gpuscale.plan.study import Study
from gpuscale.results.reader import Results


@dataclass(frozen=True)
class Analysis:
    study: Study
    points: Sequence[Measured]
    curves: Sequence[Curve]
    findings: Sequence[Finding]
    breakdowns: Sequence[Breakdown]
    failed: Collection[Slot] = ()

    @property
    def is_valid(self) -> bool:
        return all(finding.severity != "invalid" for finding in self.findings)

    def imprecise(self) -> set[int]:
        precision = self.study.precision
        return {point for curve in self.curves for point in curve.imprecise(precision)} if precision else set()

    def spent_budget(self) -> bool:
        """Whether the schedule would start no further round."""
        schedule = Schedule(self.study, self.imprecise)
        for point in self.points:
            for run in {run.row.group or run.row.run: run for run in point.runs}.values():
                schedule.restore((point.id, run.row.repeat), "ok", run.row.wall_s)
        return not schedule.affords(sorted(self.imprecise()))

    def missing(self) -> int:
        """How many of the planned launches have not succeeded."""
        total = 0
        for point in self.points if not self.study.imported else ():
            sizes: dict[int, list[int]] = defaultdict(list)
            for run in point.runs:
                sizes[run.row.group or run.row.run].append(run.row.repeat)
            width = point.devices if point.point.role == "side-by-side" else 1
            done = {repeats[0] for repeats in sizes.values() if len(repeats) == width}
            due = {*range(self.study.repeats(point.id)), *(repeat for at, repeat in self.failed if at == point.id)}
            total += len(due - done)
        return total


def analyse(results: Results) -> Analysis:
    failed = {(run.point, run.repeat) for run in results.runs if run.status not in ("ok", "interrupted")}
    return replace(analyse_runs(results.study, successful_runs(results), results.imported), failed=failed)


def analyse_runs(study: Study, runs: Sequence[Run], imported: Sequence[ImportedRow] = ()) -> Analysis:
    points = measure_points(study, runs, imported)
    curves, found = [], []
    for sweep in study.sweeps:
        curve = Curve(sweep, study.pool.kind, [points[index] for index in sweep.points])
        controls = [points[index] for control in sweep.controls for index in (control.solo, control.side_by_side)]
        invalid = set()
        for point in [*curve.points, *controls]:
            faults = list(findings.apply(findings.VALIDITY, Case(study, curve, point)))
            invalid |= {point.id for fault in faults if fault.severity == "invalid"}
            found += faults
        curve = replace(curve, invalid=invalid)
        found += [f for point in curve.points for f in findings.apply(findings.QUALITY, Case(study, curve, point))]
        curves.append(curve)
    ranked = sorted(dict.fromkeys(found), key=lambda finding: ("invalid", "warning", "note").index(finding.severity))
    return Analysis(study, points, curves, ranked, [part for curve in curves for part in explain(curve, points)])
