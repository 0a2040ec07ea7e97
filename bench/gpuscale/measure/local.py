"""The launcher for this machine."""

from collections.abc import Sequence

from gpuscale.measure import machine
from gpuscale.measure.devices import choose_pool, inventory
from gpuscale.measure.launch import Launch, free_ports
from gpuscale.measure.node import Listener, Process
from gpuscale.plan.study import Pool


class Local:
    def offer(self, gpus: Sequence[str] | None) -> tuple[Pool, str]:
        here = inventory()
        return choose_pool(gpus, here), "; ".join(here.problems)

    def machine(self) -> dict[str, str]:
        return machine.describe()

    def adopt(self, pool: Pool, *, numbered: bool) -> Pool:
        here, same = inventory(), {"id", "name", "number"} if numbered else {"id", "name"}
        present = [device.model_dump(include=same) for device in (*here.gpus.values(), *here.cores)]
        for device in pool.devices:
            if device.model_dump(include=same) not in present:
                raise machine.other_hardware(f"{device.name} {device.id}")
        return pool

    def command(self, launch: Launch) -> list[str]:
        return launch.command()

    def start(self, launch: Launch, nodes: Sequence[Listener]) -> Process:
        return Process(launch.share(0, [("127.0.0.1", *free_ports())]), nodes[0])
