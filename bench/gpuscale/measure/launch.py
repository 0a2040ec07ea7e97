"""What one run is given: its command, variables and devices, node by node."""

import json
import os
import re
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuscale.measure.privacy import reveal
from gpuscale.measure.records import Sink
from gpuscale.plan.planner import BUILT_IN
from gpuscale.plan.rounds import Slot
from gpuscale.plan.study import Device, DeviceKind, Frozen, Job, Point, Study

BUILT_IN_COMMAND = (sys.executable, "-m", "gpuscale_model")
Endpoint = tuple[str, int, int]
"""A node's address and two free ports: one for the command to choose a use for, and one for TensorFlow."""


class Share(Frozen):
    """One node's part of a launch."""

    run: int
    command: list[str]
    variables: dict[str, str]
    directory: Path
    gpus: list[Device]
    cores: list[int]
    """To pin the command to; none leaves it all that the node allows."""


@dataclass(frozen=True)
class Launch:
    run: int
    slot: Slot
    group: int | None
    job: Job
    point: Point
    kind: DeviceKind
    devices: tuple[Device, ...]
    """Empty for the CPU baseline."""
    nodes: tuple[str | None, ...]
    """In order of rank. None is this machine."""
    numeric_ids: bool
    directory: Path
    trace_folder: Path | None

    @property
    def replicas(self) -> int:
        return len(self.devices) or 1

    def command(self, **more: str) -> list[str]:
        values = self._values() | more
        words = [re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), word) for word in self.job.command]
        return [*BUILT_IN_COMMAND, *words[1:]] if words[0] == BUILT_IN else words

    def share(self, rank: int, endpoints: Sequence[Endpoint]) -> Share:
        own = [device for device in self.devices if device.node == self.nodes[rank]]
        gpus, cores = (own, []) if self.kind == "gpu" else ([], [device.number for device in own])
        place = {"rank": str(rank), "address": endpoints[0][0], "port": str(endpoints[0][1])}
        variables = {f"GPUSCALE_{name.upper()}": value for name, value in (self._values() | place).items()}
        variables |= {
            "GPUSCALE_DEVICE_KIND": self.kind,
            "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.number) if self.numeric_ids else gpu.id for gpu in gpus),
            "PYTHONUNBUFFERED": "1",  # For a Python behind a launcher's pipe; the terminal serves the rest.
        }
        if self.numeric_ids:
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        if self.trace_folder:
            variables["GPUSCALE_PROFILE"] = str(self.trace_folder)
        if self.nodes[rank]:
            variables |= for_frameworks(rank, endpoints, len(own) or 1)
        command = [reveal(word) for word in self.command(**place)]
        return Share(
            run=self.run, command=command, variables=variables, directory=self.directory, gpus=gpus, cores=cores
        )

    def _values(self) -> dict[str, str]:
        values = {
            "devices": self.replicas,
            "nodes": len(self.nodes),
            "node_devices": self.replicas // len(self.nodes),
            "batch": self.point.batch,
            "device_batch": (self.point.batch or 0) // self.replicas,
            "fraction": float(self.point.fraction),
            "epochs": 1 if self.trace_folder else self.job.warmup + self.job.epochs,
            "seed": self.job.seed,
        }
        return {name: str(value) for name, value in values.items()}


def for_frameworks(rank: int, endpoints: Sequence[Endpoint], devices: int) -> dict[str, str]:
    """What TensorFlow, JAX and torchrun read. JAX takes the rank and the node count from Slurm's own variables."""
    address, port, _ = endpoints[0]
    workers = [f"{host}:{own_port}" for host, _, own_port in endpoints]
    torch = {"MASTER_ADDR": address, "MASTER_PORT": port, "NODE_RANK": rank}
    variables = {
        "TF_CONFIG": json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}}),
        "JAX_COORDINATOR_ADDRESS": f"{address}:{port}",
        "JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(devices))),  # Or it takes one GPU for each Slurm task.
        **torch,
        **{f"PET_{name}": value for name, value in torch.items()},
        "SLURM_PROCID": rank,  # Slurm may have numbered the nodes in another order.
        # gRPC would reach for its peers through a site's web proxy.
        "no_proxy": ",".join(filter(None, [os.environ.get("no_proxy"), *(host for host, _, _ in endpoints)])),
        "PET_NNODES": len(endpoints),
        "PET_NPROC_PER_NODE": devices,
    }
    return {name: str(value) for name, value in variables.items()}


def free_ports() -> tuple[int, int]:
    with socket.socket() as first, socket.socket() as second:
        first.bind(("", 0))
        second.bind(("", 0))
        return first.getsockname()[1], second.getsockname()[1]


def launches(study: Study, slot: Slot, directory: Path, sink: Sink | None) -> list[Launch]:
    """One run, or for a side-by-side point one on each device. Without a sink they are only to be looked at."""
    point = study.points[slot[0]]
    devices = study.pool.first(point.devices)
    together = point.role == "side-by-side"
    shares = [(device,) for device in devices] if together else [devices]
    runs = [sink.new_run() if sink else 0 for _ in shares]
    return [
        Launch(
            run,
            slot,
            group=runs[0] if together else None,
            job=study.job(slot[0]),
            point=point,
            kind=study.kind(slot[0]),
            devices=share,
            nodes=tuple(dict.fromkeys(device.node for device in share or study.pool.devices[:1])),
            numeric_ids=study.numeric_ids,
            directory=directory,
            trace_folder=sink.trace_folder(run) if sink and point.role == "profile" else None,
        )
        for run, share in zip(runs, shares, strict=True)
    ]
