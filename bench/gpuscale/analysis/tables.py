"""The derived CSV files, header first."""

from collections.abc import Iterator

from gpuscale.analysis.forecast import forecast
from gpuscale.analysis.intervals import Estimate
from gpuscale.analysis.study import Analysis

Cells = list[object]


def derived_tables(analysis: Analysis) -> dict[str, list[Cells]]:
    return {
        "summary.csv": list(_summary(analysis)),
        "findings.csv": list(_findings(analysis)),
        "explain.csv": list(_explain(analysis)),
        "forecast.csv": list(_forecast(analysis)),
    }


def _three(estimate: Estimate | None) -> Cells:
    return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3


def _summary(analysis: Analysis) -> Iterator[Cells]:
    yield [
        *("workload", "sweep", "device_kind", "devices", "fraction", "batch", "runs"),
        *("epoch_s", "epoch_s_low", "epoch_s_high", "samples_per_s", "speedup", "speedup_low", "speedup_high"),
        *("efficiency", "efficiency_low", "efficiency_high", "util_pct", "energy_j", "energy_j_per_sample"),
        *("device_hours", "cost", "exponent", "valid"),
    ]
    for curve in analysis.curves:
        for point in curve.points:
            batch = point.point.batch if analysis.study.job(point.id).takes_batch else None
            yield [
                *(curve.sweep.name, curve.sweep.kind, point.kind, point.devices, point.point.fraction, batch),
                *(len(point.times), *_three(point.epoch_s), point.samples_per_s),
                *_three(curve.speedup(point)),
                *_three(curve.efficiency(point)),
                *(point.util_pct, point.energy_j, point.energy_j_per_sample),
                *(point.device_hours, point.cost(analysis.study.price), curve.exponent and curve.exponent.value),
                bool(point.time) and point.id not in curve.invalid,
            ]


def _findings(analysis: Analysis) -> Iterator[Cells]:
    yield ["code", "severity", "workload", "devices", "message"]
    for finding in analysis.findings:
        yield list(vars(finding).values())


def _explain(analysis: Analysis) -> Iterator[Cells]:
    yield ["workload", "devices", "cause", "seconds", "seconds_low", "seconds_high"]
    for breakdown in analysis.breakdowns:
        for cause, seconds in breakdown.seconds.items():
            yield [breakdown.workload, breakdown.point.devices, cause, *_three(seconds)]


def _forecast(analysis: Analysis) -> Iterator[Cells]:
    yield ["workload", "devices", "speedup", "speedup_low", "speedup_high", "sweep"]
    for curve in analysis.curves:
        for prediction in forecast(curve, analysis.study.forecast):
            yield [curve.sweep.name, *vars(prediction).values(), curve.sweep.kind]
