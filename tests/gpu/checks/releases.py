"""How releases of CUPTI differ. Beside Nsight Compute's, it tries those that GPTUI_CHECK_CUPTI lists like PATH."""

import ctypes
import os
from pathlib import Path

from rig import Rig, Skipped, check, figure

BUSY_NS = 100_000_000


def listed() -> list[Path]:
    return [Path(path).resolve() for path in os.environ.get("GPTUI_CHECK_CUPTI", "").split(":") if path]


def bundled(*releases: str) -> list[Path]:
    found = {path.name: path for path in Path("/opt/nvidia").glob("**/libcupti.so.1[12].*")}
    return [found[name] for release in releases if (name := f"libcupti.so.{release}") in found]


def release_of(rig: Rig) -> str:
    return str(rig.report("summary")["processes"][0]["cupti"].split()[0])


def reports_host_nodes(rig: Rig) -> bool:
    """A graph's host nodes have records from CUDA 13.1 on. With an older driver, CUPTI accepts the request for them
    and delivers none.
    """
    driver = ctypes.c_int()
    assert ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver)) == 0
    return driver.value >= 13_010 and tuple(map(int, release_of(rig).split("."))) >= (13, 1)


@check(alone=True)
def hidden_work(rig: Rig) -> str:
    """Whether or not CUPTI reports the work, its time is not called idle."""
    results = []
    for library in [*bundled("12.6", "12.9"), rig.tools.cupti(), *listed()]:
        for way in ("conditional", "device-graph", "child-kernel", "host-function", "host-node"):
            said = rig.run(rig.traced([rig.tools.compiled("hidden.cu"), way], "--cupti", library))[1]
            device = rig.report("summary")["devices"][0]
            is_told = device["busy_ns"] + device["unknown_ns"] > 0.95 * BUSY_NS
            is_exempt = way == "host-node" and not reports_host_nodes(rig)
            assert is_told or is_exempt, f"{way} with {library}: {device}: {said}"
            shown = "busy" if device["busy_ns"] > BUSY_NS / 2 else "unknown" if is_told else "queued"
            results.append(f"{release_of(rig)} {way} {shown}")
    return ", ".join(results)


@check()
def stalls_of_old_releases(rig: Rig) -> str:
    """Before 12.4 their records carry `pthread_self`."""
    results = []
    for library in bundled("11.8", "12.1", "12.2", "12.3"):
        rig.run(rig.traced(rig.work("mixed"), "--cupti", library))
        events = rig.report("events")
        callers = {event["thread"] for event in events if event["kind"] == "call"}
        stalls = [event["thread"] for event in events if event["kind"] == "overhead"]
        # One that belongs to the process and lies in no recorded call has no thread.
        assert any(stalls) and set(stalls) <= {0, *callers}, f"{library.name}: {set(stalls)} against {callers}"
        results.append(f"{release_of(rig)}: {len(stalls)} stalls, {stalls.count(0)} without a thread")
    if not results:
        raise Skipped("Nsight Compute is not installed under /opt/nvidia")
    return ", ".join(results)


@check()
def doctor_tries_the_runtime(rig: Rig) -> str:
    libraries = [*bundled("11.8", "12.2"), rig.tools.cupti(), *listed()]
    for library in libraries:
        said = rig.start([rig.tools.sampler, "doctor", "--cupti", library]).communicate()[0]
        assert "and through CUDA's runtime are recorded" in said, f"{library}: {said}"
    return f"{len(libraries)} releases"


@check(alone=True)
def graphs_without_pause(rig: Rig) -> str:
    """CUPTI 13.0 before Update 1 has known crashes in flushes and in long runs of graphs."""
    if not listed():
        raise Skipped("GPTUI_CHECK_CUPTI names no library")
    results: list[str] = []
    for library in listed():
        runs = [Rig(rig.tools, rig.folder / f"{len(results)}-{number}") for number in range(6)]
        started = [run.start(run.traced(run.work("graph", 20), "--cupti", library)) for run in runs]
        kernels = 0
        for run, process in zip(runs, started, strict=True):
            printed, said = process.communicate()
            assert process.returncode == 0 and "result=right" in printed, f"{library}: {said}"
            summary = run.report("summary")
            assert summary["kernels"] + summary["lost_events"] >= figure(printed, "kernels"), f"{library}: {said}"
            kernels += summary["kernels"]
        results.append(f"{release_of(runs[0])}{' before Update 1' * ('Update 1,' in said)}: {kernels} kernels")
    return ", ".join(results)
