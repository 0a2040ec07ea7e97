"""Each command on generated input of a usual size, and of ten times that."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gpuscale.measure.records import CpuRow, GpuRow
from gpuscale.results.format import read_study
from gpuscale.results.writer import Writer
from gpuscale_model.scenes import write_flood_scene, write_road_scene
from support import made_run, uuid

RUNS, SAMPLES_A_RUN = (100, 1000), 5000


@pytest.fixture
def growth(benchmark, figure):
    """`commands(size)` prepares the input, and gives the machine's timing of each command by name."""

    def measure(commands, sizes, unit):
        for size, timings in benchmark.pedantic(lambda: {each: commands(each) for each in sizes}).items():
            for name, (seconds, peak) in timings.items():
                figure(f"{name}, {size:,} {unit}", seconds, f"s {peak:6.2f} GB")

    return measure


def write_study(machine, runs):
    """A real plan for 8 GPUs, whose rows are replaced by many made-up ones."""
    folder, rng = machine.folder / f"study{runs}", np.random.default_rng(0)
    machine.run("gpuscale", "strong", "--counts=1,2,4,8", "--repeats=1", f"--out={folder}", "--", "true")
    study = read_study(folder)
    first = pd.read_csv(folder / "runs.csv").iloc[0]
    for name in ("runs", "epochs", "gpu", "cpu"):
        pd.read_csv(folder / f"{name}.csv", nrows=0).to_csv(folder / f"{name}.csv", index=False)
    writer = Writer(folder)
    for number in range(runs):
        repeat, point = divmod(number, len(study.points))
        ids = [uuid(gpu) for gpu in range(study.points[point].devices)]
        times = np.arange(SAMPLES_A_RUN // len(ids)) / 4
        facts = {"workload": first.workload, "role": "point", "device_kind": "gpu", "fraction": 1, "run": number + 1}
        seconds = (times[-1] / 20 * rng.normal(1, 0.01, 20)).tolist()
        run = made_run(study, point, seconds, repeat, **facts, device_ids=" ".join(ids), wall_s=times[-1])
        writer.add([run.row, *run.epochs])
        util, watts = rng.integers(60, 100, SAMPLES_A_RUN), rng.normal(300, 20, SAMPLES_A_RUN).round(3)
        each = times.repeat(len(ids))
        gpu = GpuRow(number + 1, each, ids * len(times), util, 40123.25, watts, 300 * each, 61, 1410, 0)
        for name, row in {"gpu": gpu, "cpu": CpuRow(number + 1, times, util[: len(times)], 2149.422)}.items():
            pd.DataFrame(row._asdict()).to_csv(folder / f"{name}.csv", mode="a", header=False, index=False)
    return folder


def test_results(growth, figure, gpus):
    gpus.env["FAKE_NVML_GPUS"] = "8"

    def commands(runs):
        study = write_study(gpus, runs)
        timings = {name: gpus.timed("gpuscale", name, study) for name in ("report", "resume")}
        figure(f"report.html, {runs:,} runs", (study / "report.html").stat().st_size / 1e6, "MB")
        return timings | {"compare": gpus.timed("gpuscale", "compare", study, study)}

    growth(commands, RUNS, f"runs of {SAMPLES_A_RUN:,} GPU samples")


def test_launches(growth, gpus):
    gpus.env["FAKE_NVML_GPUS"] = "8"

    def commands(launches):
        options = {"strong": ["--counts=1,2,4,8"], "weak": ["--counts=1,2,4,8", "--fractions=1"]}
        words = [f"--repeats={launches // 4}", "--", "true", "{fraction}"]
        return {kind: gpus.timed("gpuscale", kind, *options[kind], *words) for kind in options}

    growth(commands, (20, 200), "launches of `true`")


def test_devices(growth, gpus):
    def commands(count):
        gpus.env["FAKE_NVML_GPUS"] = str(count)
        return {"devices": gpus.timed("gpuscale", "devices")}

    growth(commands, (1, 8), "GPUs")


def test_import(growth, cores):
    def commands(rows):
        rng, counts = np.random.default_rng(0), np.resize([1, 2, 4, 8, 16], rows)
        table = {"workload": np.resize(["a", "b", "c"], rows), "devices": counts}
        pd.DataFrame(table | {"epoch_s": rng.normal(100, 1, rows) / counts**0.9}).to_csv(
            cores.folder / "t.csv", index=False
        )
        return {"import": cores.timed("gpuscale", "import", "t.csv", "--scaling=strong")}

    growth(commands, (1000, 10_000), "rows")


def test_photographs(growth, cores):
    def commands(count):
        data, model = cores.folder / f"photos{count}", f"model{count}"
        for i in range(count):
            write_flood_scene(data / ("non-flooded" if i % 4 else "flooded") / f"{i}.jpg", seed=i, flooded=not i % 4)
        words = {
            "prepare": ["flood-supervised", f"--data={data}"],
            "train": ["flood-supervised", f"--data={data}", "--epochs=1", "--passes=1", f"--out={model}"],
            "evaluate": [model, f"--data={data}"],
            "predict": [model, data, f"--out=floods{count}.csv"],
        }
        return {name: cores.timed("gpuscale-model", name, *words[name]) for name in words}

    growth(commands, (100, 1000), "photographs")


@pytest.mark.parametrize(("network", "sides"), [("resnet18", (3162, 10_000)), ("unet", (1000, 3162))])
def test_scenes(growth, cores, network, sides):
    quick = ["--epochs=1", "--passes=1", "--fraction=0.25"]
    cores.run("gpuscale-model", "train", "roads", f"--network={network}", *quick, "--out=model")
    write_road_scene(cores.folder / "tile.png", cores.folder / "mask.png", seed=0)

    def commands(side):
        pixels = np.tile(Image.open(cores.folder / "tile.png"), (side // 512 + 1, side // 512 + 1, 1))
        Image.fromarray(pixels[:side, :side]).save(cores.folder / f"{side}.tif")
        return {f"predict, {network}": cores.timed("gpuscale-model", "predict", "model", f"{side}.tif", "--out=roads")}

    growth(commands, sides, "pixels square")
