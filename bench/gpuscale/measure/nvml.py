"""The one module that talks to NVML. GPUs are known by UUID: NVML ignores CUDA_VISIBLE_DEVICES."""

from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from gpuscale.errors import StudyError
from gpuscale.measure.records import GpuRow
from gpuscale.plan.study import Device

T = TypeVar("T")
MEGABYTE = 2**20
_FAULTS = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError, UnicodeDecodeError)
_REPAIRS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded (try nvidia-smi, or reboot)",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVIDIA library and kernel module differ in version (reboot)",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open the GPUs (check the rights on /dev/nvidia*)",
}


def list_gpus() -> tuple[list[Device], list[str]]:
    """The GPUs that can be opened, and what is wrong with the rest."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return [], [_REPAIRS.get(error.value, f"NVML does not start ({error})")]
    gpus, problems = [], []
    for number in range(count):
        try:
            gpus.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(number), number))
        except pynvml.NVMLError as error:
            problems.append(f"GPU {number} cannot be opened ({error})")
    return gpus, problems if count else ["the NVIDIA driver lists no GPU"]


def mig_slice(uuid: str, number: int) -> Device | None:
    return _optional(lambda: _describe(pynvml.nvmlDeviceGetHandleByUUID(uuid), number))


def driver_version() -> str | None:
    return _optional(pynvml.nvmlSystemGetDriverVersion)


class Meter:
    """Reads one GPU. A metric that the driver lacks is None."""

    def __init__(self, gpu: Device) -> None:
        self._gpu = gpu
        self._first_mj: int | None = None
        _optional(pynvml.nvmlInit)
        self._handle = _optional(lambda: pynvml.nvmlDeviceGetHandleByUUID(gpu.id))
        if self._handle is None:  # The search by UUID fails if any GPU is lost, even another job's.
            self._handle = self._ask(lambda _: pynvml.nvmlDeviceGetHandleByIndex(gpu.number))

    def read(self, run: int, time_s: float) -> GpuRow:
        ask = self._ask
        energy_mj = ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        if self._first_mj is None:
            self._first_mj = energy_mj
        # Version 1 of the memory call counts what the driver reserves; older drivers have no other.
        memory = ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2) or ask(pynvml.nvmlDeviceGetMemoryInfo)
        reasons = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        return GpuRow(
            run,
            time_s,
            self._gpu.id,
            util_pct=ask(lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
            memory_mb=memory.used / MEGABYTE if memory else None,
            power_w=ask(lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
            energy_j=None if energy_mj is None else (energy_mj - self._first_mj) / 1000,
            temperature_c=ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            sm_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            clock_reasons=ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) if reasons is None else reasons,
        )

    def processes(self) -> int | None:
        return self._ask(lambda handle: len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)))

    def _ask(self, query: Callable[..., T], *arguments: object) -> T | None:
        try:
            return query(self._handle, *arguments)
        except pynvml.NVMLError_GpuIsLost as error:
            raise StudyError(
                f"GPU {self._gpu.number} ({self._gpu.id}) is lost: the driver cannot reach it. "
                "See dmesg; it needs a reset or a reboot."
            ) from error
        except _FAULTS:
            return None


def _describe(handle: Any, number: int) -> Device:
    return Device(
        id=pynvml.nvmlDeviceGetUUID(handle),
        name=_optional(lambda: pynvml.nvmlDeviceGetName(handle)) or "unnamed GPU",
        number=number,
        memory_mb=_optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total / MEGABYTE),
    )


def _optional(query: Callable[[], T]) -> T | None:
    try:
        return query()
    except _FAULTS:
        return None
