"""The timeline is true, and costs no more than CUPTI itself."""

import time
from itertools import pairwise
from statistics import median

from frames import worst_lateness_ns
from rig import Rig, Word, check, figure, finish, memory_mib


@check(alone=True)
def gaps(rig: Rig) -> str:
    untraced = figure(rig.run(rig.work("gaps"))[0], "paced_gap_us")
    traced = figure(rig.run(rig.traced(rig.work("gaps", "truth.txt")))[0], "paced_gap_us")
    truth = [int(line) for line in (rig.folder / "truth.txt").read_text().split()]
    starts = sorted(event["start_ns"] for event in rig.report("events") if event["kind"] == "kernel")[-len(truth) :]
    errors = [abs((b - a) - (d - c)) for (a, b), (c, d) in zip(pairwise(starts), pairwise(truth), strict=True)]
    detail = (
        f"start-to-start off by {median(errors):.0f} ns, at most {max(errors)}; gap {traced} us, {untraced} untraced"
    )
    assert max(errors) <= 1000 and abs(traced / untraced - 1) <= 0.01, detail
    return detail


@check(alone=True)
def empty_launches(rig: Rig) -> str:
    """Runs vary from process to process, so they take turns. The floor has no stacks, so its bound holds without."""
    ways: dict[str, tuple[list[Word], dict[str, str]]] = {
        "floor": (rig.work("storm"), rig.floor()),
        "off": (rig.traced(rig.work("storm"), "--stacks", "off"), {}),
        "on": (rig.traced(rig.work("storm")), {}),
    }
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(7):
        for way, (command, env) in ways.items():
            times[way].append(figure(rig.run(command, env)[0], "us_per_launch"))
    ratios = {way: median(times[way]) / median(times["floor"]) for way in ("off", "on")}
    detail = f"{ratios['off']:.3f} times the floor, and {ratios['on']:.3f} with stacks; us a launch {times}"
    assert rig.report("summary")["kernels"] == 5 * 30_000 and ratios["off"] <= 1.05, detail
    return detail


@check(alone=True)
def million_kernels_a_second(rig: Rig) -> str:
    sampler = rig.start(rig.traced(rig.work("graph", 30)))
    time.sleep(29)
    peak_mib = memory_mib(sampler.pid, "VmHWM")
    output, said = finish(sampler)
    launched, summary = figure(output, "kernels"), rig.report("summary")
    early, late = figure(output, "early_rss_mib"), figure(output, "late_rss_mib")
    detail = f"{launched / 30e6:.2f} M kernels a second; sampler {peak_mib:.0f} MiB; program {early} then {late} MiB"
    assert summary["kernels"] == launched and summary["lost_events"] == 0, f"{detail}: {said}"
    assert peak_mib < 64 and late - early < 8, detail
    lateness = worst_lateness_ns(rig.folder / "trace.bin")
    (rig.folder / "trace.bin").unlink()
    assert lateness == 0, f"{detail}; work came {lateness} ns behind a checkpoint"
    return detail
