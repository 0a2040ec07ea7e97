"""The figures. Each title states a result; each series has its own colour and marker."""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from gpuscale.analysis.explain import CAUSES, Breakdown
from gpuscale.analysis.forecast import forecast
from gpuscale.analysis.intervals import Estimate
from gpuscale.analysis.runs import gpu_name
from gpuscale.analysis.scaling import Curve, Measured
from gpuscale.plan.study import Study, device_noun
from gpuscale.report.document import Picture, number, percent, printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "osD^vP"
_IDEAL: dict[str, Any] = {"color": "#666666", "linestyle": ":", "linewidth": 1.3}
_RANGE: dict[str, Any] = {"linewidth": 9, "alpha": 0.25, "solid_capstyle": "butt"}
_MAX_SAMPLES = 400
_MAX_PANELS = 4
_UNNAMED = re.compile(r"_(child|container|no_?legend)")
STYLE: Any = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "text.parse_math": False,  # A name may hold a dollar sign.
    "svg.hashsalt": "gpuscale",  # The same data gives the same file.
}


class Figures:
    """Draws one study's figures, under names that are unique in it."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._names: set[str] = set()

    def of_sweeps(
        self, curves: Sequence[Curve], draw: Callable[["Figures", Sequence[Curve]], Picture]
    ) -> list[Picture]:
        """A figure for each kind of sweep, and for each handful of workloads."""
        pictures = []
        for kind in dict.fromkeys(curve.sweep.kind for curve in curves):
            alike = [curve for curve in curves if curve.sweep.kind == kind]
            pictures += [draw(self, alike[i : i + len(MARKERS)]) for i in range(0, len(alike), len(MARKERS))]
        return pictures

    def speedup(self, curves: Sequence[Curve]) -> Picture:
        figure, (axes,) = _new()
        counts = {point.devices for curve in curves for point in curve.scaled}
        for curve, style in _styled(curves):
            _series(axes, [(p.devices, curve.speedup(p)) for p in curve.scaled], curve.sweep.name, style)
            last = curve.scaled[-1]
            for ahead in forecast(curve, self._study.forecast):
                counts.add(ahead.devices)
                axes.plot([ahead.devices] * 2, [ahead.low, ahead.high], color=style["color"], **_RANGE)
                if ahead.speedup:
                    axes.plot(ahead.devices, ahead.speedup, markerfacecolor="white", zorder=3, **style)
                if ahead.speedup and ahead.devices > last.devices and (start := curve.speedup(last)):
                    axes.plot([last.devices, ahead.devices], [start.value, ahead.speedup], "--", color=style["color"])
        if counts - {point.devices for curve in curves for point in curve.scaled}:
            axes.plot([], [], color="#666666", label="forecast range, not measured", **_RANGE)
        axes.plot(sorted(counts), sorted(counts), label="ideal", **_IDEAL)
        self._device_axis(axes, counts)
        axes.set_ylabel(f"Speed-up over 1 {device_noun(self._study.pool.kind, 1)} (×)")
        if axes.get_xscale() == "log":
            axes.set_yscale("log", base=2)
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(bottom=0)
        result = _range(curves, lambda curve: curve.speedup(curve.scaled[-1]), lambda x: f"{x:.2f}×")
        return self._finish(figure, curves, "speedup", f"{result} as fast on {_largest(curves)}")

    def efficiency(self, curves: Sequence[Curve]) -> Picture:
        figure, (axes,) = _new()
        for curve, style in _styled(curves):
            _series(axes, [(p.devices, curve.efficiency(p)) for p in curve.scaled], curve.sweep.name, style)
        axes.axhline(1, label="ideal", **_IDEAL)
        self._device_axis(axes, {point.devices for curve in curves for point in curve.scaled})
        axes.set(ylabel="Efficiency (speed-up per device)", ylim=(0, max(1.08, axes.get_ylim()[1])))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        result = _range(curves, lambda curve: curve.efficiency(curve.scaled[-1]), percent)
        return self._finish(figure, curves, "efficiency", f"{result} efficient on {_largest(curves)}")

    def epoch_time(self, curves: Sequence[Curve]) -> Picture:
        figure, (axes,) = _new()
        for curve, style in _styled(curves):
            _series(axes, [(p.devices, p.epoch_s) for p in curve.valid if p.devices], curve.sweep.name, style)
            alone = None if curve.valid[-1].devices else curve.sweep.name
            _series(axes, [(0, p.epoch_s) for p in curve.valid if not p.devices], alone, style)
            if curve.baseline and (one := curve.baseline.epoch_s):
                counts = np.geomspace(1, curve.valid[-1].devices)
                axes.plot(counts, one.value / counts ** (curve.sweep.kind == "strong"), **_IDEAL)
        if any(curve.baseline for curve in curves):
            axes.plot([], [], label="ideal", **_IDEAL)
        self._device_axis(axes, {point.devices for curve in curves for point in curve.valid})
        axes.set(ylabel="Epoch time (s)", ylim=(0, axes.get_ylim()[1] * 1.05))
        result = _range(curves, lambda curve: curve.valid[-1].epoch_s, lambda x: f"{number(x)} s")
        return self._finish(figure, curves, "epoch-time", f"an epoch takes {result} on {_largest(curves)}")

    def growth(self, curves: Sequence[Curve]) -> Picture:
        figure, (axes,) = _new()
        for curve, style in _styled(curves):
            fractions = [point.point.fraction for point in curve.valid]
            label = curve.sweep.name + (f": exponent {curve.exponent.value:.2f}" if curve.exponent else "")
            times = [point.epoch_s for point in curve.valid]
            _series(axes, list(zip(fractions, times, strict=True)), label, style | {"linestyle": "none"})
            axes.plot(fractions, list(map(curve.fitted_s, curve.valid)), color=style["color"], linewidth=1.2)
            axes.plot([0, fractions[-1]], [0, times[-1].value if times[-1] else 0], **_IDEAL)
        axes.plot([], [], color="#333333", linewidth=1.2, label="fitted power law")
        axes.plot([], [], label="in proportion", **_IDEAL)
        axes.set(xlabel="Share of the data", ylabel="Epoch time (s)", xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        result = _range(curves, lambda curve: curve.exponent, lambda x: f"{x:.2f}")
        return self._finish(figure, curves, "epoch-time", f"time grows with exponent {result} on {_largest(curves)}")

    def breakdown(self, breakdowns: Sequence[Breakdown]) -> Picture:
        figure, (axes,) = _new(2.3 + 0.55 * len(breakdowns))
        rows = np.arange(len(breakdowns))
        ends = {True: np.zeros(len(rows)), False: np.zeros(len(rows))}  # Gains stack leftwards from zero.
        for cause, colour, hatch in zip(CAUSES, ("#cccccc", *COLOURS), ("", "//", "xx", "..", "\\\\"), strict=False):
            seconds = np.array([each.seconds[cause].value for each in breakdowns])
            left = np.where(seconds >= 0, ends[True], ends[False])
            axes.barh(rows, seconds, 0.6, left, label=cause, color=colour, hatch=hatch, edgecolor="white")
            ends = {True: ends[True] + seconds.clip(min=0), False: ends[False] + seconds.clip(max=0)}
        axes.vlines([each.epoch_s for each in breakdowns], rows - 0.38, rows + 0.38, "black", label="measured epoch")
        axes.set_yticks(rows, [each.point.label for each in breakdowns])
        axes.set(xlabel="Epoch time (s)", xlim=(ends[False].min() * 1.1, ends[True].max() * 1.04))
        axes.invert_yaxis()
        last = breakdowns[-1]
        verb = "is" if last.surest == last.largest else "seems"
        result = f"{last.largest} {verb} the largest loss" if last.surest else "no loss stands out from the noise"
        return self._save(figure, f"{last.workload}-explain", f"{last.workload}: {result} on {last.point.label}")

    def timeline(self, name: str, points: Sequence[Measured]) -> Picture:
        """The last launch at each device count."""
        points = points if len(points) <= _MAX_PANELS else [points[0], *points[1 - _MAX_PANELS :]]
        figure, panels = _new(1.7 + 1.45 * len(points), len(points))
        for axes, point in zip(panels, points, strict=True):
            run = point.runs[-1]
            for warmup, colour, label in ((True, "#f7e3c1", "warm-up"), (False, "#dce9f3", "timed epoch")):
                spans = [(epoch.start_s, epoch.seconds) for epoch in run.epochs if epoch.warmup == warmup]
                axes.broken_barh(spans[:_MAX_SAMPLES], (0, 105), facecolor=colour, edgecolor="white", label=label)
            dashes = itertools.cycle(["-", "--", "-.", ":"])
            for (source, samples), colour in zip(run.telemetry.items(), itertools.cycle(COLOURS)):
                width = math.ceil(len(samples["time_s"]) / _MAX_SAMPLES)
                kept = len(samples["time_s"]) // width * width
                time_s, util = (samples[key][:kept].reshape(-1, width).mean(1) for key in ("time_s", "util_pct"))
                cores = f"CPU cores of {source}" if source else "the run's CPU cores"
                label = gpu_name(self._study.pool, [run], source) if run.gpus else cores
                axes.plot(time_s, util, next(dashes), color=colour if source else "#333333", lw=1.2, label=label)
            axes.set_title(f"{point.label}, run {run.row.run}", loc="left", fontsize=10)
            axes.set(ylabel="Busy (%)", ylim=(0, 105), xlim=(0, run.row.wall_s))
            axes.grid(False)
        panels[-1].set_xlabel("Time since launch (s)")
        title = f"{name}: {points[-1].util_pct or 0:.0f}% busy in the timed epochs on {points[-1].label}"
        return self._save(figure, f"{name}-utilisation", title)

    def _device_axis(self, axes: Axes, counts: set[int]) -> None:
        if max(counts) > 8 and min(counts) > 0:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_minor_locator(NullLocator())
        elif max(counts) > 8:
            axes.set_xscale("symlog", base=2, linthresh=1)
        axes.set_xticks(sorted(counts), [str(count or "0 (CPU)") for count in sorted(counts)])
        axes.set_xlabel(device_noun((pool := self._study.pool).kind))
        beyond = [count for count in counts if pool.nodes_for(count) > 1]
        if beyond and min(counts) <= pool.per_node:
            between = math.sqrt(pool.per_node * min(beyond))
            axes.axvline(between, color="#999999", linestyle="-.", linewidth=1, label="node boundary")

    def _finish(self, figure: Figure, curves: Sequence[Curve], name: str, result: str) -> Picture:
        kind = curves[0].sweep.kind
        return self._save(
            figure, f"{kind}-{name}", f"{'Data size' if kind == 'size' else f'{kind.title()} scaling'}: {result}"
        )

    def _save(self, figure: Figure, name: str, title: str) -> Picture:
        if any(job.data and job.data.generated for job in self._study.jobs):
            title += " (generated images)"
        figure.suptitle(textwrap.fill(printable(title), 62), x=0.02, ha="left", fontsize=12, fontweight="bold")
        _legend(figure)
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[-80:].strip("-")
        name = next(
            n for n in itertools.chain([stem], (f"{stem}-{i}" for i in itertools.count(2))) if n not in self._names
        )
        self._names.add(name)
        png, svg = io.BytesIO(), io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The text and tables still show such a name.
            figure.draw_without_rendering()
            figure.set_layout_engine(None)  # Laid out once for both files.
            figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return Picture(name, title, png.getvalue(), svg.getvalue())


def _legend(figure: Figure) -> None:
    """Gathered here because matplotlib's own search skips a name that starts with an underscore."""
    artists: list[Any] = [each for axes in figure.axes for each in (*axes.containers, *axes.lines, *axes.collections)]
    named = {label: each for each in artists if (label := each.get_label()) and not _UNNAMED.match(label)}
    labels = [textwrap.fill(" " * label.startswith("_") + printable(label), 36) for label in named]
    if labels:
        columns = 3 if max(map(len, labels)) < 21 else 2
        figure.legend(list(named.values()), labels, loc="outside lower center", ncols=columns)


def style() -> Any:
    return matplotlib.rc_context(STYLE)


def _new(height: float = 4.3, panels: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((6.6, height), layout="constrained")
    return figure, list(figure.subplots(panels, squeeze=False)[:, 0])


def _styled(curves: Sequence[Curve]) -> Iterator[tuple[Curve, dict[str, Any]]]:
    return ((curve, {"color": c, "marker": m}) for curve, c, m in zip(curves, COLOURS, MARKERS, strict=False))


def _series(
    axes: Axes, points: Sequence[tuple[float, Estimate | None]], label: str | None, style: dict[str, Any]
) -> None:
    rows = [(x, y.value, y.value - (y.low or math.nan), (y.high or math.nan) - y.value) for x, y in points if y]
    if rows:
        x, y, *errors = np.array(rows).T
        axes.errorbar(x, y, np.abs(errors), label=label, capsize=4, **style)


def _range(curves: Sequence[Curve], pick: Callable[[Curve], Estimate | None], show: Callable[[float], str]) -> str:
    values = [estimate.value for curve in curves if (estimate := pick(curve))]
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def _largest(curves: Sequence[Curve]) -> str:
    labels = {curve.valid[-1].label for curve in curves}
    return labels.pop() if len(labels) == 1 else f"the most {device_noun(curves[0].kind)} measured"
