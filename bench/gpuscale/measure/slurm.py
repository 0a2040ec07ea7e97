"""The launcher for a Slurm allocation: each run is an srun step, with an agent on each of its nodes."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from gpuscale.errors import InputError
from gpuscale.measure import machine, wire
from gpuscale.measure.agent import SHARES
from gpuscale.measure.launch import Endpoint, Launch
from gpuscale.measure.node import Exit, Listener
from gpuscale.measure.records import CpuRow, GpuRow
from gpuscale.plan.study import Device, Pool, device_noun

_AGENT = (sys.executable, "-m", "gpuscale.measure.agent")
_GRACE_S = 10
# srun would take these for options of the step, which has its own nodes, one task on each, and its own use for stdio.
_NOT_FOR_STEPS = re.compile(
    r"SLURM_(GPUS|(GPU|CPU|TRES)S?_PER_TASK|NTASKS.*|NPROCS|DISTRIBUTION|EXACT|HINT|.*_BIND.*|.*IO|STD.*MODE)"
    r"|SRUN_CPUS_PER_TASK|SQUEUE_.*|CUDA_VISIBLE_DEVICES"  # In a batch script, that describes the first node only.
)


class _Node(NamedTuple):
    name: str
    gpus: list[Device]
    cores: list[Device]
    problems: list[str]
    machine: dict[str, str]


class Slurm:
    def __init__(self) -> None:
        if "SLURM_JOB_ID" not in os.environ or not shutil.which("srun"):
            raise InputError("Slurm studies run inside an allocation. Start one with salloc, or with sbatch.")
        self._names = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        self._addresses: dict[str, str] = {}

    def offer(self, gpus: Sequence[str] | None) -> tuple[Pool, str]:
        if gpus:
            raise InputError("Slurm assigns the GPUs, so leave --gpus out. Ask sbatch for --gpus-per-node.")
        most, assigned = max(len(node.gpus) for node in self._nodes), int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
        if most < assigned:
            cause = "; ".join(self._nodes[0].problems)
            raise InputError(
                f"A step sees {most} of a node's {assigned} GPUs ({cause}). Ask for them by --gpus-per-node."
            )
        on_gpus = any(node.gpus for node in self._nodes)
        offers = [node.gpus if on_gpus else node.cores for node in self._nodes]
        if not (each := min(map(len, offers))):
            bare = self._nodes[offers.index([])]
            raise InputError(f"Node {bare.name} has no GPU ({'; '.join(bare.problems)}). Ask for --gpus-per-node.")
        pool = Pool(kind="gpu" if on_gpus else "cpu", devices=tuple(d for offer in offers for d in offer[:each]))
        return pool, "; ".join(self._nodes[0].problems)

    def machine(self) -> dict[str, str]:
        """Where the nodes differ, all their values."""
        values = {key: {node.machine.get(key, "") for node in self._nodes} for key in self._nodes[0].machine}
        return {key: ", ".join(sorted(each)) for key, each in values.items()} | {"launcher": _ask("srun", "-V").strip()}

    def adopt(self, pool: Pool, *, numbered: bool) -> Pool:
        """Any nodes will do that have the same models, in the same numbers."""
        offers = (node.gpus if pool.kind == "gpu" else node.cores for node in self._nodes)
        devices = [device for offer in offers if len(offer) >= pool.per_node for device in offer[: pool.per_node]]
        if [device.name for device in devices[: len(pool.devices)]] != [device.name for device in pool.devices]:
            nodes = len(pool.devices) // pool.per_node
            each = f"{pool.per_node} {device_noun(pool.kind, pool.per_node)} ({pool.devices[0].name})"
            raise machine.other_hardware(f"{nodes} nodes with {each} each")
        return Pool(kind=pool.kind, devices=tuple(devices[: len(pool.devices)]))

    def command(self, launch: Launch) -> list[str]:
        return [*_srun([str(name) for name in launch.nodes]), "run", *launch.command()]

    def start(self, launch: Launch, nodes: Sequence[Listener]) -> "Step":
        return Step(self.command(launch), launch, nodes, [self._address(str(name)) for name in launch.nodes])

    def _address(self, name: str) -> str:
        """A node's name need not be a host name."""
        if name not in self._addresses:
            self._addresses[name] = re.findall(r"NodeAddr=(\S+)", _ask("scontrol", "show", "node", name))[0]
        return self._addresses[name]

    @cached_property
    def _nodes(self) -> list[_Node]:
        nodes = {}
        for item in wire.Decoder().feed(_ask(*_srun(self._names), "describe").encode()):
            if not isinstance(item, bytes):
                name, gpus, cores, problems, facts = item[1]
                own_gpus = [Device(**gpu | {"node": name}) for gpu in gpus]
                own_cores = [Device(**core | {"node": name, "id": f"{name}:{core['id']}"}) for core in cores]
                nodes[name] = _Node(name, own_gpus, own_cores, problems, facts)
        return [nodes[name] for name in self._names]


class Step:
    """Passes what the agents report to their nodes' listeners."""

    def __init__(self, command: list[str], launch: Launch, nodes: Sequence[Listener], addresses: list[str]) -> None:
        self._launch, self._listeners, self._addresses = launch, nodes, addresses
        self._ranks: dict[int, int] = {}  # From Slurm's number of a task to the launch's.
        self._endpoints: dict[int, Endpoint] = {}
        self._unfinished, self._failed = set(range(len(nodes))), False
        self._decoder, self._start, self._deadline = wire.Decoder(), time.monotonic(), float("inf")
        self._srun = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_environment(),
            start_new_session=True,  # Ctrl-C is for the harness, which then ends the step.
        )
        assert self._srun.stdin and self._srun.stdout
        self._lifeline, self._reports = self._srun.stdin, self._srun.stdout

    def streams(self) -> list[int]:
        return [] if self._reports.closed else [self._reports.fileno()]

    def read(self, stream: int) -> bool:
        chunk = os.read(stream, 1 << 16)
        for item in self._decoder.feed(chunk):
            if isinstance(item, bytes):
                self._listeners[0].output(item, time.monotonic() - self._start)
            else:
                self._receive(item[0], *item[1])
        if not chunk:
            self._reports.close()
            for rank in sorted(self._unfinished):  # Its agent never started, or was killed.
                self._exited(rank, Exit(self._srun.wait() or 1, time.monotonic() - self._start))
        return bool(chunk)

    def poll(self) -> None:
        if (late_s := time.monotonic() - self._deadline) > 0:  # A node does not answer, or the step never began.
            self._srun.send_signal(signal.SIGTERM if late_s < _GRACE_S else signal.SIGKILL)

    def stop(self) -> None:
        """srun passes the end of its input on to every agent. The same happens if the harness is killed."""
        self._deadline = min(self._deadline, time.monotonic() + _GRACE_S)
        with suppress(BrokenPipeError):
            self._lifeline.close()

    def close(self) -> None:
        self.stop()
        self._reports.close()
        try:
            self._srun.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            self._srun.terminate()

    def _receive(self, task: int, kind: str, *values: Any) -> None:
        if kind == "ready":
            self._ranks[task] = rank = self._launch.nodes.index(values[0])
            self._endpoints[rank] = self._addresses[rank], values[1], values[2]
            if len(self._endpoints) == len(self._listeners) and not self._lifeline.closed:
                self._send_shares()
            return
        listener = self._listeners[rank := self._ranks[task]]
        match kind:
            case "started":
                listener.started(*values)
            case "output" | "events":
                getattr(listener, kind)(values[0].encode("latin-1"), values[1])
            case "samples":
                listener.samples([*map(GpuRow._make, values[0]), *map(CpuRow._make, values[1])])
            case "exited":
                self._exited(rank, Exit(*values))

    def _send_shares(self) -> None:
        endpoints = [endpoint for _, endpoint in sorted(self._endpoints.items())]
        shares = {str(name): self._launch.share(rank, endpoints) for rank, name in enumerate(self._launch.nodes)}
        with suppress(BrokenPipeError):
            self._lifeline.write(SHARES.dump_json(shares) + b"\n")
            self._lifeline.flush()

    def _exited(self, rank: int, end: Exit) -> None:
        self._unfinished.discard(rank)
        self._failed |= end.code != 0
        if not self._unfinished:
            self.stop()  # In case srun lingers.
            if self._failed and _job_has_ended():  # Then it is no fault of the command's.
                end = end._replace(fault=end.fault or "The Slurm job was cancelled, or has reached its time limit.")
        self._listeners[rank].exited(end)


def _srun(nodes: Sequence[str]) -> list[str]:
    # A step gets all that the job has on its nodes, and its agents narrow that down. Control runs share a node.
    place = f"--nodelist={','.join(nodes)} --nodes={len(nodes)} --ntasks={len(nodes)} --ntasks-per-node=1"
    manner = "--whole --overlap --cpu-bind=none --kill-on-bad-exit=1 --wait=0 --export=ALL"
    return ["srun", *place.split(), *manner.split(), *_AGENT]


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _NOT_FOR_STEPS.fullmatch(name)}


def _ask(*command: str) -> str:
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=_environment())
    if answer.returncode:
        cause = " ".join(answer.stderr.strip().splitlines()[-3:])
        raise InputError(
            f"{command[0]} failed: {cause} The job must be running, with gpuscale at one path on all nodes."
        )
    return answer.stdout


def _job_has_ended() -> bool:
    """No answer from a busy controller is not an end."""
    command = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={os.environ['SLURM_JOB_ID']}"]
    answer = subprocess.run(command, capture_output=True, text=True, env=_environment())
    return answer.stdout.strip() not in ("", "RUNNING") or "Invalid job id" in answer.stderr
