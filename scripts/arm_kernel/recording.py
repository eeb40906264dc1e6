"""Checks of what the sampler records. Each returns what it found, or raises `Failure`."""

import re
import shlex
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .downloads import ROOT
from .guest import ONLINE_CORES, Guest, is_running
from .terminal import Failure, expect


def count_names(guest: Guest, trace: Path, kind: str) -> Counter[str]:
    return Counter(event["name"] for event in guest.report("events", trace) if event["kind"] == kind)


def readings(rows: list[dict[str, Any]], metric: str) -> list[float]:
    """The values of one metric in the rows of `gptui metrics`."""
    values = [row["value"] for row in rows if row["name"] == metric]
    if not values:
        raise Failure(f"{metric} was not sampled")
    return values


def sensors(guest: Guest) -> str:
    """The guest idles, then loads every core, and then fills memory. It has no thermal zones, rails or clocks."""
    filled_mib = 200
    spin = "timeout 2 sh -c 'while :; do :; done' 2>/dev/null &" * ONLINE_CORES
    fill = f"dd if=/dev/zero of=filled bs=1M count={filled_mib}"
    guest.run(f'sampler -- sh -c "sleep 2; {spin} sleep 3; {fill}; sleep 2"')
    trace = guest.fetch("trace.bin")
    summary = guest.whole_summary(trace)
    rows = guest.report("metrics", trace)

    expect("the board", summary["board"], guest.run("tr -d '\\0' </sys/firmware/devicetree/base/model"))
    expect("cores online", set(readings(rows, "cpu.online")), {ONLINE_CORES})
    load = readings(rows, "cpu.load")
    if min(load) > 30 or max(load) < 90:
        raise Failure(f"cpu.load did not follow the work: {load}")
    used = readings(rows, "ram.used")
    growth_mib = (used[-1] - used[0]) / 2**20
    if abs(growth_mib - filled_mib) > 30:
        raise Failure(f"ram.used grew by {growth_mib:.0f} MiB, not by {filled_mib}")
    return f"cpu.load from {min(load):.0f} to {max(load):.0f}%; ram.used grew by {growth_mib:.0f} of {filled_mib} MiB"


def replay(guest: Guest) -> str:
    """A real recording passes through the probe to the nanosecond."""
    [figures] = re.findall(r'totals\("resnet", (.*)\)', (ROOT / "tests/recordings/src/lib.rs").read_text())
    kernels, kernel_ns, busy_ns, _ = map(int, figures.split(","))
    guest.run("sampler -- stand-in-program replay=resnet")
    trace = guest.fetch("trace.bin")
    summary = guest.whole_summary(trace)
    expect("kernels", summary["kernels"], kernels)
    expect("their time", sum(row["total_ns"] for row in guest.report("kernels", trace)), kernel_ns)
    expect("busy time", summary["devices"][0]["busy_ns"], busy_ns)
    return f"{kernels} kernels, busy for {busy_ns} ns"


def forked_worker(guest: Guest) -> str:
    """A worker that ends with `_exit` flushes nothing, so the last of its ranges come from the spool."""
    worker = "ranges=5000 payloads=handle launch=7 _exit=0"
    guest.run(f"sampler -- stand-in-program payloads=handle push=parent fork {worker} join launch=3 pop")
    trace = guest.fetch("trace.bin")
    wanted = Counter(["parent", *(f"Frame={number}" for number in range(5000))])
    found = count_names(guest, trace, "range")
    expect("ranges that are missing or too many", (wanted - found) + (found - wanted), Counter())
    expect("marks named by a payload", count_names(guest, trace, "mark"), {"by handle": 2})
    expect("processes", len(guest.report("summary", trace)["processes"]), 2)
    return f"{found.total()} ranges of 2 processes"


def exit_hook(guest: Guest) -> str:
    """To tell `_exit(0)` from a crash, the probe changes a page of the program that the loader has made read-only."""
    for status, snapshots in [(0, 0), (1, 1)]:
        program = f"stand-in-program launch=1 _exit={status}"
        guest.run(f"sampler --ring 1min --after 100ms --out {status}.bin -- sh -c '{program}; true'")
        expect(f"snapshots after _exit({status})", guest.run("ls").count(f"{status}.snapshot"), snapshots)
    return "a snapshot for _exit(1), and none for _exit(0)"


def backlog(guest: Guest) -> str:
    """While the sampler is stopped the spool's queue fills, and afterwards its pages are given back."""
    ranges = 200_000
    steps = f"mark=first touch=ready wait=stopped ranges={ranges} touch=queued wait=end ranges=1 _exit=0"
    guest.run(f"sampler -- stand-in-program {steps} >log 2>&1 & echo $! >sampler")
    program = guest.wait_for_pid("ready")
    guest.wait_until(f"grep gptui-spool /proc/{program}/maps")
    guest.run("kill -STOP $(cat sampler); touch stopped")
    guest.wait_for_pid("queued")
    spool_kib = f"$(grep -A4 gptui-spool /proc/{program}/smaps | awk '/^Rss/ {{ print $2 }}')"
    full_kib = int(guest.run(f"echo {spool_kib}"))
    if full_kib < 4 << 10:
        raise Failure(f"the spool holds only {full_kib} KiB")
    guest.run("kill -CONT $(cat sampler)")
    guest.wait_until(f"test {spool_kib} -lt {3 << 10}")
    emptied_kib = int(guest.run(f"echo {spool_kib}"))
    guest.run("touch end")
    guest.wait_until("! test -d /proc/$(cat sampler)")
    found = count_names(guest, guest.fetch("trace.bin"), "range")
    expect("ranges, and their different names", (found.total(), len(found)), (ranges + 1, ranges))
    return f"{found.total()} ranges; the spool shrank from {full_kib} to {emptied_kib} KiB"


def signal_witness(guest: Guest) -> str:
    """A signal to the sampler alone is passed on. Only its witness can tell it not to pass on one to the whole group."""
    # `wait` returns for each signal at once, so two that come close together are not taken for one.
    counter = "trap 'echo got >>signals' TERM; echo $$ >ready; until test -e end; do sleep 0.1 & wait; done; true"
    guest.run(f"setsid sampler -- sh -c {shlex.quote(counter)} >log 2>&1 & echo $! >sampler")
    guest.wait_for_pid("ready")
    guest.wait_until(is_running("signal-witness"))
    for sent, target in enumerate(["$(cat sampler)", "-$(cat sampler)"], start=1):
        guest.run(f"kill -TERM {target}")
        guest.wait_until(f"test $(wc -l <signals) -ge {sent}")
        # Time for a second copy to come.
        time.sleep(2)
        expect(f"signals after `kill {target}`", guest.run("cat signals").count("got"), sent)
    guest.run("touch end")
    guest.wait_until(f"! test -d /proc/$(cat sampler) && ! {is_running('signal-witness')}")
    guest.whole_summary(guest.fetch("trace.bin"))
    return "a signal to the sampler and one to its group each arrived once"


CHECKS: list[Callable[[Guest], str]] = [sensors, replay, forked_worker, exit_hook, backlog, signal_witness]
