"""Studies with a known truth, through the real schedule and analysis. `python tests/simulation.py` prints the table."""

import random
from collections import Counter

from gpuscale.analysis.scaling import Curve, measure_points
from gpuscale.analysis.study import analyse_runs
from gpuscale.plan.rounds import Schedule
from support import made_run, planned, pool

STUDIES = 2000
CASES = [(shape, noise) for shape in ("normal", "skewed") for noise in (0.01, 0.02, 0.05)] + [("drift", 0.01)]
CASES += [("uneven", 0.02)]
DRIFT_PER_ROUND = 0.01


def true_s(devices):
    return 10 * (0.1 + 0.9 / devices)


def simulate(shape, noise, adaptive):
    """Shares over studies of 2, 3 and 4 points. An adaptive one has the machine time of 10 launches a point."""
    rng, tally = random.Random(f"{shape} {noise} {adaptive}"), Counter()
    for number in range(STUDIES):
        devices = pool(2 ** (1 + number % 3))
        ten_s = 10 * sum(true_s(2**power) for power in range(2 + number % 3))
        study = planned(devices=devices, seed=number, **{"precision": 0.02, "budget": ten_s} if adaptive else {})
        runs, levels = _launch(study, shape, noise, rng)
        analysis = analyse_runs(study, runs)
        curve, level = analysis.curves[0], sum(levels) / len(levels)
        for point in curve.points:
            tally["times"] += 1
            tally["times covered"] += point.epoch_s.low <= true_s(point.devices) * level <= point.epoch_s.high
            if point.devices > 1:
                speedup = curve.speedup(point)
                tally["ratios"] += 1
                tally["ratios covered"] += speedup.low <= true_s(1) / true_s(point.devices) <= speedup.high
        tally["warned"] += any(finding.severity != "note" for finding in analysis.findings)
        tally["precise"] += not curve.imprecise(0.02)
        tally["machine time"] += sum(run.epoch_s for run in runs) / ten_s
    return {
        "times": tally["times covered"] / tally["times"],
        "ratios": tally["ratios covered"] / tally["ratios"],
        **{key: tally[key] / STUDIES for key in ("warned", "precise", "machine time")},
    }


def _launch(study, shape, noise, rng):
    runs, levels = [], []
    schedule = Schedule(study, lambda: Curve(study.sweeps[0], "gpu", measure_points(study, runs)).imprecise(0.02))
    for point, repeat in schedule:
        levels.append(1 + DRIFT_PER_ROUND * len(runs) / len(study.points) * (shape == "drift"))
        error = rng.expovariate(1) - 1 if shape == "skewed" else rng.gauss()
        error *= 3 if shape == "uneven" and point == len(study.points) - 1 else 1
        seconds = true_s(study.points[point].devices) * levels[-1] * (1 + noise * error)
        jitter = [rng.gauss(0, noise) for _ in range(5)]
        runs.append(made_run(study, point, [seconds * (1 + each - sum(jitter) / 5) for each in jitter], repeat))
        schedule.record((point, repeat), "ok", seconds)
    return runs, levels


if __name__ == "__main__":
    for shape, noise in CASES:
        for adaptive in (False, True):
            shares = " | ".join(f"{share:.1%}" for share in simulate(shape, noise, adaptive).values())
            print(f"| {shape}, {noise:.0%} | {'adaptive' if adaptive else '3'} | {shares} |", flush=True)
