"""The steps of the check, sized to end within six minutes."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from gpuscale import studies
from gpuscale.analysis.study import Analysis, analyse
from gpuscale.check import judge
from gpuscale.check.probe import TIMEOUT_S, Probe
from gpuscale.errors import InputError
from gpuscale.measure.devices import choose_pool, inventory
from gpuscale.measure.jobs import build_caches, find_jobs
from gpuscale.plan.options import Request, from_tables
from gpuscale.plan.planner import plan
from gpuscale.report.document import Block, Heading, Paragraph, table
from gpuscale.report.pages import markdown
from gpuscale.report.terminal import show
from gpuscale.results.format import write_file
from gpuscale.results.places import destination
from gpuscale.results.reader import read_results

_BATCH = 32
_EPOCH_S = 0.6
_PROBE_PASSES = 4


def check(given: Mapping[str, Any], seconds: float) -> int:
    here = inventory()
    if not here.gpus:
        raise InputError(f"There is no GPU to check: {'; '.join(here.problems)}. Run this on a machine with one.")
    given = dict(given)
    folder, _ = destination("gpu-check", Path(given.pop("out")) if "out" in given else None, None)
    installed = [name for name in ("tensorflow", "jax", "torch") if find_spec(name)]
    own = [name for name in installed if name != "torch"]
    shared: dict[str, Any] = {"cpu_baseline": False, "timeout": TIMEOUT_S, "counts": [1]}
    if "command" not in given:
        shared |= {"workload": "flood-supervised", "backend": (own or ["tensorflow"])[0], "batch": _BATCH}
    # As shared settings, these apply only to the sweeps that can use them.
    shared |= {key: given.pop(key) for key in ("data", "backend") if key in given}

    def request(name: str, options: dict[str, Any], *sweeps: dict[str, Any]) -> Request:
        return from_tables(name, ["check"], shared | options | {"out": folder / name}, list(sweeps), given)

    first = request("probe", {"epochs": 10**6, "passes": _PROBE_PASSES}, {"kind": "size", "fractions": [1]})
    pool = choose_pool(first.options.gpus, here)
    study = plan(first, find_jobs(first.sweeps), pool)
    build_caches(study.jobs, Path())
    show([Paragraph(f"Watching the trainer on {pool.devices[0].name} for {seconds:g} s.")])
    probe = Probe(pool.devices[0].id, seconds)
    probe.run(study)
    outcomes = [*judge.against_smi(probe), judge.energy(probe), judge.sampler_effect(probe)]

    passes = max(1, round(_EPOCH_S * _PROBE_PASSES / median(epoch.seconds for epoch in probe.epochs)))
    options = {"passes": passes, "counts": [1, min(2, len(pool.devices))], "repeats": 2, "fractions": [0.5, 1]}
    outcomes += judge.studies(_study(request("scaling", options, *({"kind": k} for k in ("strong", "weak", "size")))))
    if "command" not in given:
        data = [f"--data={shared['data']}"] if "data" in shared else []
        plain = [sys.executable, "-m", "gpuscale_model.plain", *data, "--batch={batch}", "--epochs={epochs}"]
        sweeps: list[dict[str, Any]] = [{"name": f"gpuscale on {name}", "backend": name} for name in own]
        sweeps += [{"name": judge.PLAIN + n, "command": [*plain, f"--backend={n}"], "epochs": 12} for n in installed]
        peers = request("throughput", {"passes": passes, "repeats": 1, "kind": "strong", "augment": "none"}, *sweeps)
        outcomes += judge.throughputs(_study(peers))

    failed = sum(outcome.result == "FAIL" for outcome in outcomes)
    blocks: list[Block] = [
        Heading(f"GPU check: {pool.devices[0].name}", 1),
        *table([{key.title(): value for key, value in vars(each).items()} for each in outcomes], numeric=False),
        Paragraph(f"{failed} checks failed." if failed else "No check failed."),
    ]
    write_file(folder / "check.md", markdown(blocks, ".").encode())
    show([*blocks, Paragraph(f"Results: {folder}")])
    return int(failed > 0)


def _study(request: Request) -> Analysis:
    assert request.options.out
    if (status := studies.start(request)) > 128:
        raise SystemExit(status)
    return analyse(read_results(request.options.out))
