"""Runs one command, and leaves nothing of it behind, even if the harness is killed.

    python keeper.py TERMINAL_FD CORES COMMAND...

The command writes to the terminal. This process adopts every orphan of the run, so its descendants are
exactly the run's processes, whatever sessions they start. It ends them when the command exits or when
its standard input closes, as it does when the harness dies. It prints the exit code, the seconds and
the peak memory in kB. It starts before every run, so it imports as little as it can.
"""

import ctypes
import os
import select
import signal
import sys
import time

GRACE_S = 2
_PR_SET_CHILD_SUBREAPER = 36


def main(terminal: int, cores: str, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.sched_setaffinity(0, map(int, cores.split(",")))
    os.set_inheritable(terminal, False)
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    outputs = [(os.POSIX_SPAWN_DUP2, terminal, number) for number in (1, 2)]
    start = time.monotonic()
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[*streams, *outputs],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and a child would inherit that.
        )
    except OSError as error:
        os.write(terminal, f"Cannot start {command[0]}: {error.strerror}\n".encode())
        os.write(1, b"127 0 0")
        return
    report = wait(child, signals, start)
    end_descendants()
    try:  # noqa: SIM105
        os.write(1, report)
    except BrokenPipeError:
        pass


def wait(child: int, signals: int, start: float) -> bytes:
    """The report on the command; empty if the run is to be ended first."""
    while 0 not in select.select([0, signals], [], [])[0] and set(os.read(signals, 4096)) == {signal.SIGCHLD}:
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return f"{code} {time.monotonic() - start} {ended[2].ru_maxrss}".encode()
    return b""


def end_descendants() -> None:
    """Only direct children are signalled: until we reap one, its number cannot pass to another process."""
    deadline = time.monotonic() + GRACE_S
    warned: set[int] = set()
    while True:
        try:
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                warned.discard(pid)
        except ChildProcessError:
            return
        for pid in children():
            try:
                if time.monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in warned:
                    warned.add(pid)
                    os.kill(pid, signal.SIGTERM)
            except PermissionError:  # It became another user, by sudo; it is waited for.
                pass
        time.sleep(0.01)


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
