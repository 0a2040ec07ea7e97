"""Which devices a study may use."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuscale.errors import InputError
from gpuscale.measure import nvml
from gpuscale.plan.study import Device, Pool

# Run in a process of its own, since a started CUDA driver cannot be stopped again.
_ASK_CUDA = """
import ctypes, uuid
cuda, device, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
cuda.cuInit(0)
for number in range(1024):
    if cuda.cuDeviceGet(ctypes.byref(device), number) or cuda.cuDeviceGetUuid(raw, device):
        break
    print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
"""


@dataclass(frozen=True)
class Inventory:
    gpus: dict[int, Device]
    """The visible ones, by the numbers that --gpus takes."""
    cores: list[Device]
    problems: list[str]


def inventory() -> Inventory:
    gpus, problems = nvml.list_gpus()
    numbered = {gpu.number: gpu for gpu in gpus}
    if gpus and (inherited := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        numbered = dict(enumerate(_inherit(inherited, gpus)))
        if len(numbered) < len(gpus):
            problems.append(f'CUDA_VISIBLE_DEVICES="{inherited}" leaves {len(numbered)} of {len(gpus)} GPUs visible')
    return Inventory(numbered, _physical_cores(), problems)


def choose_pool(asked: Sequence[str] | None, here: Inventory) -> Pool:
    if asked is None:
        return Pool(kind="gpu" if here.gpus else "cpu", devices=tuple(here.gpus.values() or here.cores))
    chosen: list[Device] = []
    for word in asked:
        gpu = _find(word, here.gpus)
        if gpu is None:
            cause = "; ".join(here.problems) or f"this machine has {len(here.gpus)}"
            numbers = " ".join(map(str, here.gpus))
            remedy = f'Use --gpus "{numbers}" (with make: GPUS="{numbers}").'
            if not here.gpus:
                remedy = "To measure on CPU cores, leave --gpus or GPUS out: gpuscale strong, or make strong-scaling."
            raise InputError(f"There is no GPU {word}: {cause}. {remedy}")
        if gpu in chosen:
            raise InputError(f'--gpus "{" ".join(asked)}" names GPU {word} twice. Name each GPU once.')
        chosen.append(gpu)
    return Pool(kind="gpu", devices=tuple(chosen))


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)$", info.read_text(), re.M) if info.exists() else None
    return match[1] if match else platform.machine()


def _find(word: str, gpus: dict[int, Device]) -> Device | None:
    if word.isdecimal():
        return gpus.get(int(word))
    matches = [gpu for gpu in gpus.values() if word and gpu.id.lower().startswith(word.lower())]
    return matches[0] if len(matches) == 1 else None


def _inherit(inherited: str, gpus: list[Device]) -> list[Device]:
    """The GPUs that CUDA shows under this CUDA_VISIBLE_DEVICES: it stops at the first entry it cannot use."""
    numbered = {gpu.number: gpu for gpu in gpus}
    # CUDA counts the fastest GPU first, which on a mixed machine is not NVML's order.
    if len({gpu.name for gpu in gpus}) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        unmasked = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        answer = subprocess.run([sys.executable, "-c", _ASK_CUDA], env=unmasked, capture_output=True, text=True)
        order = answer.stdout.split()
        numbered = {order.index(gpu.id): gpu for gpu in gpus if gpu.id in order} or numbered
    visible: list[Device] = []
    for word in map(str.strip, inherited.split(",")):
        gpu = nvml.mig_slice(word, len(visible)) if word.startswith("MIG-") else _find(word, numbered)
        if gpu is None:
            break
        if gpu in visible:
            raise InputError(f'CUDA_VISIBLE_DEVICES="{inherited}" repeats a GPU, so CUDA shows none. Correct it.')
        visible.append(gpu)
    return visible


def _physical_cores() -> list[Device]:
    """One hardware thread of each core: two threads of one core are not two devices."""
    if not hasattr(os, "sched_getaffinity"):
        return []
    first: dict[str, int] = {}
    for number in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        first.setdefault(siblings.read_text() if siblings.exists() else str(number), number)
    name = cpu_name()
    return [Device(id=str(number), name=name, number=number) for number in first.values()]
