import math
from statistics import median

import pytest

from gpuscale.analysis.forecast import fit_laws, forecast
from gpuscale.analysis.study import analyse_runs
from gpuscale.results.table import read_table
from support import DATA, made_run, needs_data, planned, pool, read_csv


def curve(speedup, size, kind="strong"):
    study = planned(kind, pool(size))
    runs = [made_run(study, i, [point.fraction / speedup(point.devices)]) for i, point in enumerate(study.points)]
    return analyse_runs(study, runs).curves[0]


def amdahl(n):
    return 1 / (0.05 + 0.95 / n)


def gustafson(n):
    return n - 0.15 * (n - 1)


def communicating(n):
    return 1 / (0.02 + 0.98 / n + 0.01 * math.log2(n))


def test_each_law_gives_back_its_parameters():
    laws = fit_laws(curve(amdahl, 4))
    assert laws.serial_fraction == pytest.approx(0.05)
    assert laws.karp_flatt == pytest.approx({2: 0.05, 4: 0.05})
    assert laws.with_communication is None
    assert fit_laws(curve(gustafson, 4, "weak")).serial_fraction == pytest.approx(0.15)
    assert fit_laws(curve(communicating, 8)).with_communication == pytest.approx((0.02, 0.01))


@pytest.mark.parametrize("law", [amdahl, gustafson, communicating, float])
@pytest.mark.parametrize("size", [4, 8, 32])
def test_a_forecast_follows_whichever_law_holds(law, size):
    near, far = forecast(curve(law, size), [2 * size, 4 * size])
    assert near.speedup == pytest.approx(law(2 * size), rel=0.08)
    assert far.low <= law(4 * size) <= far.high


@pytest.mark.parametrize("law", [amdahl, gustafson, communicating, float])
def test_two_points_give_only_bounds(law):
    (ahead,) = forecast(curve(law, 2), [2, 8])
    assert ahead.speedup is None
    assert ahead.low <= law(8) <= ahead.high


@needs_data
def test_eight_published_gpus_are_predicted_from_four(tmp_path):
    rows = read_csv(DATA / "published/tensorflow_benchmarks.csv")
    rate = {(row["workload"], row["devices"]): float(row["samples_per_s"]) for row in rows}
    known = [f"{name},{n},{value}" for (name, n), value in rate.items() if n != "8" and (name, "8") in rate]
    (tmp_path / "t.csv").write_text("\n".join(["workload,devices,samples_per_s", *known]))
    study, imported = read_table(tmp_path / "t.csv", "weak", "gpu")
    pairs = [
        (forecast(each, [8])[0], rate[each.sweep.name, "8"] / rate[each.sweep.name, "1"])
        for each in analyse_runs(study, [], imported).curves
    ]
    assert len(pairs) == 27
    assert median(abs(ahead.speedup / truth - 1) for ahead, truth in pairs) < 0.04
    assert sum(ahead.low <= truth <= ahead.high for ahead, truth in pairs) >= 24
    assert median((ahead.high - ahead.low) / ahead.speedup for ahead, _ in pairs) <= 0.3
