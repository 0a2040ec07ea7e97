"""What must be found out about a sweep's command before it can be planned."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuscale.errors import InputError
from gpuscale.measure.launch import BUILT_IN_COMMAND
from gpuscale.measure.privacy import reveal
from gpuscale.plan.options import SweepOptions
from gpuscale.plan.planner import BUILT_IN, make_job, prepare_arguments
from gpuscale.plan.study import Data, Job

_LONGEST_SCRIPT = 1 << 20


def find_jobs(sweeps: Sequence[SweepOptions]) -> list[Job]:
    wanted = list(dict.fromkeys(filter(None, map(prepare_arguments, sweeps))))
    with ThreadPoolExecutor() as pool:
        data = dict(zip(wanted, pool.map(describe_data, wanted), strict=True))
    return [make_job(sweep, data.get(prepare_arguments(sweep)), _scripts(sweep.command or ())) for sweep in sweeps]


def describe_data(arguments: Sequence[str], directory: Path = Path()) -> Data:
    """Quick, so that bad input is refused at once: no image is decoded."""
    answer = subprocess.run(_prepare(arguments, "--no-cache", "--json"), cwd=directory, capture_output=True, text=True)
    if answer.returncode:
        lines = answer.stderr.strip().splitlines() or [f"{BUILT_IN} prepare ended with code {answer.returncode}."]
        raise InputError(lines[-1].removeprefix("Error: "))
    return Data.model_validate_json(answer.stdout)


def build_caches(jobs: Sequence[Job], directory: Path) -> None:
    """Outside any timing. The progress bar and any error come from `gpuscale-model` itself."""
    for arguments in dict.fromkeys(job.prepare for job in jobs if job.prepare):
        if code := subprocess.run(_prepare(arguments), cwd=directory, stdout=subprocess.DEVNULL).returncode:
            raise SystemExit(code if code > 0 else 128 - code)


def _prepare(arguments: Sequence[str], *flags: str) -> list[str]:
    return [*BUILT_IN_COMMAND, "prepare", *map(reveal, arguments), *flags]


def _scripts(command: Sequence[str]) -> str:
    """The text of the files that the command names."""
    if command and command[0] != BUILT_IN and not shutil.which(command[0]):
        hint = f"Put its interpreter first: -- python {command[0]}" if command[0].endswith(".py") else "Check its name."
        raise InputError(f"Cannot run {command[0]}: there is no such program, or it is not executable. {hint}")
    files = [Path(word) for word in command if os.path.isfile(word) and os.access(word, os.R_OK)]  # noqa: PTH113
    return "\n".join(file.read_text("latin-1") for file in files if file.stat().st_size < _LONGEST_SCRIPT)
