"""The figures of memory equal the program's own, and its faults lead to their lines."""

import json
import re
from collections import Counter
from typing import Any

from rig import WORKLOADS, Rig, check, figure, finish, wait_for
from standby import apart, start_recording, stop_recording

MIB = 1 << 20
MAX_RATE_ERROR = 0.05
MAX_GROWTH_MIB = 2


def line_of(source: str, name: str) -> int:
    lines = (WORKLOADS / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"line: {name}"))


def layers(rig: Rig, *options: str) -> dict[str, Any]:
    return {row["layer"]: row for row in rig.report("memory", "--by", "layer", *options)}


def findings(rig: Rig, trace: str = "trace.bin") -> dict[str, Any]:
    return {finding["kind"]: finding for finding in rig.report("summary", trace=trace)["findings"]}


def assert_leak(finding: Any, source: str, mib: float) -> str:
    [rate] = re.findall(r"about ([\d.]+) MiB a step", finding["text"])
    assert finding["location"]["line"] == line_of(source, "leak"), finding
    assert abs(float(rate) / mib - 1) <= MAX_RATE_ERROR, finding["text"]
    return f"{rate} MiB a step for a true {mib}"


def equals_pytorch(rig: Rig, settings: str) -> str:
    output = rig.run(rig.traced(rig.python("tensors.py", "phases")), {"PYTORCH_CUDA_ALLOC_CONF": settings})[0]
    marks = {event["name"]: event["start_ns"] for event in rig.report("events") if event["kind"] == "mark"}
    compared = 0
    for theirs in map(json.loads, output.splitlines()):
        phase, their_lines = theirs.pop("phase"), theirs.pop("lines")
        window = "--to", f"{marks[phase]}ns"
        own = layers(rig, *window)
        ours = {
            "allocated": own["tensors"]["live_bytes"],
            "reserved": own["reserved"]["live_bytes"],
            "peak_allocated": own["tensors"]["peak_bytes"],
            "peak_reserved": own["reserved"]["peak_bytes"],
        }
        assert ours == theirs, f"{phase}: {ours}, but PyTorch has {theirs}"

        our_lines: Counter[str] = Counter()
        for row in rig.report("memory", *window):
            if row["heap"] == "tensors":
                our_lines[str(row["line"])] += row["live_bytes"]
        assert their_lines and {line: our_lines[line] for line in their_lines} == their_lines, (our_lines, their_lines)
        compared += len(their_lines)
    assert len(marks) == 3 and "memory_growth" not in findings(rig)
    return f"4 totals at each of 3 moments, and {compared} figures of lines, are equal to the byte"


@check()
def default_allocator(rig: Rig) -> str:
    return equals_pytorch(rig, "expandable_segments:False")


@check()
def expandable_segments(rig: Rig) -> str:
    return equals_pytorch(rig, "expandable_segments:True")


@check()
def driver_totals(rig: Rig) -> str:
    theirs = json.loads(rig.run(rig.traced([rig.tools.compiled("blocks.cu"), "count"]))[0])
    own = layers(rig)
    ours = {name: own[name]["live_bytes"] for name in theirs}
    assert ours == theirs, f"{ours}, but the program has {theirs}"
    lines = {row["heap"]: row["line"] for row in rig.report("memory") if row["heap"] and row["allocations"]}
    assert len(lines) == 5 and all(lines.values()), f"a heap has no line: {lines}"
    assert findings(rig)["out_of_memory"]["location"]["line"] == line_of("blocks.cu", "too much"), findings(rig)
    return f"{len(theirs)} totals are equal to the byte; {own['unexplained']['live_bytes']} bytes are unexplained"


@check()
def leak_until_full(rig: Rig) -> str:
    rig.run(rig.traced(rig.python("tensors.py", "leak")), status=1)
    found = findings(rig)
    assert next(iter(found)) == "out_of_memory", list(found)
    assert f"tensors.py:{line_of('tensors.py', 'leak')}" in found["out_of_memory"]["next_step"], found["out_of_memory"]
    return assert_leak(found["memory_growth"], "tensors.py", 32)


@check(alone=True)
def leak_and_page_faults(rig: Rig) -> str:
    rig.run(rig.traced([rig.tools.compiled("blocks.cu"), "tracker"]))
    found = findings(rig)
    faults = found["page_faults"]
    assert "age_tracks" in faults["text"] and faults["location"]["line"] == line_of("blocks.cu", "faults"), faults
    return f"{assert_leak(found['memory_growth'], 'blocks.cu', 2)}. {faults['text']}"


@check()
def caught_error_sets_a_snapshot_off(rig: Rig) -> str:
    assert "caught" in rig.run(rig.traced(rig.python("tensors.py", "caught"), "--ring", "30s", "--after", "200ms"))[0]
    finding = findings(rig, "trace.snapshot1.bin")["out_of_memory"]
    assert finding["location"]["line"] == line_of("tensors.py", "too much"), finding
    assert "for 1.00 TiB failed" in finding["text"] and "earlier one" not in finding["text"], finding["text"]
    return str(finding["text"])


def has_no_leak(rig: Rig) -> str:
    assert not {"memory_growth", "out_of_memory"} & findings(rig).keys(), findings(rig)
    return f"no finding on memory; the tensors reach {layers(rig)['tensors']['peak_bytes'] / MIB:.0f} MiB"


@check()
def growing_cache_is_no_leak(rig: Rig) -> str:
    rig.run(rig.traced(rig.python("tensors.py", "cache")))
    return has_no_leak(rig)


@check()
def training_is_no_leak(rig: Rig) -> str:
    rig.run(rig.traced(rig.python("models.py", "train", 200)))
    return has_no_leak(rig)


@check()
def late_start(rig: Rig) -> str:
    program = rig.start([rig.tools.sampler, "standby", "--", *rig.python("tensors.py", "late")], apart(rig))
    try:
        wait_for("the program", (rig.folder / "pid").exists, 180)
        recording = start_recording(rig)
        (rig.folder / "go").touch()
        wait_for("the allocation", (rig.folder / "allocated").exists)
        stop_recording(recording)
    finally:
        for name in ("go", "end"):
            (rig.folder / name).touch()
    output, own = finish(program)[0], layers(rig)
    assert own["tensors"]["live_bytes"] == figure(output, "allocated"), (own, output)
    assert own["reserved"]["live_bytes"] == figure(output, "reserved"), (own, output)
    holders = {row["line"] or row["holder"]: row["live_bytes"] for row in rig.report("memory")}
    assert holders["allocated earlier"] == 64 * MIB and holders[line_of("tensors.py", "late")] == 48 * MIB, holders
    return "the totals equal PyTorch's, and the weights are allocated earlier"


@check()
def stays_flat(rig: Rig) -> str:
    output = rig.run(rig.traced(rig.python("tensors.py", "churn", rig.tools.compiled("allocator.cpp"))))[0]
    allocations, growth = layers(rig)["tensors"]["allocations"], figure(output, "growth_mib")
    detail = f"{growth:.2f} MiB of growth over {allocations:,} allocations in {figure(output, 'seconds'):.0f} s"
    assert allocations == 100_000_001 and growth <= MAX_GROWTH_MIB, detail
    return detail
