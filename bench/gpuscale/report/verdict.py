"""The result of a study in plain sentences, and its main table."""

from collections.abc import Iterator

from gpuscale.analysis.explain import Breakdown
from gpuscale.analysis.forecast import forecast
from gpuscale.analysis.scaling import EFFICIENT, Curve
from gpuscale.analysis.study import Analysis
from gpuscale.plan.study import device_noun, devices_phrase
from gpuscale.report.document import Block, Paragraph, number, percent, span, table

REMEDIES = {
    "small-batch": "Each device's share of a step is too small to keep it busy, or an epoch has fixed work. "
    "Try a larger batch, or fewer and longer epochs.",
    "contention": "The devices slow each other down without exchanging anything: they share the input pipeline, "
    "the CPU, memory or PCIe. Try caching decoded data, more loaders, or augmenting on the device.",
    "straggler": "One device is slower than the others, and each step waits for it. "
    "Check its cooling, its slot and other jobs on it, or leave it out.",
    "communication": "The exchange of gradients, with waiting at each step and dispatch from one process. "
    "Try more work between exchanges (a larger batch, or accumulation), smaller gradients, or a faster link.",
}


def verdict(analysis: Analysis) -> list[Block]:
    blocks: list[Block] = []
    for curve in analysis.curves:
        sentences = _growth(curve) if curve.sweep.kind == "size" else _scaling(analysis, curve)
        blocks.append(Paragraph(" ".join(sentences), lead=f"{curve.sweep.name}, {sweep_name(curve)}."))
    if caveats := " ".join(_caveats(analysis)):
        blocks.append(Paragraph(caveats))
    return blocks


def finding_blocks(analysis: Analysis) -> list[Block]:
    return [
        Paragraph(finding.message, f"{finding.code} ({finding.severity}), {finding.workload}.", finding.severity)
        for finding in analysis.findings
    ]


def sweep_name(curve: Curve) -> str:
    return "data size" if curve.sweep.kind == "size" else f"{curve.sweep.kind} scaling"


def main_table(analysis: Analysis, curve: Curve, *, brief: bool = False) -> list[Block]:
    rows = []
    for point in curve.points:
        state = "invalid" if point.id in curve.invalid else "" if point.time else "no result"
        takes_batch = analysis.study.job(point.id).takes_batch and not brief
        efficiency = curve.efficiency(point)
        rows.append(
            {
                device_noun(curve.kind): str(point.devices or "0 (CPU)"),
                "Nodes": str(analysis.study.pool.nodes_for(point.devices)) * analysis.study.pool.on_slurm,
                "Data": percent(point.point.fraction) * (curve.sweep.kind != "strong" or point.point.fraction != 1),
                "Batch": str(point.point.batch) * takes_batch,
                "Runs": str(len(point.times)) * (not brief),
                "Epoch (s)": span(point.epoch_s),
                "Samples/s": number(point.samples_per_s),
                "Speed-up": state or span(curve.speedup(point), ".2f"),
                "Efficiency": percent(efficiency.value) if brief and efficiency else span(efficiency, ".0%"),
            }
        )
    return table(rows)


def cause_sentence(breakdown: Breakdown) -> str:
    where = f"On {breakdown.point.label}"
    if not breakdown.seconds:
        return f"{where}, the epoch cannot be broken down: {breakdown.obstacle}."
    if not (cause := breakdown.surest):
        return f"{where}, no cause of loss is distinguishable from zero."
    size = f"{cause}: {span(breakdown.seconds[cause], unit=' s')} of the {number(breakdown.epoch_s)} s epoch."
    if gain := breakdown.most_gain(cause):
        size += f" Removing it would gain at most {gain:.2f}×."
    if cause == breakdown.largest:
        return f"{where}, the largest loss is {size}"
    return (
        f"{where}, the largest loss that stands out from the noise is {size} The loss to {breakdown.largest} looks "
        f"larger, at {span(breakdown.seconds[breakdown.largest], unit=' s')}; more --repeats would tell."
    )


def _scaling(analysis: Analysis, curve: Curve) -> Iterator[str]:
    one, noun = curve.baseline, device_noun(curve.kind, 1)
    if not one:
        yield f"There is no valid measurement on 1 {noun}, so there is no speed-up."
        return
    pace = f"{number(one.epoch_s.value)} s an epoch" if one.epoch_s else f"{number(one.samples_per_s)} samples/s"
    last = curve.scaled[-1]
    if last is one or not (efficiency := curve.efficiency(last)):
        yield f"1 {noun} runs at {pace}. No larger count has a valid measurement."
    else:
        yield (
            f"{last.label} are {span(curve.speedup(last), '.2f', '×')} as fast as one ({pace}): "
            f"{percent(efficiency.value)} efficient."
        )
        fastest, cheapest, efficient = curve.choices()
        rival = curve.fewest_as_fast(fastest)
        doubt = "" if rival is fastest else f", but not beyond the noise against {rival.label}"
        yield f"Fastest: {fastest.label}{doubt}. Cheapest: {cheapest.label}."
        yield f"Largest that is still {EFFICIENT:.0%} efficient: {efficient.label}."
    if not (cpu := curve.valid[0]).devices:
        yield f"1 {noun} is {span(curve.gain(one, cpu), '.2f', '×')} as fast as the whole CPU."
    if curve.sweep.controls:
        yield cause_sentence([each for each in analysis.breakdowns if each.workload == curve.sweep.name][-1])
    for ahead in forecast(curve, analysis.study.forecast)[-1:]:
        ends = f"{ahead.low:.1f} to {ahead.high:.1f}"
        guess = (
            f"{ahead.speedup:.1f}× ({ends})" if ahead.speedup else f"{ends}× (bounds only: two points test no model)"
        )
        yield f"Forecast for {devices_phrase(curve.kind, ahead.devices)}: {guess}."


def _growth(curve: Curve) -> Iterator[str]:
    if not curve.exponent:
        yield "Fewer than two sizes have a valid measurement, so there is no growth exponent."
        return
    last = curve.valid[-1]
    yield f"On {last.label}, epoch time grows with exponent {span(curve.exponent, '.2f')}; 1 is in proportion."
    yield f"With {last.point.fraction:.0%} of the data, an epoch takes {span(last.epoch_s, unit=' s')}."


def _caveats(analysis: Analysis) -> Iterator[str]:
    study = analysis.study
    if any(point.time and point.time.variance for point in analysis.points):
        yield "Brackets hold 95% intervals."
    if any(len(point.times) == 1 for curve in analysis.curves for point in curve.points):
        yield "Points with a single value have no interval."
    if study.pool.kind == "cpu":
        yield "These are CPU times: no GPU was measured."
    if any(job.data and job.data.generated for job in study.jobs):
        yield "The images are generated, not photographs; give --data for real ones."
    if any(run.row.timing == "output" for point in analysis.points for run in point.runs):
        yield "Epochs were timed from printed epoch numbers, so they include validation and checkpoints."
    if any(point.is_brief for point in analysis.points):
        remedy = "--passes" if any(job.data for job in study.jobs) else "--epochs"
        yield f"Some launches were timed for under a second, too briefly for utilisation and energy: raise {remedy}."
    if missing := analysis.missing():
        yield f"{missing} of the planned launches failed or did not run; gpuscale resume runs them."
    if study.precision and any(len(curve.valid) > 1 for curve in analysis.curves):
        aim = f"±{study.precision * 100:g}%"
        if not analysis.imprecise():
            yield f"Every ratio is within {aim}."
        elif analysis.spent_budget():
            yield f"The budget ran out before every ratio was within {aim}."
        else:
            yield f"Not every ratio is within {aim}."
