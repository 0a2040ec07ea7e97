import json

import pytest

from gpuscale.analysis.study import analyse_runs
from gpuscale.check import judge
from gpuscale.check.probe import Probe
from gpuscale.measure.records import EpochRow
from gpuscale.plan.options import from_tables
from gpuscale.plan.planner import make_job, plan
from support import ROOT, TRAINER, made_run, pool


def checked(machine, smi, trainer="", code=0):
    """The result of each check, on the fake driver and a fake nvidia-smi."""
    (machine.folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{smi}'\n")
    (machine.folder / "nvidia-smi").chmod(0o755)
    machine.env["PATH"] = f"{machine.folder}:{machine.env['PATH']}"
    words = ["--gpus=0", "--seconds=6", "--out=out", "--", *TRAINER, "--work=0.05", *trainer.split()]
    machine.run("gpuscale", "check", *words, code=code)
    rows = [line.split(" | ") for line in (machine.out / "check.md").read_text().splitlines() if line.startswith("| ")]
    return {row[0][2:].split()[0]: row[1] for row in rows[2:]}


def test_without_a_gpu_make_gpu_check_says_so(cores):
    assert "There is no GPU to check" in cores.run("make", "gpu-check", cwd=ROOT, code=2)


def test_agreeing_measurements_pass(gpus):
    results = checked(gpus, "88, 1000, 203.5")
    assert len(results) == 7
    assert set(results.values()) == {"pass"}


def test_each_disagreement_fails_and_what_is_not_reported_is_skipped(gpus):
    gpus.env["FAKE_NVML_COUNTER"] = "120"
    results = checked(gpus, "40, 4000, [N/A]", code=1)
    assert [results[name] for name in ("util_pct", "memory_mb", "power_w", "energy")] == [
        "FAIL",
        "FAIL",
        "skipped",
        "FAIL",
    ]


def test_the_built_in_trainer_is_timed_beside_plain_keras(gpus):
    """Stand-ins in the working directory take the place of both, with the plain one three times as slow."""
    facts = {"name": "d", "generated": False, "fingerprint": "0", "samples": 64}
    (gpus.folder / "gpuscale_model").mkdir()
    (gpus.folder / "gpuscale_model/__init__.py").touch()
    for module, work in {"__main__": "0.05", "plain": "0.15"}.items():
        (gpus.folder / f"gpuscale_model/{module}.py").write_text(
            "import os, sys\nassert '--data=d' in sys.argv\n"
            f"print({json.dumps(facts)!r}) if 'prepare' in sys.argv else "
            f"os.execv(sys.executable, {[*TRAINER, '--work', work]})"
        )
    gpus.run("gpuscale", "check", "--data=d", "--backend=jax", "--seconds=2", "--out=out")
    outcome = (gpus.out / "check.md").read_text()
    assert outcome.count("3.00× the fastest plain version") == 2
    assert "| plain Keras on jax | measured | 6,667 images/s" in outcome


def test_a_trainer_that_dies_is_quoted(gpus):
    assert "planted crash" in gpus.run("gpuscale", "check", "--", *TRAINER, "--fault=crash", code=1)


@pytest.mark.parametrize(("cost", "result"), [(0.003, "pass"), (0.03, "FAIL")])
def test_the_samplers_cost_is_measured_between_windows(cost, result):
    epochs = [EpochRow(0, i, False, i + 0.1, 0.5 * (1 + cost * (i % 2))) for i in range(10)]
    outcome = judge.sampler_effect(Probe("gpu", 10, epochs, switches=list(range(11))))
    assert outcome.result == result
    assert f"{cost:+.2%}" in outcome.evidence


def test_the_trainer_is_held_against_the_fastest_plain_version_that_ran():
    names = ["gpuscale on jax", *(judge.PLAIN + name for name in ("jax", "torch", "tensorflow"))]
    request = from_tables("t", [], {"kind": "strong", "command": ["x"]}, [{"name": name} for name in names], {})
    study = plan(request, list(map(make_job, request.sweeps)), pool(1))
    analysis = analyse_runs(study, [made_run(study, point, [seconds]) for point, seconds in enumerate([1, 5, 3])])
    outcomes = list(judge.throughputs(analysis))
    assert "3.00× the fastest plain" in outcomes[0].evidence
    assert [outcome.result for outcome in outcomes] == ["measured"] * 3 + ["skipped"]
