"""Stacks lead to the line to change. The comparison with py-spy needs that on the path."""

import os
import re
import shutil
from collections import Counter
from typing import Any

from rig import WORKLOADS, Rig, Skipped, Word, check, finish, memory_mib, wait_for
from standby import apart, start_recording, stop_recording

MAX_SHARE_DIFFERENCE = 5
MAX_SAMPLER_MIB = 32


def planted(source: str, name: str) -> str:
    lines = (WORKLOADS / source).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"planted: {name}")]
    return f"{source}:{number}"


def place(location: Any) -> str:
    return f"{os.path.basename(location['file'])}:{location['line']}" if location else "none"


def top_line(rig: Rig, source: str, name: str, command: list[Word]) -> str:
    sampler = rig.start(rig.traced(command))
    peak_mib = 0.0

    def has_ended() -> bool:
        nonlocal peak_mib
        try:
            peak_mib = memory_mib(sampler.pid, "VmHWM")
        except StopIteration:
            return True
        return False

    wait_for("the job", has_ended, 180)
    said = finish(sampler)[1]
    rows = rig.report("lines")[:3]
    summary = rig.report("summary")
    size = (rig.folder / "trace.bin").stat().st_size / (summary["kernels"] + summary["copies"] + summary["memsets"])
    lines = ", ".join(f"{place(row)} {row['idle_ns'] / 1e9:.2f} s" for row in rows)
    figures = f"idle: {lines}; {size:.1f} bytes an event; sampler {peak_mib:.0f} MiB"
    assert place(rows[0]) == planted(source, name) and "nothing lost" in said, f"{figures}: {said}"
    assert source.endswith(".cu") or peak_mib < MAX_SAMPLER_MIB, figures
    return figures


def python_job(rig: Rig, name: str) -> str:
    return top_line(rig, "planted.py", name, rig.python("planted.py", name))


def kernels_named(rig: Rig, part: str) -> list[Any]:
    return [row for row in rig.report("events") if row["kind"] == "kernel" and part in row["name"]]


@check()
def garbage_collection(rig: Rig) -> str:
    figures = python_job(rig, "train")
    gradients = [row for row in rig.report("kernels") if "wgrad" in row["name"]]
    assert {place(row["location"]) for row in gradients} == {planted("planted.py", "backward")}, gradients
    assert "ConvolutionBackward" in str(gradients[0]["stack"]), gradients[0]
    return f"{figures}; weight gradients lead to backward() and its node"


@check()
def slow_loader(rig: Rig) -> str:
    return python_job(rig, "loader")


@check()
def threads_for_requests(rig: Rig) -> str:
    return python_job(rig, "serve")


@check()
def recompilation(rig: Rig) -> str:
    return python_job(rig, "compile")


@check()
def mutex(rig: Rig) -> str:
    figures = top_line(rig, "camera.cu", "camera", [rig.tools.compiled("camera.cu")])
    places = Counter(place(row["location"]) for row in kernels_named(rig, "backbone"))
    assert places == {planted("camera.cu", "backbone"): 2000}, places
    return figures


@check()
def captured_graph(rig: Rig) -> str:
    rig.run(rig.traced(rig.python("planted.py", "graph")))
    for name in ("sqrt", "erf"):
        kernels = kernels_named(rig, name)
        places = Counter(place(row["location"]) for row in kernels)
        assert places[planted("planted.py", name)] == 99, places
    assert "layer 2" in str(kernels[-1]["stack"]), kernels[-1]
    return "from a graph's second run on, its kernels have the lines and the range of their capture"


@check(alone=True)
def against_py_spy(rig: Rig) -> str:
    """Both sample the main thread's wall-clock time, by the innermost line of the job's own file."""
    py_spy = shutil.which("py-spy")
    if not py_spy:
        raise Skipped("py-spy is not installed")
    job = rig.start([rig.tools.sampler, "standby", "--", *rig.python("planted.py", "train")], apart(rig))
    try:
        wait_for("the job", (rig.folder / "warm").exists, 120)
        options: list[Word] = ["--idle", "--nonblocking", "--threads", "--format", "raw", "--output", "spy.txt"]
        sampler = start_recording(rig)
        rig.run([py_spy, "record", "--pid", job.pid, "--duration", 6, "--rate", 200, *options])
        stop_recording(sampler)
    finally:
        job.kill()

    theirs: Counter[str] = Counter()
    for line in (rig.folder / "spy.txt").read_text().splitlines():
        if own := re.findall(r"planted\.py:\d+", line):
            theirs[own[-1]] += int(line.split()[-1])
    ours: Counter[str] = Counter()
    for row in rig.report("events"):
        if row["kind"] == "host sample" and row["thread"] == job.pid:
            ours[place(row["location"])] += row["end_ns"] - row["start_ns"]
    shares = {
        line: [round(100 * counts[line] / counts.total(), 1) for counts in (ours, theirs)] for line in ours | theirs
    }
    figures = f"our shares and py-spy's in %: { {line: pair for line, pair in shares.items() if max(pair) > 2} }"
    assert all(abs(one - other) < MAX_SHARE_DIFFERENCE for one, other in shares.values()), figures
    return figures
