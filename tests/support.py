"""Shared by the tests: paths, the real command on a fake machine, and made-up studies."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from PIL import Image

from gpuscale.analysis.runs import Run
from gpuscale.measure.records import EpochRow, RunRow
from gpuscale.plan.options import from_command_line
from gpuscale.plan.planner import make_job, plan
from gpuscale.plan.study import Device, Pool

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TRAINER = [sys.executable, "-S", str(ROOT / "tests/fakes/trainer.py")]
DATA = Path(os.environ.get("GPUSCALE_TEST_DATA", ROOT.parent / "shared/data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set GPUSCALE_TEST_DATA to the real images and tables")
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def uuid(number):
    return f"GPU-a{number:07x}-0000-0000-0000-{number:012}"


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_image(path, colour=(200, 100, 50), mode="RGB", size=(40, 30)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).convert(mode).save(path)
    return path


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def spawned(machine):
    path = machine.folder / "pids"
    return list(map(int, path.read_text().split())) if path.exists() else []


def alive(pids):
    return [p.pid for p in psutil.process_iter(["status"]) if p.pid in pids and p.info["status"] != "zombie"]


class Machine:
    """Runs the installed commands in a folder of their own."""

    def __init__(self, folder, **variables):
        self.folder, self.out = folder, folder / "out"
        outer = ("CUDA_", "MAKE", "ARGS", "DATA", "GPUS=")  # make passes its variables on to a make within it.
        self.env = {name: value for name, value in os.environ.items() if not f"{name}=".startswith(outer)}
        self.env |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}

    def start(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.folder} | options
        return subprocess.Popen(list(map(str, words)), env=self.env, **options)

    def run(self, *words, code=0, timeout=400, **options):
        process = self.start(*words, **options)
        out, err = process.communicate(timeout=timeout)
        assert process.returncode == code, out + err
        return out + err

    def timed(self, *words):
        """Seconds, and the peak memory in GB of the largest process."""
        # Linux counts the memory of the process that forked, so a small one stands between.
        watch = "import os, sys; _, status, use = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
        watch += "; os.write(2, b' %d' % use.ru_maxrss); os._exit(status > 0)"
        start = time.perf_counter()
        said = self.run(sys.executable, "-Sc", watch, *words, timeout=None)
        return time.perf_counter() - start, int(said.split()[-1]) * 1024 / 1e9

    def words(self, options="", trainer="", kind="strong"):
        quick = ["--repeats", "2", "--epochs", "2"]
        return ["gpuscale", kind, "--out", self.out, *quick, *options.split(), "--", *TRAINER, *trainer.split()]

    def study(self, options="", trainer="", kind="strong", code=0):
        """A short study of the stand-in trainer."""
        return self.run(*self.words(options, trainer, kind), code=code)

    def rows(self, name):
        return read_csv(self.out / f"{name}.csv")

    def column(self, name, column):
        return [float(row[column]) if row[column] else None for row in self.rows(name)]

    def codes(self):
        return {row["code"] for row in self.rows("findings")}

    def notes(self):
        return [json.loads(line) for line in (self.folder / "notes").read_text().splitlines()]


def pool(size, kind="gpu", names=None):
    names = names or ["Fake GPU"] * size
    return Pool(kind=kind, devices=tuple(Device(id=uuid(n), name=name, number=n) for n, name in enumerate(names)))


def planned(kind="strong", devices=None, data=None, **options):
    """The study of a command that takes everything or, given `data`, of a built-in workload."""
    what = {"workload": "flood-supervised"} if data else {"command": ["train", "{batch}", "{fraction}"]}
    request = from_command_line(kind, what | options)
    return plan(request, [make_job(sweep, data) for sweep in request.sweeps], devices or pool(2))


def made_run(study, point, seconds, repeat=0, gpus=(), cpu_pct=None, epoch=None, **fields):
    """A successful launch whose timed epochs took `seconds`."""
    spec = study.points[point]
    known = {"run": 1000 * point + repeat + 1, "devices": spec.devices, "point": point, "repeat": repeat}
    known |= {"status": "ok", "timing": "events", "bad_events": 0, "launched_s": 0}
    row = RunRow(**dict.fromkeys(RunRow._fields) | known | fields)
    extra = {"samples": 1000 * spec.fraction} | (epoch or {})
    epochs = [EpochRow(row.run, i, False, sum(seconds[:i]), each, **extra) for i, each in enumerate(seconds)]
    return Run(row, epochs, gpus, cpu_pct)
