import json
import os
import re
import shlex
import signal
import sys
from importlib.util import find_spec

import pytest

from support import ROOT, alive, spawned, uuid, wait_until

GPUS = ("salloc", "--quiet", "--nodes=2", "--gres=gpu:2")
CORES = ("salloc", "--quiet", "--nodes=2")
BOTH_NODES = [uuid(number) for number in (0, 1, 100, 101)]
CLOCK_AHEAD = """
import os, time
if os.environ.get("SLURMD_NODENAME") == "n2":
    time.time = lambda real=time.time: real() + 3600
"""


def slots(cluster):
    return sorted((int(row["devices"]), int(row["repeat"])) for row in cluster.rows("runs") if row["status"] == "ok")


def test_a_stand_in_scales_over_two_nodes_with_telemetry_from_both(cluster):
    (cluster.folder / "sitecustomize.py").write_text(CLOCK_AHEAD)
    cluster.env["PYTHONPATH"] = str(cluster.folder)
    words = cluster.words(
        "--slurm --repeats 1 --epochs 5", "--work 2 --straggler 0.001 --note notes {rank} {address}:{port}"
    )
    cluster.run(*GPUS, *(word for word in words if word != "-S"))
    runs = {int(row["devices"]): row for row in cluster.rows("runs")}
    assert {count: row["nodes"] for count, row in runs.items()} == {1: "n1", 2: "n1", 4: "n1 n2"}
    assert cluster.column("summary", "speedup") == pytest.approx([1, 2, 4], rel=0.01) and not cluster.codes()
    assert max(cluster.column("epochs", "start_s")) < 20
    assert set(cluster.column("epochs", "samples")) == {1000}
    assert all(util > 60 for util in cluster.column("summary", "util_pct"))
    samples = {(row["node"], row["uuid"]) for row in cluster.rows("gpu") if row["run"] == runs[4]["run"]}
    assert samples == set(zip(["n1", "n1", "n2", "n2"], BOTH_NODES, strict=True))
    assert (
        {row["node"] for row in cluster.rows("cpu")} == {"n1", "n2"} >= {row["node"] for row in cluster.rows("epochs")}
    )
    assert "node boundary" in (cluster.out / "plots/strong-speedup.svg").read_text()

    first, second = sorted((n for n in cluster.notes() if n["env"]["GPUSCALE_NODES"] == "2"), key=lambda n: n["rest"])
    assert [first["rest"][0], second["rest"][0]] == ["0", "1"] and first["rest"][1] == second["rest"][1]
    assert second["env"]["CUDA_VISIBLE_DEVICES"] == ",".join(BOTH_NODES[2:])
    assert second["env"]["JAX_COORDINATOR_ADDRESS"] == second["rest"][1]
    config = json.loads(second["env"]["TF_CONFIG"])
    assert len(set(config["cluster"]["worker"])) == 2 and config["task"]["index"] == 1


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_built_in_trainer_on_two_workers_ends_with_equal_weights(cluster, backend):
    options = f"--workload flood-semi --backend {backend} --counts 2 --fraction 0.125 --batch 4 --repeats 1 --epochs 1"
    cluster.run(*CORES, "gpuscale", "strong", "--slurm", "--out=out", *options.split())
    log = (cluster.out / "logs/0001.log").read_text()
    (first,), (second,) = (re.findall(rf"^{mark}Weights (\w+)", log, re.M) for mark in ("", r"\[n2\] "))
    assert first == second
    assert cluster.column("epochs", "samples") == [24, 24]
    # Two replicas in one process round as two workers do. One replica does not, and Adam soon magnifies that.
    alone = f"train flood-semi --backend {backend} --fraction 0.125 --batch 4 --passes 1 --epochs 2 --no-save"
    losses = re.findall(r" loss (\S+)", cluster.run("gpuscale-model", *alone.split(), "--devices=2"))
    assert cluster.column("epochs", "loss") == pytest.approx(list(map(float, losses)), abs=0.01)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_torchrun_finds_its_nodes_by_itself(cluster):
    command = ["torchrun", ROOT / "docs/examples/torch_ddp.py", "--epochs={epochs}"]
    cluster.env |= {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1"}
    cluster.run(
        *CORES,
        "gpuscale",
        "strong",
        *["--slurm", "--counts", "2", "--repeats", "1", "--epochs", "1", "--out", "out", "--"],
        *command,
    )
    assert cluster.column("epochs", "samples") == [8192, 8192]


def test_a_killed_worker_ends_its_run_on_both_nodes_and_the_study_goes_on(cluster):
    stuck = 'test "$GPUSCALE_NODES" = 1 && exec "$@"; echo $$ >> pids; exec sleep 600'
    words = cluster.words("--slurm --counts 1,4 --repeats 1")
    at = words.index("--") + 1
    harness = cluster.start(*GPUS, *words[:at], "sh", "-c", stuck, "sh", *words[at:])
    wait_until(lambda: len(spawned(cluster)) == 2)
    os.kill(spawned(cluster)[1], signal.SIGKILL)
    wait_until(lambda: not alive(spawned(cluster)), 5)
    harness.communicate(timeout=60)
    assert harness.returncode == 1
    outcomes = {row["devices"]: (row["status"], row["exit_code"]) for row in cluster.rows("runs")}
    assert outcomes == {"1": ("ok", "0"), "4": ("failed", "-9")}


def test_a_cancelled_study_keeps_its_runs_and_resumes_on_like_nodes(cluster):
    script = shlex.join(map(str, cluster.words("--slurm --counts 1,4", "--work 1.2 --spawn pids")))
    job = cluster.run("sbatch", "--parsable", *GPUS[2:], f"--wrap=exec {script}").strip()
    wait_until(lambda: (cluster.out / "logs/0003.log").exists() and len(spawned(cluster)) > 6)
    cluster.run("scancel", job)
    wait_until(lambda: not cluster.run("squeue", "--noheader").strip())
    assert not alive(spawned(cluster))
    assert [row["status"] for row in cluster.rows("runs")] == ["ok", "ok", "interrupted"]
    assert "gpuscale resume" in (cluster.folder / f"slurm-{job}.out").read_text()

    assert "inside an allocation" in cluster.run("gpuscale", "resume", "out", code=2)
    assert "lacks 2 nodes with 2 GPUs" in cluster.run(*CORES, "--gres=gpu:1", "gpuscale", "resume", "out", code=2)
    cluster.env["FAKE_NVML_NODE_STEP"] = "200"  # The second node now has other GPUs of the same model.
    cluster.run(*GPUS, "gpuscale", "resume", "out")
    assert slots(cluster) == [(1, 0), (1, 1), (4, 0), (4, 1)] and len(cluster.rows("runs")) == 5
    assert cluster.column("summary", "speedup") == pytest.approx([1, 4])


def test_nothing_is_left_when_the_harness_is_killed(cluster):
    words = cluster.words("--slurm --counts 4", "--fault hang --spawn pids")
    job = cluster.start(*GPUS, "sh", "-c", '"$@" & echo $! > harness; sleep 60', "sh", *words)
    wait_until(lambda: len(spawned(cluster)) == 4)
    os.kill(int((cluster.folder / "harness").read_text()), signal.SIGKILL)
    wait_until(lambda: not alive(spawned(cluster)), 5)
    assert job.poll() is None  # It was not the end of the allocation that cleared up.
    job.send_signal(signal.SIGHUP)
    job.wait()


def test_a_dry_run_shows_each_step_and_only_assigned_gpus_count(cluster):
    said = cluster.run(*CORES, "--gres=gpu:1", *cluster.words("--slurm --dry-run", "{devices} {rank}"))
    steps = [line for line in said.splitlines() if line.startswith("srun ")]
    assert [step.split()[1] for step in steps] == ["--nodelist=n1", "--nodelist=n1,n2"]
    assert steps[1].endswith("trainer.py 2 '{rank}'") and not cluster.out.exists()
    assert "use 4" in cluster.run(*GPUS, *cluster.words("--slurm --counts 1,3"), code=2)


def test_the_sbatch_script_runs_a_study_with_control_runs_and_long_output(cluster):
    chatty = ["sh", "-c", f'{sys.executable} -c "print(\'$GPUSCALE_RANK\' * 5000)"; exec "$@"', "sh"]
    words = cluster.words("--counts 1,4 --explain --epochs 8", "--work 0.8 --communication 0.2 {batch} {fraction}")
    at = words.index("--") + 1
    cluster.run(
        "sbatch", "--wait", "--gpus-per-node=2", ROOT / "experiments/cluster.sbatch", *words[2:at], *chatty, *words[at:]
    )
    seconds = {row["cause"]: float(row["seconds"]) for row in cluster.rows("explain")}
    assert (seconds["ideal"], seconds["communication"]) == pytest.approx((0.2, 0.2), abs=0.01)
    (run, *_) = (row["run"] for row in cluster.rows("runs") if row["nodes"] == "n1 n2")
    assert set((cluster.out / f"logs/{run:0>4}.log").read_text().splitlines()) >= {"0" * 5000, "[n2] " + "1" * 5000}
