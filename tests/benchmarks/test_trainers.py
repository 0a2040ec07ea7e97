"""The trainers beside plain Keras, each in a process of its own, on two cores. The table times whole processes."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import pytest

from gpuscale.measure.launch import for_frameworks, free_ports
from support import DATA, needs_two_cores

pytestmark = needs_two_cores
IMAGES = [f"--data={DATA / 'floodnet'}"] if DATA.is_dir() else []
OURS = ["gpuscale-model", "train", "--no-save", "--passes=1"]
PLAIN = [sys.executable, "-m", "gpuscale_model.plain"]
SMALL = ["--batch=4", "--fraction=0.5"]
GFLOP_PER_IMAGE = 0.87
GFLOP_PER_CROP = 72.4  # The U-Net as the post writes it, at 256 x 256: forward, and twice that backward.


def ms_a_view(events):
    epochs = [event for event in map(json.loads, events.read_text().splitlines()) if event["event"] == "epoch"]
    return median(1000 * epoch["seconds"] / epoch["samples"] for epoch in epochs if epoch["epoch"])


def train(machine, *words, cores=2, more=(*IMAGES, "--epochs=4")):
    """Milliseconds a view over the steady epochs, and peak memory in GB."""
    events = machine.folder / "events"
    events.write_text("")
    machine.env["GPUSCALE_EVENTS"] = str(events)
    pinned = sorted(os.sched_getaffinity(0))[:cores]
    _, peak = machine.timed("taskset", "-c", ",".join(map(str, pinned)), *words, *more)
    return ms_a_view(events), peak


def test_throughput(benchmark, figure, cores):
    commands = {
        "supervised, TensorFlow": [*OURS, "flood-supervised", "--augment=none"],
        "plain Keras, TensorFlow": [*PLAIN, "--backend=tensorflow"],
        "supervised, JAX": [*OURS, "flood-supervised", "--augment=none", "--backend=jax"],
        "plain Keras, JAX": [*PLAIN, "--backend=jax"],
        "semi-supervised with augmentation, TensorFlow": [*OURS, "flood-semi"],
    } | ({"plain Keras, PyTorch": [*PLAIN, "--backend=torch"]} if find_spec("torch") else {})
    ms = benchmark.pedantic(lambda: {name: train(cores, *words, *SMALL)[0] for name, words in commands.items()})
    for name, value in ms.items():
        figure(name, value, "ms a view")
    ours = ms["supervised, TensorFlow"]
    for backend in ("TensorFlow", "JAX"):
        figure(f"speed over plain Keras, {backend}", ms[f"plain Keras, {backend}"] / ms[f"supervised, {backend}"], "x")
    figure("speed over the fastest plain Keras", min(v for name, v in ms.items() if "plain" in name) / ours, "x")
    figure("cost of a semi-supervised view", ms["semi-supervised with augmentation, TensorFlow"] / ours, "x")


def test_floor(benchmark, figure):
    """With the threads that NumPy takes, so only on a machine of two cores is it the trainers' floor."""
    matrix = np.ones((3000, 3000), np.float32)
    benchmark.pedantic(np.matmul, (matrix, matrix), rounds=5, warmup_rounds=1)
    gflop_per_ms = 2 * 3000**3 / 1e12 / benchmark.stats["min"]
    figure("arithmetic floor, flood network", GFLOP_PER_IMAGE / gflop_per_ms, "ms an image")
    figure("arithmetic floor, U-Net by direct convolution", GFLOP_PER_CROP / gflop_per_ms, "ms a crop")


def test_unet(benchmark, figure, cores):
    def both():
        ours = [*OURS, "roads", "--recipe=paper", "--batch=4", "--fraction=0.25", "--holdout=0", "--epochs=3"]
        ms = {"U-Net": train(cores, *ours, more=())[0]}
        for switch, name in enumerate(["plain Keras U-Net", "plain Keras U-Net with oneDNN"]):
            cores.env["TF_ENABLE_ONEDNN_OPTS"] = str(switch)
            ms[name] = train(cores, sys.executable, Path(__file__).with_name("plain_unet.py"), 4, 2, more=())[0]
        return ms

    ms = benchmark.pedantic(both)
    for name, value in ms.items():
        figure(name, value, "ms a crop")
        if name != "U-Net":
            figure(f"speed over {name}", value / ms["U-Net"], "x")


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_workers(benchmark, figure, cores, backend):
    """Each on a core of its own, with the variables that a Slurm step would give it."""
    words = [*OURS, "flood-supervised", f"--backend={backend}", "--batch=16", "--fraction=0.5"]

    def two():
        events, workers = cores.folder / "events", []
        events.write_text("")
        endpoints = [("127.0.0.1", *free_ports()) for _ in range(2)]
        for rank, core in enumerate(sorted(os.sched_getaffinity(0))[:2]):
            place = {"NODES": 2, "RANK": rank, "ADDRESS": endpoints[0][0], "PORT": endpoints[0][1]}
            variables = for_frameworks(rank, endpoints, 1) | {f"GPUSCALE_{k}": str(v) for k, v in place.items()}
            command = ["env", *map("=".join, variables.items()), "taskset", "-c", core, *words, *IMAGES]
            workers.append(cores.start(*command, "--devices=2", "--epochs=4"))
        for worker in workers:
            said = worker.communicate()
            assert worker.returncode == 0, said
        return ms_a_view(events) / 2

    one_ms, two_ms = benchmark.pedantic(lambda: (train(cores, *words, cores=1)[0], two()))
    figure(f"efficiency of two workers, {backend}", 100 * one_ms / two_ms / 2, "%")


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_cores(benchmark, figure, cores, backend):
    words = [*OURS, "flood-supervised", f"--backend={backend}", "--batch=16", "--fraction=0.5"]
    one, two = benchmark.pedantic(lambda: [train(cores, *words, f"--devices={n}", cores=n)[0] for n in (1, 2)])
    figure(f"two cores over one, {backend}", one / two, "x")


def test_memory(benchmark, figure, cores):
    words = [*OURS, "flood-supervised", "--batch=16", "--devices=2"]
    peaks = benchmark.pedantic(lambda: {share: train(cores, *words, f"--fraction={share}")[1] for share in (0.25, 1)})
    for share, peak in peaks.items():
        figure(f"peak memory with {share:.0%} of the data", peak, "GB")
