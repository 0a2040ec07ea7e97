import json
import sys

import numpy as np
import pytest

from support import needs_two_cores

PREDICT = """
import sys, pathlib, numpy as np
from gpuscale_model import saved
pixels = np.random.default_rng(0).integers(0, 256, (2, 750, 1000, 3), np.uint8)
np.save(sys.argv[1], np.asarray(saved.load(pathlib.Path("model"))(pixels)))
"""


def without_tensorflow(machine):
    (machine.folder / "hide").mkdir()
    (machine.folder / "hide/tensorflow.py").write_text("raise ImportError('TensorFlow is not installed')")
    machine.env["PYTHONPATH"] = str(machine.folder / "hide")


@needs_two_cores
def test_both_trainers_run_through_the_harness_and_the_report_says_generated(cores):
    options = "--counts 2 --fraction 0.125 --batch 4 --repeats 1 --epochs 1 --dtype float32 --out out"
    said = cores.run("gpuscale", "strong", *options.split())
    samples = {row["run"]: row["samples"] for row in cores.rows("epochs") if row["validation_s"] and row["loss"]}
    runs = {row["workload"]: (samples[row["run"]], row["devices_used"]) for row in cores.rows("runs")}
    assert runs == {"flood-supervised": ("8", "2"), "flood-semi": ("24", "2")}
    assert "xla=False tf32=False" in cores.rows("runs")[0]["setup"]
    assert "generated" in said and "generated" in (cores.out / "report.md").read_text()
    assert "oneDNN" not in said


def test_profile_writes_a_trace_in_a_run_that_is_not_timed(cores):
    options = "--workload flood-supervised --counts 1 --fraction 0.125 --repeats 1 --epochs 1 --profile --out out"
    cores.run("gpuscale", "strong", *options.split())
    assert sorted(row["role"] for row in cores.rows("runs")) == ["point", "profile"]
    assert cores.column("summary", "runs") == [1]
    assert [path for path in cores.out.glob("profile/**/*.xplane.pb") if path.stat().st_size]


def test_jax_learns_without_tensorflow_and_its_model_loads_on_both(cores):
    without_tensorflow(cores)
    options = "--backend jax --fraction 0.25 --epochs 6 --passes 1 --augment none --out model"
    said = cores.run("gpuscale-model", "train", "flood-supervised", *options.split())
    losses = [float(line.split()[3]) for line in said.splitlines() if line.startswith("Epoch")]
    assert losses[-1] < losses[0] / 2
    assert len(json.loads((cores.folder / "model/model.json").read_text())["split"]["train"]) == 16
    assert "never overwritten" in cores.run("gpuscale-model", "train", "flood-supervised", "--out=model", code=2)
    for backend in ("jax", "tensorflow"):
        cores.env["KERAS_BACKEND"] = backend
        cores.run(sys.executable, "-c", PREDICT, backend)
        cores.env.pop("PYTHONPATH", None)
    assert np.load(cores.folder / "jax.npy") == pytest.approx(np.load(cores.folder / "tensorflow.npy"), abs=1e-3)


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_mixed_precision_trains(cores, backend):
    options = f"--backend {backend} --dtype mixed --fraction 0.04 --batch 2 --devices 2 --epochs 1 --passes 1 --no-save"
    said = cores.run("gpuscale-model", "train", "flood-semi", *options.split())
    assert 0 < float(said.split("loss ")[1].split()[0]) < 10


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_trainer_given_a_gpu_never_falls_back_to_the_cpu(gpus, backend):
    options = f"--workload flood-supervised --backend {backend} --gpus 0 --no-cpu-baseline --repeats 1 --out out"
    assert "sees 0 of the 1 GPUs" in gpus.run("gpuscale", "strong", *options.split(), code=1)
    assert gpus.column("summary", "epoch_s") == [None]
