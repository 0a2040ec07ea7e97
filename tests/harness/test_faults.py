"""Each fault strikes the real command; signals come at seeded random moments."""

import os
import pty
import random
import resource
import signal
import subprocess
import time

import psutil
import pytest

from support import alive, spawned, uuid, wait_until


def good_slots(machine):
    return sorted((row["devices"], row["repeat"]) for row in machine.rows("runs") if row["status"] == "ok")


ALL_SLOTS = [("1", "0"), ("1", "1"), ("2", "0"), ("2", "1")]


@pytest.mark.parametrize(
    ("fault", "status", "tries", "tail"),
    [("crash", "failed", 2, "planted crash"), ("oom", "oom", 1, "out of memory"), ("hang", "timeout", 2, "to hang")],
)
def test_a_failing_point_is_recorded_and_given_up_and_the_study_goes_on(gpus, fault, status, tries, tail):
    gpus.study("--repeats 4 --timeout 2", f"--fault {fault} --at 2", code=1)
    assert sorted(row["status"] for row in gpus.rows("runs")) == sorted(["ok"] * 4 + [status] * tries)
    assert gpus.column("summary", "epoch_s") == [0.1, None]
    assert tail in (gpus.out / "report.md").read_text()
    assert "<script>" not in (gpus.out / "report.html").read_text()


def test_a_study_in_which_only_the_cpu_baseline_ran_is_still_reported(gpus):
    gpus.run(
        "gpuscale", "strong", "--cpu-baseline", "--out=out", "--", "sh", "-c", 'test -z "$CUDA_VISIBLE_DEVICES"', code=1
    )
    assert [row["valid"] for row in gpus.rows("summary")] == ["1", "0", "0"]
    assert "Failed runs" in (gpus.out / "report.html").read_text()


def test_a_flood_of_bytes_that_are_not_text_harms_nothing(gpus):
    gpus.study("--gpus 0 --repeats 1 --epochs 4", "--fault flood --say output --work 0.2")
    assert gpus.column("summary", "epoch_s") == pytest.approx([0.2], abs=0.05)
    assert (gpus.out / "logs/0001.log").read_bytes().count(b"\x00\xff chatter\n") == 200_000


def test_what_a_finished_run_leaves_behind_is_ended(gpus):
    gpus.study("--gpus 0 --repeats 1", "--spawn pids")
    assert len(spawned(gpus)) == 2
    assert not alive(spawned(gpus))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_leaves_no_process_of_the_run_and_touches_no_other(gpus, number, seed):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            harness = gpus.start(*gpus.words("", "--spawn pids --work 0.3"), start_new_session=True)
            wait_until(lambda: len(spawned(gpus)) >= 2)
            time.sleep(random.Random(f"{number} {seed}").uniform(0, 4))
            os.killpg(harness.pid, number)
            wait_until(lambda: not alive(spawned(gpus)), seconds=5)
            harness.communicate()
            assert harness.returncode == (-number if number == signal.SIGKILL else 128 + number)
            assert not alive(spawned(gpus))
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_a_killed_keeper_leaves_no_trainer_beside_the_next_run(gpus):
    harness = gpus.start(*gpus.words("--gpus 0 --repeats 1", "--spawn pids --fault hang"))
    wait_until(lambda: len(spawned(gpus)) >= 2)
    time.sleep(1.5)
    psutil.Process(harness.pid).children()[0].kill()
    harness.communicate()
    assert not alive(spawned(gpus))
    assert [row["status"] for row in gpus.rows("runs")] == ["interrupted"]


def test_a_closed_terminal_ends_the_run(gpus):
    outer, inner = pty.openpty()
    words = gpus.words("", "--spawn pids --fault hang")
    harness = gpus.start(*words, stdout=None, stderr=None, preexec_fn=lambda: os.login_tty(inner))
    os.close(inner)
    wait_until(lambda: len(spawned(gpus)) >= 2)
    time.sleep(random.Random(0).uniform(0, 1))
    os.close(outer)
    wait_until(lambda: not alive(spawned(gpus)), seconds=5)
    assert harness.wait(10) == 128 + signal.SIGHUP
    assert [row["status"] for row in gpus.rows("runs")] == ["interrupted"]


@pytest.mark.parametrize("seed", range(3))
def test_resume_runs_exactly_what_a_kill_left_missing(gpus, seed):
    harness = gpus.start(*gpus.words("", "--work 0.25 --note notes"))
    wait_until((gpus.folder / "notes").exists)
    time.sleep(random.Random(seed).uniform(0, 2))
    harness.kill()
    harness.communicate()
    time.sleep(0.5)
    kept, launched = (gpus.out / "runs.csv").read_text(), len(gpus.notes())
    done = len(good_slots(gpus))
    for name in ("runs", "epochs", "gpu"):
        with (gpus.out / f"{name}.csv").open("a") as file:
            file.write("99,0.12")
    gpus.run("gpuscale", "resume", gpus.out, cwd="/")
    assert (gpus.out / "runs.csv").read_text().startswith(kept)
    assert good_slots(gpus) == ALL_SLOTS
    assert len(gpus.notes()) == launched + 4 - done
    assert gpus.column("summary", "speedup") == pytest.approx([1, 2])


def test_resume_refuses_other_hardware_and_adds_nothing_to_a_whole_study(gpus):
    gpus.study("--repeats 1")
    gpus.run("gpuscale", "resume", gpus.out)
    assert len(gpus.rows("runs")) == 2
    gpus.env["NCCL_P2P_DISABLE"] = "1"
    assert "NCCL_P2P_DISABLE was unset" in gpus.run("gpuscale", "resume", gpus.out, code=2)
    gpus.env["FAKE_NVML_MIXED"] = "1"
    assert "not the hardware" in gpus.run("gpuscale", "resume", gpus.out, code=2)


def test_a_second_harness_on_a_folder_is_refused(gpus):
    harness = gpus.start(*gpus.words("", "--fault hang --note notes"))
    wait_until((gpus.folder / "notes").exists)
    try:
        assert "Another gpuscale" in gpus.run("gpuscale", "resume", gpus.out, code=2)
        assert "already exists" in gpus.study(code=2)
    finally:
        harness.terminate()
    harness.communicate()
    assert len(gpus.notes()) == 1


def test_a_lost_gpu_stops_the_study_and_resume_finishes_it(gpus):
    harness = gpus.start(*gpus.words("", "--work 0.3 --note notes"))
    wait_until(lambda: (gpus.folder / "notes").exists() and good_slots(gpus))
    time.sleep(random.Random(0).uniform(0, 0.5))
    (lost := gpus.folder / f"{uuid(0)}.lost").touch()
    said = harness.communicate()[1]
    assert harness.returncode == 1
    assert f"GPU 0 ({uuid(0)}) is lost" in said and "gpuscale resume" in said
    lost.unlink()
    gpus.run("gpuscale", "resume", gpus.out)
    assert good_slots(gpus) == ALL_SLOTS


def test_a_full_disk_stops_the_study_and_loses_nothing(gpus):
    harness = gpus.start(*gpus.words("", "--work 0.3 --note notes"))
    wait_until(lambda: (gpus.folder / "notes").exists() and good_slots(gpus))
    done = good_slots(gpus)
    # A limit on file size fails a write part of the way through, as a full disk does.
    room = (gpus.out / "gpu.csv").stat().st_size + random.Random(0).randrange(1, 200)
    resource.prlimit(harness.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    said = harness.communicate()[1]
    assert harness.returncode == 1
    assert "Cannot write" in said and "gpuscale resume" in said and "Traceback" not in said
    assert set(done) <= set(good_slots(gpus))
    gpus.run("gpuscale", "resume", gpus.out)
    assert good_slots(gpus) == ALL_SLOTS


def test_no_secret_or_home_directory_reaches_the_folder(cores):
    secrets = {"HF_TOKEN": "hf_abcdef123456", "WANDB_API_KEY": "0123456789abcdef", "DB": "pg://me:hunter22@db/x"}
    (cores.folder / "link").symlink_to(cores.folder)
    cores.env |= secrets | {"HOME": str(cores.folder / "link")}
    script = 'env; echo "$0" >> received; test -e mended'
    words = ["--counts=1", "--repeats=1", "--out=out", "--", "sh", "-c", script, secrets["HF_TOKEN"]]
    cores.run("gpuscale", "strong", *words, code=1)
    (cores.folder / "mended").touch()
    cores.run("gpuscale", "resume", "out")
    assert (cores.folder / "received").read_text().split() == [secrets["HF_TOKEN"]] * 2
    everything = b"".join(path.read_bytes() for path in cores.out.rglob("*") if path.is_file())
    assert b"HF_TOKEN=" in everything
    assert not [text for text in (*secrets.values(), "hunter22", str(cores.folder)) if text.encode() in everything]


@pytest.mark.parametrize("name", ["runs", "epochs", "gpu"])
def test_a_damaged_file_is_named_with_its_line(gpus, name):
    gpus.study("--repeats 1")
    lines = (gpus.out / f"{name}.csv").read_text().splitlines(keepends=True)
    (gpus.out / f"{name}.csv").write_text("".join([*lines[:2], "x" + lines[2], *lines[3:]]))
    assert f"{name}.csv, line 3" in gpus.run("gpuscale", "report", gpus.out, code=2)
