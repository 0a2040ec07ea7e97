"""A real Slurm of two nodes on loopback, each with one core and two fake GPUs. `make test-slurm` runs these."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=2 Gres=gpu:2
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""


@pytest.fixture(scope="session")
def slurm():
    """The variables that lead to it."""
    assert [
        name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6", "gre", "ersp"))
    ] == ["lo"], "use make test-slurm, which gives the cluster a network of its own"
    subprocess.run("ip link set lo up && ip address add 127.0.0.2/8 dev lo", shell=True, check=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        for name in ("state", "n1", "n2"):
            (folder / name).mkdir()
        for number in range(2):  # With regular files, Slurm would set no CUDA_VISIBLE_DEVICES.
            (folder / f"gpu{number}").symlink_to(os.devnull)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}

        def daemon(*words):
            process = subprocess.Popen(list(map(str, words)), env=os.environ | variables)
            stack.callback(process.wait, 30)
            stack.callback(process.terminate)

        def ask(*words):
            return subprocess.run(words, env=os.environ | variables, capture_output=True, text=True).stdout.split()

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        daemon("slurmctld", "-D")
        cores = sorted(os.sched_getaffinity(0))
        for name, core in [("n1", cores[0]), ("n2", cores[-1])]:  # Its tasks inherit the core.
            daemon("taskset", "-c", core, "slurmd", "-D", "-N", name)
        wait_until(lambda: ask("sinfo", "--noheader", "--Node", "--format=%T") == ["idle", "idle"])
        yield variables
        ask("scancel", "--partition=all")
        wait_until(lambda: not ask("squeue", "--noheader"))


@pytest.fixture
def cluster(gpus, slurm):
    gpus.env |= slurm
    return gpus
