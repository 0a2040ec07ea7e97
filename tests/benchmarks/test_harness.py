"""What the harness itself costs."""

import itertools
import time
from statistics import median

import psutil

from support import wait_until


def test_help(benchmark, figure, cores):
    benchmark.pedantic(cores.run, ("gpuscale", "--help"), rounds=10, warmup_rounds=1)
    figure("gpuscale --help", benchmark.stats["median"], "s")


def test_refusal(benchmark, figure, cores):
    """The slowest kind: it has to count the images first."""
    benchmark.pedantic(lambda: cores.run("gpuscale", "weak", "--fractions=0.01", code=2), rounds=3)
    figure("refusing a fraction too small for a batch", benchmark.stats["median"], "s")


def test_share_of_a_core(benchmark, figure, gpus):
    gpus.env["FAKE_NVML_GPUS"] = "8"
    harness = gpus.start(*gpus.words("--counts 8 --repeats 1 --epochs 24", "--work 8 --note notes"))
    wait_until((gpus.folder / "notes").exists)
    processes = [psutil.Process(harness.pid), *psutil.Process(harness.pid).children()]  # With the keeper.

    def busy_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = busy_s()
    benchmark.pedantic(time.sleep, (20,))
    figure("harness and keeper while sampling 8 fake GPUs", 100 * (busy_s() - before) / 20, "% of a core")
    harness.communicate()
    assert len({row["uuid"] for row in gpus.rows("gpu")}) == 8


def test_between_launches(benchmark, figure, gpus):
    gpus.env["FAKE_NVML_GPUS"] = "8"
    words = ["--counts=8", "--repeats=30", "--out=out", "--", "true"]
    benchmark.pedantic(gpus.run, ("gpuscale", "strong", *words))
    runs = zip(gpus.column("runs", "launched_s"), gpus.column("runs", "wall_s"), strict=True)
    gaps = [after - before - wall_s for (before, wall_s), (after, _) in itertools.pairwise(runs)]
    figure("from one command's exit to the next one's start", 1000 * median(gaps), "ms")
