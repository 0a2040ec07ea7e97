import math

import pytest

from gpuscale.analysis.runs import GpuUse
from gpuscale.analysis.study import analyse_runs
from support import made_run, planned, pool, uuid


def gpus(*utilisations, **more):
    return [GpuUse(uuid(number), util_pct=pct, **more) for number, pct in enumerate(utilisations)]


def analysed(study=None, seconds=lambda repeat: [5.5] * 4, **fault):
    """A healthy strong study, but for what is planted in its 2-GPU runs."""
    study = study or planned()
    runs = [made_run(study, 0, [10 + r / 100] * 4, r, gpus(90), devices_used=1, setup="xla=1") for r in range(3)]
    return analyse_runs(
        study, runs + [made_run(study, 1, seconds(r), r, **{"gpus": gpus(85, 80)} | fault) for r in range(3)]
    )


def found(analysis):
    return [(finding.code, finding.severity) for finding in analysis.findings]


@pytest.mark.parametrize(
    "healthy",
    [
        {},
        {"gpus": gpus(3, 4)},
        {"gpus": gpus(None, None)},
        {"gpus": gpus(90, 90, slowed_share=0.01, capped_share=0.2)},
        {"devices_used": 2, "other_processes": 0},
        {"epoch": {"samples": 1002, "loss": 0.3, "input_wait_s": 0.5}},
        {"cpu_pct": 99},
        {"setup": "xla=1"},
        {"epoch": {"input_wait_s": 3}},
    ],
)
def test_a_healthy_study_has_no_finding(healthy):
    assert found(analysed(**healthy)) == []


@pytest.mark.parametrize(
    ("code", "severity", "fault"),
    [
        ("idle-gpu", "invalid", {"gpus": gpus(91, 2)}),
        ("idle-gpu", "invalid", {"gpus": gpus(0, 0)}),
        ("device-mismatch", "invalid", {"devices_used": 1}),
        ("work-mismatch", "invalid", {"epoch": {"samples": 2000}}),
        ("non-finite-loss", "invalid", {"epoch": {"loss": math.inf}}),
        ("no-epochs", "invalid", {"seconds": lambda repeat: []}),
        ("no-epochs", "invalid", {"timing": "process"}),
        ("slowdown", "warning", {"seconds": lambda repeat: [11] * 4}),
        ("input-bound", "warning", {"epoch": {"input_wait_s": 3}, "gpus": gpus(40, 40)}),
        ("input-bound", "warning", {"gpus": gpus(30, 30), "cpu_pct": 98}),
        ("throttled", "warning", {"gpus": gpus(90, 90, slowed_share=0.4)}),
        ("throttled", "note", {"gpus": gpus(90, 90, capped_share=0.9)}),
        ("shared-gpu", "warning", {"other_processes": 1}),
        ("mixed-gpus", "warning", {"study": planned(devices=pool(2, names=["A", "B"]))}),
        ("setup-mismatch", "warning", {"setup": "xla=0"}),
        ("unsteady", "warning", {"seconds": lambda repeat: [7, 5.5, 5, 5]}),
        ("noisy", "warning", {"seconds": lambda repeat: [5 + repeat] * 4}),
        ("bad-events", "warning", {"bad_events": 2}),
    ],
)
def test_a_planted_fault_is_found_alone_and_an_invalid_point_gets_no_speedup(code, severity, fault):
    analysis = analysed(**fault)
    assert found(analysis) == [(code, severity)]
    assert analysis.findings[0].devices == 2
    assert (analysis.curves[0].speedup(analysis.points[1]) is None) == (severity == "invalid")


def test_a_slowdown_within_the_noise_is_none():
    assert found(analysed(seconds=lambda repeat: [9.8 + 0.3 * repeat] * 4)) == []


@pytest.mark.parametrize(("power", "expected"), [(1, []), (1.05, []), (1.9, [("superlinear-growth", "warning")])])
def test_growth_is_fitted_against_the_samples_really_processed(power, expected):
    study, samples = planned("weak", pool(1)), {0.25: 64, 0.5: 144, 0.75: 224, 1: 304}
    runs = [
        made_run(study, i, [samples[point.fraction] ** power], epoch={"samples": samples[point.fraction]})
        for i, point in enumerate(study.points)
    ]
    analysis = analyse_runs(study, runs)
    assert analysis.curves[1].exponent.value == pytest.approx(power)
    assert found(analysis) == expected
