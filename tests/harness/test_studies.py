"""The real command, the real pynvml over a fake driver, and a stand-in trainer."""

import json
import os
import pty
import shlex
import shutil
import sys

import pytest

from support import BIN, ROOT, TRAINER, needs_two_cores, uuid


@pytest.mark.skipif(not (BIN.parent / ".run").exists(), reason="needs the environment that make creates")
def test_make_measures_a_known_law_on_two_gpus(gpus):
    gpus.env["FAKE_NVML_GPUS"] = "4"
    trainer = shlex.join([*TRAINER, "--work", "0.5", "--serial", "0.2", "--note", str(gpus.folder / "notes")])
    arguments = f"ARGS=--out {gpus.out} --repeats 2 --epochs 4 --price 3.6 -- {trainer}"
    said = gpus.run(
        "make", "-o", f"{BIN.parent}/.run", f"VENV={BIN.parent}", "strong-scaling", "GPUS=0 1", arguments, cwd=ROOT
    )
    assert str(gpus.out / "report.html") in said
    assert {note["env"]["CUDA_VISIBLE_DEVICES"] for note in gpus.notes()} == {uuid(0), f"{uuid(0)},{uuid(1)}"}
    assert gpus.column("summary", "speedup") == pytest.approx([1, 1 / 0.6])
    assert gpus.column("summary", "energy_j") == pytest.approx([200 * 0.5, 2 * 200 * 0.3], rel=0.05)
    assert gpus.column("summary", "cost") == pytest.approx([0.0005, 0.0006])
    assert all(65 < pct <= 90 for pct in gpus.column("summary", "util_pct"))
    readings = {(row["uuid"], row["memory_mb"], row["power_w"], row["temperature_c"]) for row in gpus.rows("gpu")}
    assert readings == {(uuid(0), "1000", "200", "60"), (uuid(1), "1000", "200", "61")}
    assert gpus.rows("cpu") and not gpus.codes()


@pytest.mark.xdist_group("timed")
@pytest.mark.parametrize("say", ["events", "output"])
def test_a_speedup_is_recovered_despite_slow_start_up_and_first_epoch(gpus, say):
    said = gpus.study("--epochs 4", f"--say {say} --work 0.8 --serial 0.25 --startup 0.5 --first 0.5")
    assert gpus.column("summary", "speedup")[1] == pytest.approx(1.6, rel=0.02)
    assert min(gpus.column("runs", "startup_s")) >= 0.5
    assert ("include validation and checkpoints" in said) == (say == "output")


def test_a_silent_command_is_timed_whole_and_gets_no_batch_it_never_saw(gpus):
    said = gpus.run("gpuscale", "strong", "--repeats", "1", "--out", "out", "--", "sleep", "0.3")
    assert "Start-up is included" in said
    assert gpus.codes() >= {"no-epochs"}
    assert min(gpus.column("summary", "epoch_s")) >= 0.3
    assert gpus.column("runs", "batch") == gpus.column("summary", "batch") == [None, None]


def test_a_program_that_buffers_its_output_is_still_read_as_it_comes(cores):
    script = "import time\nfor n in range(4): print('epoch', n); time.sleep(0.2)"
    cores.run("gpuscale", "strong", "--counts=1", "--repeats=1", "--out=out", "--", sys.executable, "-I", "-c", script)
    assert cores.column("summary", "epoch_s") == pytest.approx([0.2], abs=0.08)


def test_weak_measures_both_sweeps_and_their_shared_point_once(gpus):
    gpus.study("--repeats 1", "--exponent 2", kind="weak")
    assert len(gpus.rows("runs")) == 5
    assert gpus.column("summary", "speedup")[:2] == pytest.approx([1, 1])  # 2 x T(1) / T(2) = 2 x 0.25 / 0.5
    assert gpus.column("summary", "exponent")[2] == pytest.approx(2)
    assert "superlinear-growth" in gpus.codes()


def test_a_command_that_ignores_the_fraction_gets_no_weak_speedup(gpus):
    gpus.study("--repeats 1", "--fault all-data", kind="weak", code=1)
    assert "work-mismatch" in gpus.codes()
    assert gpus.column("summary", "speedup")[1] is None


def test_placeholders_are_filled_and_numbers_are_positions_in_the_inherited_list(gpus):
    gpus.env |= {"FAKE_NVML_GPUS": "8", "CUDA_VISIBLE_DEVICES": f"4, {uuid(6)[:12]},5"}
    words = "{devices} {batch} {device_batch} {fraction} {epochs} {seed} {other} $HOME;"
    gpus.study("--gpus 2,1 --repeats 1 --cpu-baseline --seed 7", f"--note notes {words}")
    assert {note["env"]["CUDA_VISIBLE_DEVICES"]: " ".join(note["rest"]) for note in gpus.notes()} == {
        "": "1 16 16 1.0 3 7 {other} $HOME;",
        uuid(5): "1 16 16 1.0 3 7 {other} $HOME;",
        f"{uuid(5)},{uuid(6)}": "2 16 8 1.0 3 7 {other} $HOME;",
    }
    baseline = gpus.rows("summary")[0]
    assert (baseline["devices"], baseline["device_kind"], baseline["efficiency"]) == ("0", "cpu", "")


def test_numeric_ids_come_with_the_order_that_makes_them_true(gpus):
    gpus.study("--gpus 1 --repeats 1 --numeric-ids", "--note notes")
    (note,) = gpus.notes()
    assert (note["env"]["CUDA_VISIBLE_DEVICES"], note["env"]["CUDA_DEVICE_ORDER"]) == ("1", "PCI_BUS_ID")


@needs_two_cores
def test_without_gpus_runs_are_pinned_and_called_cores(cores):
    said = cores.study("--repeats 1 --counts 1,2", "--note notes")
    assert sorted(len(note["cores"]) for note in cores.notes()) == [1, 2]
    assert "2 CPU cores are 2.00× as fast" in said
    assert {row["device_kind"] for row in cores.rows("summary")} == {"cpu"}


def test_what_an_old_driver_lacks_is_empty(gpus, drivers):
    gpus.env |= {"LD_LIBRARY_PATH": str(drivers / "OLD"), "FAKE_NVML_LACKS": "util temperature"}
    gpus.study("--gpus 0 --repeats 1", "--work 0.3")
    kinds = {(row["util_pct"], row["energy_j"], row["memory_mb"], row["clock_reasons"]) for row in gpus.rows("gpu")}
    assert kinds == {("", "", "1500", "0")}
    assert gpus.column("summary", "energy_j") == pytest.approx([200 * 0.3])
    assert gpus.column("summary", "util_pct") == [None]


@pytest.mark.parametrize(
    ("fault", "code"), [("idle", "idle-gpu"), ("mismatch", "device-mismatch"), ("nan", "non-finite-loss")]
)
def test_an_invalid_point_fails_the_study_and_gets_no_speedup(gpus, fault, code):
    assert code in gpus.study("--repeats 1 --warmup 0", f"--fault {fault} --at 2 --work 0.6 --serial 1", code=1)
    assert gpus.column("summary", "speedup") == [1, None]


def test_the_state_of_the_gpus_reaches_the_findings(gpus):
    gpus.env["FAKE_NVML_MIXED"] = "1"
    (gpus.folder / f"{uuid(0)}.hot").touch()
    (gpus.folder / f"{uuid(1)}.shared").touch()
    gpus.study("--repeats 1")
    assert gpus.codes() == {"throttled", "shared-gpu", "mixed-gpus"}
    assert "Other Fake GPU" in gpus.run("gpuscale", "devices")


def test_precision_stops_when_reached_or_says_that_the_budget_ran_out(gpus):
    assert "Every ratio is within ±2%" in gpus.study("--repeats 3 --precision 2%", "--work 0.02")
    assert len(gpus.rows("runs")) == 6
    shutil.rmtree(gpus.out)
    assert "budget ran out" in gpus.study("--repeats 3 --precision 0.00001% --budget 3", "--work 0.02 --say output")
    assert sum(gpus.column("runs", "wall_s")[6:]) < 3


def test_a_terminal_shows_the_epoch_and_the_time_left(gpus):
    outer, inner = pty.openpty()
    gpus.env |= {"TERM": "xterm", "COLUMNS": "120"}
    gpus.start(*gpus.words("--gpus 0 --epochs 5", "--work 0.3"), stderr=inner).communicate()
    screen = os.read(outer, 1 << 16).decode()
    assert "[2/2] trainer.py on 1 GPU, 100% of the data: epoch" in screen
    assert "left" in screen


def test_by_default_results_and_plots_lie_apart_and_deleted_plots_come_back(gpus):
    gpus.run("gpuscale", "strong", "--repeats=1", "--", *TRAINER)
    (folder,) = (gpus.folder / "results").glob("strong-*")
    shutil.rmtree(gpus.folder / "plots")
    gpus.run("gpuscale", "report", folder)
    assert (gpus.folder / "plots" / folder.name / "strong-speedup.svg").exists()
    assert f"(../../plots/{folder.name}/strong-speedup.png)" in (folder / "report.md").read_text()


def test_a_moved_folder_reports_again_without_a_driver_or_a_framework(gpus, cores):
    gpus.study()
    before = {name: (gpus.out / name).read_bytes() for name in ("summary.csv", "report.md", "report.html")}
    moved = gpus.out.rename(gpus.folder / "moved")
    for name in before:
        (moved / name).unlink()
    script = "import sys; from pathlib import Path; from gpuscale.reports import publish; publish(Path('moved'))\n"
    cores.run(sys.executable, "-c", script + "assert not {'keras', 'tensorflow', 'jax', 'torch'} & set(sys.modules)")
    assert {name: (moved / name).read_bytes() for name in before} == before
    assert json.loads((moved / "study.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("strong --gpus 0,2", 'There is no GPU 2: this machine has 2. Use --gpus "0 1"'),
        (f"strong --gpus 0,{uuid(0)}", "twice"),
        ("strong --batch 7", "--batch 7 does not divide among 2 GPUs. Use 6 or 8."),
        ("weak --fractions 0.5,1.5", "1.5 is outside (0, 1]"),
        ("weak --fractions 0.01,1", "less than one batch"),
        ("strong --data nowhere", "nowhere is not a folder"),
        ("strong --workload floods", "'floods' is not one of"),
        ("strong --backend mxnet", "'mxnet' is not one of"),
        ("strong --out taken", "never overwritten"),
        ("strong -- train.py", "-- python train.py"),
        ("run typo.toml", "unknown key repeat"),
        ("report taken", "not a results folder"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(gpus, words, message):
    (gpus.folder / "taken").mkdir()
    (gpus.folder / "taken/mine").write_text("precious")
    (gpus.folder / "typo.toml").write_text('repeat = 2\n[[sweep]]\nkind = "strong"')
    before = sorted(gpus.folder.rglob("*"))
    (line,) = gpus.run("gpuscale", *words.split(), code=2).splitlines()
    assert message in line
    assert sorted(gpus.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({"FAKE_NVML_INIT": "9"}, "driver is not loaded"), ({"CUDA_VISIBLE_DEVICES": "-1"}, "leaves 0 of 2 GPUs visible")],
)
def test_a_missing_gpu_is_explained_with_a_command_that_works(gpus, variables, cause):
    gpus.env |= variables
    said = gpus.run("gpuscale", "strong", "--gpus", "0 1", code=2)
    assert cause in said
    assert "make strong-scaling" in said
