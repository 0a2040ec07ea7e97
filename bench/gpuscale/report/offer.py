"""The outcome of `gpuscale devices`."""

from gpuscale.errors import NEEDS_LINUX
from gpuscale.measure.devices import Inventory
from gpuscale.measure.nvml import Meter, driver_version
from gpuscale.plan.study import devices_phrase
from gpuscale.report.document import Block, Paragraph, number, table


def describe_offer(here: Inventory) -> list[Block]:
    rows = []
    for position, gpu in here.gpus.items():
        meter = Meter(gpu)
        reading = meter.read(0, 0)
        rows.append(
            {
                "--gpus": str(position),
                "Name": gpu.name,
                "UUID": gpu.id,
                "Memory (MB)": number(gpu.memory_mb),
                "Busy (%)": number(reading.util_pct),
                "Processes": str(meter.processes() or ""),
                "Not reported": ", ".join(name for name, value in reading._asdict().items() if value is None),
            }
        )
    lines = [f"{problem[0].upper()}{problem[1:]}." for problem in here.problems]
    if here.gpus:
        lines.append(f"Driver {driver_version() or 'of unknown version'}.")
    if len({gpu.name for gpu in here.gpus.values()}) > 1:
        lines.append("The GPUs differ. For a fair speed-up, choose --gpus of one model.")
    if not here.cores:
        lines.append(NEEDS_LINUX)
    else:
        use = "" if here.gpus else " With no GPU, studies measure these."
        lines.append(f"{devices_phrase('cpu', len(here.cores))}: {here.cores[0].name}.{use}")
    return [*table(rows, numeric=False), *map(Paragraph, lines)]
