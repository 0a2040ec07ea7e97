import random
from dataclasses import replace

import pytest

from gpuscale.analysis.explain import CAUSES
from gpuscale.analysis.intervals import Estimate
from gpuscale.analysis.study import analyse_runs
from gpuscale.report.verdict import cause_sentence
from support import made_run, planned, pool

WORK = 0.3
# What is planted, and by arithmetic what it adds to each cause on two GPUs. With a batch of 16 the stand-in takes
# one step an epoch, on one GPU or two; the ideal has half of it. One slow GPU of two is half in their mean.
PLANTS = {
    "--per-step 0.08": {"ideal": 0.04, "small-batch": 0.04},
    "--contention 0.05": {"contention": 0.05},
    "--straggler 0.06": {"contention": 0.03, "straggler": 0.03},
    "--communication 0.07": {"communication": 0.07},
}


@pytest.mark.parametrize("flags", [[flag] for flag in PLANTS] + [list(PLANTS)], ids=" ".join)
def test_planted_causes_are_measured(gpus, flags):
    said = gpus.study("--explain --epochs 4", f"--work {WORK} {' '.join(flags)}")
    measured = dict(zip((row["cause"] for row in gpus.rows("explain")), gpus.column("explain", "seconds"), strict=True))
    truth = {cause: sum(PLANTS[flag].get(cause, 0) for flag in flags) for cause in measured}
    truth["ideal"] += WORK / 2
    epoch_s = gpus.column("summary", "epoch_s")[1]
    assert len(measured) == 5
    assert measured == pytest.approx(truth, abs=0.05 * epoch_s)
    assert sum(measured.values()) == pytest.approx(epoch_s, abs=1e-5)
    assert "the largest loss is" in said


def breakdown(side_by_side, repeats, size=2):
    study = planned(devices=pool(size), counts=[1, size], explain=True, repeats=repeats)
    runs = []
    for repeat in range(repeats):
        runs += [made_run(study, point, [seconds] * 5, repeat) for point, seconds in enumerate([size, 1.2, 1])]
        for device in range(size):
            seconds, launched_s = side_by_side(device)
            runs.append(made_run(study, 3, seconds, repeat, group=repeat, device_ids=device, launched_s=launched_s))
    return analyse_runs(study, runs).breakdowns[0]


def test_the_worst_of_like_devices_is_not_taken_for_a_straggler():
    rng = random.Random(0)
    parts = [breakdown(lambda _: ([rng.gauss(1, 0.05)] * 5, 0), repeats=4, size=8) for _ in range(100)]
    # The largest of 8 lies 1.42 standard deviations above their mean: 0.07 s.
    assert sum(part.seconds["straggler"].value for part in parts) / 100 == pytest.approx(0, abs=0.01)


def test_only_epochs_in_which_all_were_training_count():
    part = breakdown(lambda device: ([1.5, 1.5, 1.5, 1, 1], 2) if device else ([1, 1, 1.5, 1.5, 1.5], 0), repeats=2)
    assert part.seconds["contention"].value == pytest.approx(0.5)


def test_an_uncertain_larger_loss_is_not_hidden_behind_a_certain_one():
    seconds = dict.fromkeys(CAUSES, Estimate(0, 0)) | {
        "small-batch": Estimate(1, 0.01),
        "communication": Estimate(2, 4),
    }
    said = cause_sentence(replace(breakdown(lambda _: ([1] * 5, 0), repeats=2), seconds=seconds))
    assert "stands out from the noise is small-batch" in said
    assert "communication looks larger" in said


def test_runs_that_never_overlapped_explain_nothing():
    part = breakdown(lambda device: ([1] * 5, 100 * device), repeats=2)
    assert not part.seconds
    assert "side by side" in part.obstacle
