"""The facts about this machine that a results folder keeps."""

import os
import platform
import shutil
import subprocess
from importlib import metadata

import psutil

from gpuscale.errors import InputError
from gpuscale.measure import devices, nvml

# These bear on speed and hold no secret. No other variable is recorded.
ALLOWED_VARIABLES = (
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "KERAS_BACKEND",
    "MKL_NUM_THREADS",
    "NCCL_ALGO",
    "NCCL_IB_DISABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_PROTO",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "TF_ENABLE_ONEDNN_OPTS",
)


def describe() -> dict[str, str]:
    facts = {
        "cpu": devices.cpu_name(),
        "cpu threads": str(len(os.sched_getaffinity(0))),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        "system": f"{platform.system()} {platform.machine()}",
        "driver": nvml.driver_version(),
        "python": platform.python_version(),
        "gpuscale": next((package.version for package in metadata.distributions(name="gpuscale")), None),
        "commit": _commit(),
    }
    return {name: value for name, value in facts.items() if value}


def environment() -> dict[str, str]:
    return {name: os.environ[name] for name in ALLOWED_VARIABLES if name in os.environ}


def other_hardware(lacking: str) -> InputError:
    return InputError(
        f"This is not the hardware that the study began on: it lacks {lacking}. "
        "Times from two machines do not mix. Resume it there, or start a new study."
    )


def _commit() -> str | None:
    """Of the working directory, where the measured code is likeliest to be."""
    words = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(words, capture_output=True, text=True).stdout.strip() if shutil.which("git") else None
