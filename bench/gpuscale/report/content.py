"""The one description of a report, from which Markdown and HTML are rendered."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator

from gpuscale.analysis.explain import CAUSES
from gpuscale.analysis.forecast import Laws, fit_laws, forecast
from gpuscale.analysis.scaling import Curve, Measured, phases
from gpuscale.analysis.study import Analysis
from gpuscale.plan.study import Study, device_noun, devices_phrase
from gpuscale.report import figures
from gpuscale.report.document import Block, Code, Heading, Paragraph, number, percent, span, table
from gpuscale.report.figures import Figures
from gpuscale.report.verdict import REMEDIES, cause_sentence, finding_blocks, main_table, sweep_name, verdict
from gpuscale.results.reader import Results

_MAX_FAILURES = 20


def describe(analysis: Analysis, results: Results) -> list[Block]:
    study, draw = analysis.study, Figures(analysis.study)
    scaled = [curve for curve in analysis.curves if len(curve.scaled) > 1]
    timed = [c for c in analysis.curves if c.sweep.kind != "size" and c.valid and c.valid[-1].epoch_s]
    no_findings = "None in the runs that succeeded; see Failed runs." if analysis.failed else "No check found a fault."
    with figures.style():
        opening = [
            Heading(f"Scaling study: {study.title}", 1),
            *verdict(analysis),
            *draw.of_sweeps(scaled, Figures.speedup),
            *draw.of_sweeps([curve for curve in analysis.curves if curve.exponent], Figures.growth),
        ]
        sections: dict[str, list[Block]] = {
            "Findings": finding_blocks(analysis) or [Paragraph(no_findings)],
            "Where the time went": [*_breakdowns(analysis, draw), *_phases(analysis)],
            "Scaling laws and forecast": list(_forecasts(study, scaled)),
            "Utilisation over time": list(_timelines(analysis, draw)),
            "Measurements": [
                *draw.of_sweeps(timed, Figures.epoch_time),
                *draw.of_sweeps(scaled, Figures.efficiency),
                *_tables(analysis),
            ],
            "Failed runs": list(_failures(results)),
            "Method": [Paragraph(text) for text in _method(analysis)],
            "Machine": _machine(study, results),
            "To repeat this study": [Code(shlex.join(study.words))],
        }
    return opening + [block for title, blocks in sections.items() if blocks for block in (Heading(title), *blocks)]


def _breakdowns(analysis: Analysis, draw: Figures) -> Iterator[Block]:
    for name in dict.fromkeys(each.workload for each in analysis.breakdowns):
        own = [each for each in analysis.breakdowns if each.workload == name]
        whole = [each for each in own if each.seconds]
        yield Paragraph(" ".join(map(cause_sentence, own)), lead=f"{name}.")
        for cause in dict.fromkeys(cause for each in whole if each.surest for cause in (each.surest, each.largest)):
            yield Paragraph(REMEDIES[cause], lead=f"{cause}:")
        if whole:
            yield draw.breakdown(whole)
            yield from table(
                [
                    {"Cause": cause}
                    | {
                        f"{e.point.label} (s)": span(e.seconds[cause]) + " †" * (not e.is_distinct(cause))
                        for e in whole
                    }
                    for cause in CAUSES
                ]
            )
            yield Paragraph(
                "† Not distinguishable from zero. The causes add up to the epoch. Communication is the remainder, "
                "so it also holds waiting at each step and dispatch from one process."
            )


def _point_table(analysis: Analysis, cells: Callable[[Measured], dict[str, str]]) -> list[Block]:
    """A row for each point that has any of the cells."""
    rows = {}
    for curve in analysis.curves:
        for point in curve.points:
            name = curve.sweep.name + f", {curve.sweep.kind}" * analysis.study.imported
            where = {
                "Workload": name + " (invalid)" * (point.id in curve.invalid),
                device_noun(curve.kind): str(point.devices or "0 (CPU)"),
                "Data": percent(point.point.fraction),
            }
            if any((values := cells(point)).values()):
                rows[point.id] = where | values
    return table(list(rows.values()))


def _phases(analysis: Analysis) -> Iterator[Block]:
    def cells(point: Measured) -> dict[str, str]:
        parts = phases(point)
        return {
            "Start-up (s)": number(parts.startup_s),
            "Warm-up (s)": number(parts.warmup_s),
            "Epoch (s)": number(point.epoch_s.value if point.epoch_s and point.runs else None),
            "Input wait (s)": number(parts.input_wait_s),
            "Validation (s)": number(parts.validation_s),
            "Peak RAM (MB)": number(parts.peak_rss_mb),
        }

    if blocks := _point_table(analysis, cells):
        yield from blocks
        advice = "" if analysis.breakdowns else " To find the causes of lost speed-up, run gpuscale strong --explain."
        yield Paragraph(f"Start-up and warm-up come once a launch. Input wait is part of each epoch.{advice}")


def _forecasts(study: Study, curves: list[Curve]) -> Iterator[Block]:
    for curve in curves:
        laws, rows = fit_laws(curve), {}
        yield Paragraph(" ".join(_law_sentences(curve, laws)), lead=f"{curve.sweep.name}, {sweep_name(curve)}.")
        for point in curve.scaled[1:]:
            karp_flatt = f"{laws.karp_flatt[point.devices]:.1%}" if laws.karp_flatt else ""
            rows[point.devices] = "measured", span(curve.speedup(point), ".2f"), karp_flatt
        for ahead in forecast(curve, study.forecast):
            ends = f"{ahead.low:.2f} to {ahead.high:.2f}"
            source, speedup = ("forecast", f"{ahead.speedup:.2f} ({ends})") if ahead.speedup else ("bounds", ends)
            rows[ahead.devices] = source, speedup, ""
        header = device_noun(curve.kind), "Source", "Speed-up", "Karp-Flatt"
        yield from table([dict(zip(header, [str(count), *rows[count]], strict=True)) for count in sorted(rows)])
    if any(curve.sweep.kind == "strong" for curve in curves):
        yield Paragraph("Karp-Flatt is the serial fraction that one point implies. If it rises, the overhead grows.")
    if curves:
        yield Paragraph(
            "Forecasts include doubt about the model." if study.forecast else "For more counts: --forecast 8,16."
        )


def _law_sentences(curve: Curve, laws: Laws) -> Iterator[str]:
    law = "Amdahl" if curve.sweep.kind == "strong" else "Gustafson"
    if -1e-6 <= laws.serial_fraction <= 1:
        yield f"{law}'s serial fraction is {laws.serial_fraction:z.1%}."
    else:
        shape = "slower on more devices" if laws.serial_fraction > 1 else "better than ideal"
        yield f"{law}'s law does not describe this curve, which is {shape}."
    if laws.with_communication and (serial := laws.with_communication[0]) <= 1:
        yield f"With a communication term, the serial fraction is {serial:.1%},"
        yield f"and each doubling adds {laws.with_communication[1]:.1%} of one device's time."
    if len(curve.scaled) == 2:
        yield "Two points test no model, so a forecast is only a pair of bounds."


def _timelines(analysis: Analysis, draw: Figures) -> Iterator[Block]:
    by_name: dict[str, dict[int, Measured]] = {}
    for curve in analysis.curves:
        for point in curve.points:
            if point.runs and point.runs[-1].telemetry and point.util_pct is not None:
                by_name.setdefault(curve.sweep.name, {})[point.devices] = point
    for name, points in by_name.items():
        yield draw.timeline(name, [points[count] for count in sorted(points)])


def _tables(analysis: Analysis) -> Iterator[Block]:
    price = analysis.study.price
    for curve in analysis.curves:
        yield Heading(f"{curve.sweep.name}, {sweep_name(curve)}", 3)
        yield from main_table(analysis, curve)

    def cells(point: Measured) -> dict[str, str]:
        return {
            "Busy (%)": number(point.util_pct),
            "Device-hours an epoch": number(point.device_hours),
            "J an epoch": number(point.energy_j),
            "J a sample": number(point.energy_j_per_sample),
            "Cost an epoch": number(point.cost(price)),
            "Cost a million samples": number(point.cost_per_million(price)),
        }

    if blocks := _point_table(analysis, cells):
        yield Heading("Resources" + (f", at {price:g} a device-hour" if price else ""), 3)
        yield from blocks


def _failures(results: Results) -> Iterator[Block]:
    failed = [run for run in results.runs if run.status != "ok"]
    for run in failed[:_MAX_FAILURES]:
        code = "" if run.exit_code is None else f", exit code {run.exit_code}"
        where = f"{run.workload} on {run.devices} {device_noun(results.study.pool.kind, run.devices)}"
        yield Paragraph(f"{where}, {run.fraction:.0%} of the data{code}.", f"Run {run.run}: {run.status}.", "invalid")
        yield Code(results.log_tails[run.run] or "(no output)")
    if failed[_MAX_FAILURES:]:
        yield Paragraph(f"runs.csv lists {len(failed) - _MAX_FAILURES} more.")
    if results.cut_off:
        yield Paragraph(f"Cut off before their end, and not counted: run {', '.join(map(str, results.cut_off))}.")


def _method(analysis: Analysis) -> Iterator[str]:
    study = analysis.study
    if study.imported:
        yield "These measurements were imported; gpuscale did not make them. Repeated rows count as launches."
    else:
        yield (
            "Launches ran one at a time, in rounds, each in a seeded random order. Only the epochs after a launch's "
            "warm-up are timed, and no failed run enters an average."
            + (" Each run was pinned to its physical cores." if study.pool.kind == "cpu" else "")
        )
        if (nodes := study.pool.nodes_for(len(study.pool.devices))) > 1:
            yield (
                f"Each run took as few of the {nodes} nodes as it needed. Beyond "
                f"{devices_phrase(study.pool.kind, study.pool.per_node)}, its workers also talk over the network."
            )
        for job in study.jobs:
            text = (
                f"{job.name}: {job.warmup} warm-up and {job.epochs} timed epochs were asked for, with seed {job.seed}."
            )
            if job.data:
                text += (
                    f" Data: {job.data.name}, {job.data.samples} training samples, fingerprint {job.data.fingerprint}."
                )
            yield text if job.takes_batch else f"{text} The command takes no batch size, so it used its own."
    yield (
        "Speed-up is throughput over the 1-device throughput, and efficiency is speed-up per device. Times are "
        "averaged before ratios are taken. Intervals are Student's t at 95% across launches, with the relative "
        "spread pooled over a workload's points."
    )
    if any(point.energy_j for point in analysis.points):
        yield "Energy is the GPUs' alone: from NVML's counter, or from sampled power on a GPU that has no counter."


def _machine(study: Study, results: Results) -> list[Block]:
    if study.imported:
        return []
    models = Counter(device.name for device in study.pool.devices)
    facts = {
        "started": study.created,
        device_noun(study.pool.kind): ", ".join(f"{count} × {name}" for name, count in models.items()),
        **study.machine,
        **study.environment,
    }
    for name in dict.fromkeys(job.name for job in study.jobs):
        setups = {run.setup for run in results.runs if run.setup and run.devices and study.job(run.point).name == name}
        facts[name] = "; ".join(sorted(setups))
    return table([{"Item": item, "Value": value} for item, value in facts.items() if value], numeric=False)
