"""A stand-in trainer that sleeps by a known law, with faults on request.

An epoch takes: work * fraction**exponent * (serial + (1 - serial) / devices), plus the planted causes.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
defaults = {"work": 0.1, "serial": 0, "exponent": 1, "startup": 0, "first": 0, "per-step": 0, "communication": 0}
for name, default in (defaults | {"contention": 0, "straggler": 0}).items():
    parser.add_argument(f"--{name}", type=float, default=default)
parser.add_argument("--say", choices=["events", "output", "nothing"], default="events")
parser.add_argument("--fault", help="crash, oom, hang, nan, idle, mismatch, all-data or flood")
parser.add_argument("--at", type=int, help="the device count that has the fault (default: all)")
parser.add_argument("--spawn", type=Path, help="leave a stubborn daemon behind, and note both process ids here")
parser.add_argument("--note", type=Path, help="append the arguments, variables and cores here")
options, rest = parser.parse_known_args()

devices, batch = int(os.environ["GPUSCALE_DEVICES"]), int(os.environ["GPUSCALE_BATCH"])
fraction, epochs = float(os.environ["GPUSCALE_FRACTION"]), int(os.environ["GPUSCALE_EPOCHS"])
gpus = list(filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
fault = options.fault if options.at in (None, devices) else None
fraction = 1 if fault == "all-data" else fraction
state = Path(os.environ.get("FAKE_NVML_STATE", "."))

if options.note:
    with options.note.open("a") as file:
        print(json.dumps({"rest": rest, "env": dict(os.environ), "cores": sorted(os.sched_getaffinity(0))}), file=file)
if options.spawn:
    stubborn = "trap '' TERM HUP INT; echo $$ >> \"$0\"; exec sleep 600"
    subprocess.run(["sh", "-c", 'sh -c "$0" "$1" &', stubborn, options.spawn], start_new_session=True)
    with options.spawn.open("a") as file:
        print(os.getpid(), file=file)
if fault == "crash":
    sys.exit("<script>alert(1)</script> ``` the planted crash")
if fault == "oom":
    sys.exit("RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB")
if fault == "hang":
    print("about to hang")
    time.sleep(600)
if fault == "flood":
    sys.stdout.buffer.write(bytes(range(128, 256)) * 80_000 + b"\n" + b"\x00\xff chatter\n" * 200_000)

time.sleep(options.startup)
busy = [state / f"{gpu}.busy" for gpu in (gpus[:1] if fault == "idle" else gpus)]
for marker in busy:
    marker.touch()
for epoch in range(epochs):
    if options.say == "output":
        sys.stdout.write(f"\r\x1b[1mEpoch \x1b[32m{epoch + 1}\x1b[0m/{epochs} ")
        sys.stdout.flush()
    start, nap = time.perf_counter(), 0.02 * bool(options.contention)
    time.sleep(nap)  # By now, any runs beside this one have shown themselves.
    seconds = options.work * fraction**options.exponent * (options.serial + (1 - options.serial) / devices)
    seconds += options.first * (epoch == 0) + options.communication * (devices > 1)
    seconds += options.per_step * 16 * fraction / batch
    seconds += options.contention * (len(list(state.glob("*.busy"))) > 1)
    seconds += options.straggler * any(gpu.endswith("1") for gpu in gpus)
    time.sleep(max(0, seconds - (time.perf_counter() - start)))
    if options.say == "events":
        event = {"event": "epoch", "epoch": epoch, "seconds": seconds, "end": time.time()}
        event["samples"] = 1000 * fraction / int(os.environ["GPUSCALE_NODES"])
        event |= {"devices": 1 if fault == "mismatch" else devices, "loss": float("nan" if fault == "nan" else 1)}
        with Path(os.environ["GPUSCALE_EVENTS"]).open("a") as file:
            print(json.dumps(event), file=file)
for marker in busy:
    marker.unlink()
