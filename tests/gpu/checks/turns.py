"""Recording a service in turns."""

from typing import Any

from checks.services import Service
from rig import Rig, check, figure, wait_for
from standby import apart, start_recording, stop_recording

TURNS = 20
OPTIONS = ("--every", "1s", "--duration", "400ms")

# The first turn loads CUPTI, and the last is cut short by the stop.
EDGE_TURNS = 2

# The most by which the busy share in turns may differ from that of one long recording.
SHARE_TOLERANCE = 0.05

MAX_COST_PERCENT = 0.5


def turns_so_far(rig: Rig) -> int:
    words = rig.run([rig.tools.sampler, "status"], apart(rig))[0].split()
    return int(words[words.index("so") - 2].replace(",", ""))


def turn_spans(summary: Any) -> list[range]:
    """The time between the pauses, which are the holes that belong to no process."""
    spans = []
    start_ns = summary["start_ns"]
    for hole in summary["unknown"]:
        if hole["pid"] is None and hole["cause"] == "not recorded":
            spans.append(range(start_ns, hole["start_ns"]))
            start_ns = max(start_ns, hole["end_ns"])
    spans.append(range(start_ns, summary["end_ns"]))
    return [span for span in spans if span]


def busy_share(summary: Any) -> float:
    gpu = summary["devices"][0]
    return float(gpu["busy_ns"] / gpu["recorded_ns"])


def record_in_turns(rig: Rig) -> str:
    """Writes trace.bin, and returns what the sampler said."""
    sampler = start_recording(rig, *OPTIONS)
    try:
        wait_for("enough turns", lambda: turns_so_far(rig) >= TURNS, 3 * TURNS)
    finally:
        said = stop_recording(sampler)[1]
    return said


@check(alone=True)
def a_service_in_turns(rig: Rig) -> str:
    service = Service(rig, [rig.tools.sampler, "standby", "--"])
    try:
        service.ask("loop")
        said = record_in_turns(rig)
        summary = rig.report("summary")
        spans = turn_spans(summary)
        kernels = [rig.report("summary", "--from", f"{s.start}ns", "--to", f"{s.stop}ns")["kernels"] for s in spans]
        longest_gap_ns = rig.report("gaps", "--limit", 1)[0]["duration_ns"]

        rig.run([rig.tools.sampler, "--out", "whole.bin", "--duration", "5s"], apart(rig))
        whole = rig.report("summary", "--from", "1s", trace="whole.bin")
        report = service.ask("report")
    finally:
        service.process.kill()

    steps = summary["frames"]
    whole_steps = whole["frames"]
    figures = (
        f"{summary['recorded_ns'] / 1e9:.2f} s in {summary['turns']} turns, with {min(kernels[1:-1])} kernels or more; "
        f"busy {busy_share(summary):.1%} against {busy_share(whole):.1%} in one recording; "
        f"a step takes {steps['median_ns'] / 1e3:.0f} us against {whole_steps['median_ns'] / 1e3:.0f} us; "
        f"{report.strip()}"
    )
    assert figure(report, "wrong") == 0 and figure(report, "steps") > 0, figures
    assert summary["complete"] and summary["lost_events"] == 0 and "nothing lost" in said, f"{figures}: {said}"
    assert [process["pid"] for process in summary["processes"]] == [service.process.pid], summary["processes"]
    assert len(spans) == summary["turns"] >= TURNS - EDGE_TURNS and all(kernels[1:-1]), f"{figures}: {kernels}"
    assert sum(len(span) for span in spans) == summary["recorded_ns"], figures
    assert max(longest_gap_ns, steps["max_ns"]) <= max(len(span) for span in spans), figures
    assert abs(busy_share(summary) - busy_share(whole)) < SHARE_TOLERANCE, figures
    assert abs(steps["median_ns"] / whole_steps["median_ns"] - 1) < SHARE_TOLERANCE, figures
    return figures


@check(alone=True)
def a_second_a_minute(rig: Rig) -> str:
    """Measures what turns of one second cost. They come every two seconds, so that few will do."""
    service = Service(rig, [rig.tools.sampler, "standby", "--"])
    lost_ms = {}
    try:
        service.ask("compare")
        sampler = rig.start([rig.tools.sampler, "--every", "2s", "--duration", "1s"], apart(rig))
        service.ask("turns graph 1.5 1")
        for kind in ("graph", "decode"):
            lost_ms[kind] = round(figure(service.ask(f"turns {kind} 2 5"), "lost_ms"))
        stop_recording(sampler)
        assert rig.report("summary")["turns"] > 10
    finally:
        service.process.kill()
    percents = {kind: round(lost / 60_000 * 100, 2) for kind, lost in lost_ms.items()}
    figures = f"a turn costs {lost_ms} ms, which is {percents}% of a minute"
    assert max(percents.values()) <= MAX_COST_PERCENT, figures
    return figures
