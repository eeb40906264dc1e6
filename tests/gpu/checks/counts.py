"""Every kernel and copy is recorded, and the program's results do not change."""

import re
from pathlib import Path

from checks.releases import listed, release_of
from frames import worst_lateness_ns
from rig import Rig, Skipped, Word, check


def assert_only_host_functions_hide_time(rig: Rig) -> None:
    """Work that stays queued behind a host function has no known cause, as happens to JAX on a shared GPU.

    With no holes in the trace, the only other source of unknown time is work that lacks its launch call.
    """
    events = rig.report("events")
    calls = [event for event in events if event["kind"] == "call"]
    assert any(call["name"].endswith("LaunchHostFunc") for call in calls), "time is unknown without a host function"
    launched = {(call["process"], call["correlation"]) for call in calls}
    for event in events:
        if event["kind"] in ("kernel", "copy", "memset"):
            assert (event["process"], event["correlation"]) in launched, f"no launch call for {event}"


def compare(rig: Rig, command: list[Word], *options: Word, processes: int = 1) -> str:
    """The independent count is a run under floor.cpp, which reads the records through NVIDIA's own headers."""
    counted, counts = rig.run(command, rig.floor(FLOOR_COUNT="1"))
    traced, said = rig.run(rig.traced(command, *options))
    assert traced == counted and "result=" in traced, f"{traced!r} against {counted!r}"
    rows = re.findall(r"floor: kernels=(\d+) copies=(\d+) memsets=(\d+)", counts)
    expected = [sum(int(row[column]) for row in rows) for column in range(3)]
    summary = rig.report("summary")
    recorded = [summary[kind] for kind in ("kernels", "copies", "memsets")]
    assert recorded == expected and expected[0] > 0, f"{recorded} against {expected}: {said}"
    assert summary["complete"] and summary["lost_events"] == 0 and not summary["unknown"], summary["unknown"]
    assert len(summary["devices"]) == 1, [device["name"] for device in summary["devices"]]
    if summary["devices"][0]["unknown_ns"]:
        assert_only_host_functions_hide_time(rig)
    assert sum(process["cupti"] is not None for process in summary["processes"]) >= processes
    trace = rig.folder / "trace.bin"
    assert worst_lateness_ns(trace) == 0, f"work came {worst_lateness_ns(trace)} ns behind a checkpoint"
    return f"kernels, copies, memsets {recorded}; {trace.stat().st_size / sum(recorded):.1f} B a GPU event"


@check()
def resnet(rig: Rig) -> str:
    detail = compare(rig, rig.python("models.py", "resnet", 300))
    steps = next(row for row in rig.report("ranges") if row["name"] == "step")
    assert steps["count"] == 300 and steps["gpu_ns"] > 0, steps
    names = {row["name"] for row in rig.report("metrics")}
    assert {"gpu0.load", "gpu0.clock", "gpu0.temp", "power.total", "cpu.load", "ram.used"} <= names, names
    return detail


@check()
def decode(rig: Rig) -> str:
    return compare(rig, rig.python("models.py", "decode", 300))


@check()
def train(rig: Rig) -> str:
    return compare(rig, rig.python("models.py", "train", 20))


@check()
def graph(rig: Rig) -> str:
    return compare(rig, rig.python("models.py", "graph", 300))


@check()
def workers(rig: Rig) -> str:
    return compare(rig, ["sh", "-c", '"$@"; exit $?', "sh", *rig.python("frameworks.py", "workers")], processes=2)


@check()
def cupy(rig: Rig) -> str:
    return compare(rig, rig.python("frameworks.py", "cupy"))


@check()
def jax(rig: Rig) -> str:
    return compare(rig, rig.python("frameworks.py", "jax"))


@check()
def cuda_cpp(rig: Rig) -> str:
    detail = compare(rig, rig.work("mixed"), processes=2)
    events = rig.report("events")
    # Two processes of three threads and a graph, counted in the source.
    assert sum(event["kind"] == "kernel" for event in events) == 2 * (3 * 100 + 10 * 200 + 1)
    labels = {(event["kind"], event["domain"], event["name"]) for event in events}
    expected = {("range", "vision", "registered"), ("range", None, "wide"), ("range", None, "started")}
    assert expected | {("mark", None, "done")} <= labels, labels
    assert {"lane 0", "lane 1", "lane 2"} <= {event["thread_name"] for event in events}
    shapes = {(str(event["grid"]), str(event["block"])) for event in events if event["kind"] == "kernel"}
    assert len(shapes) == 4, shapes
    return detail


@check()
def other_cupti_releases(rig: Rig) -> str:
    """Nsight Compute ships many releases. Those before 12.5 cannot select calls."""
    found = {path.name: path for path in Path("/opt/nvidia").glob("**/libcupti.so.1[12].*")}
    usable = [path for name, path in sorted(found.items()) if name >= "libcupti.so.11.8"] + listed()
    if not usable:
        raise Skipped("Nsight Compute is not installed under /opt/nvidia")
    worked = []
    for library in usable:
        said = rig.run(rig.traced(rig.work("mixed"), "--cupti", library))[1]
        summary = rig.report("summary")
        assert summary["kernels"] == 2 * (3 * 100 + 10 * 200 + 1), f"{library.name}: {said}"
        assert not summary["unknown"] and worst_lateness_ns(rig.folder / "trace.bin") == 0, f"{library.name}: {said}"
        assert summary["devices"][0]["unknown_ns"] == 0, f"{library.name} lacks launch calls: {summary['devices']}"
        worked.append(release_of(rig))
    return ", ".join(worked)


@check(alone=True)
def little_gpu_memory(rig: Rig) -> str:
    return compare(rig, rig.work("tight"))
