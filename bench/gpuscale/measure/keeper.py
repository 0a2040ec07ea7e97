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
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(terminal: int, cores: str, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.sched_setaffinity(0, map(int, cores.split(",")))
    os.set_inheritable(terminal, False)
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    start = time.monotonic()
    if (child := os.fork()) == 0:
        become(command, terminal)
    report = wait(child, signals, start)
    end_descendants()
    try:  # noqa: SIM105
        os.write(1, report)
    except BrokenPipeError:
        pass


def become(command: list[str], terminal: int) -> None:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # In case the keeper itself is killed.
        os.setpgid(0, 0)
        for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), terminal, terminal]):
            os.dup2(source, target)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
    except OSError as error:
        os.write(terminal, os.fsencode(f"Cannot start {command[0]}: {error.strerror}\n"))
    finally:
        os._exit(127)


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
