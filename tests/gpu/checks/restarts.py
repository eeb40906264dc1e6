"""One recording after another, at the moments and with the options that CUPTI takes worst."""

import contextlib
import itertools
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from rig import Rig, Skipped, Word, check, growth_mib, memory_mib, wait_for
from standby import apart, has_launch_calls, start_recording, stop_recording

STRESS_SECONDS = 20
MAX_GROWTH_MIB = 12
# What `work busy long-kernels` launches before it waits for 0.4 s. A recording can begin and end within that wait.
KERNELS_BEFORE_A_LONG_WAIT = 202


@contextlib.contextmanager
def on_standby(rig: Rig, command: list[Word], first: list[str] | None) -> Iterator[subprocess.Popen[str]]:
    """With `first`, a sampler with those options is there when CUDA starts, and records for half a second."""
    sampler = rig.start([rig.tools.sampler, *first], apart(rig)) if first is not None else None
    wait_for("the sampler", lambda: not sampler or (rig.folder / "trace.bin").exists())
    program = rig.start([rig.tools.sampler, "standby", "--", *command], apart(rig))
    try:
        wait_for("the program", (rig.folder / "pid").exists, 180)
        if sampler:
            time.sleep(0.5)
            stop_recording(sampler)
        yield program
        assert program.poll() is None or (rig.folder / "end").exists()
    except Exception as error:
        with contextlib.suppress(subprocess.TimeoutExpired):
            said = program.communicate(timeout=3)[1]
            raise AssertionError(f"{rig.folder.name} ended with {program.returncode}: {said}{error}") from error
        raise
    finally:
        program.kill()
        if sampler:
            sampler.kill()


def growth_under_the_floor(rig: Rig, where: str) -> int:
    program = rig.start(rig.work("busy", where), rig.floor())
    try:
        wait_for("the program", (rig.folder / "pid").exists)
        return round(growth_mib(program.pid, after_s=STRESS_SECONDS / 4, over_s=STRESS_SECONDS * 3 / 4))
    finally:
        program.kill()


@check(alone=True)
def busy_programs(rig: Rig) -> str:
    def stress(where: str, start: str) -> tuple[str, int, list[int], int]:
        own, memory, without_calls = Rig(rig.tools, rig.folder / f"{where}-{start}"), [], []
        with on_standby(own, own.work("busy", where), [] if start == "early" else None) as program:
            end = time.monotonic() + STRESS_SECONDS
            while time.monotonic() < end:
                stop_recording(start_recording(own))
                if not has_launch_calls(own):
                    without_calls.append(own.report("summary")["kernels"])
                memory.append(memory_mib(program.pid))
        return own.folder.name, len(memory), without_calls, round(memory[-1] - memory[len(memory) // 4])

    cases = list(itertools.product(("waiting", "polling", "launches", "long-kernels"), ("early", "late")))
    # Built first, so that the floor shares the GPU with the rest for the same time.
    rig.tools.compiled("floor.cpp")
    with ThreadPoolExecutor(len(cases) + 1) as pool:
        floor = pool.submit(growth_under_the_floor, Rig(rig.tools, rig.folder / "floor"), "launches")
        results = list(pool.map(lambda case: stress(*case), cases))
    # CUPTI 13.0 leaks in this case whoever turns it on, so only what the probe adds to that counts.
    inherent = {"launches-early": floor.result()}
    figures = (
        f"(program, recordings, kernels of those without calls, MiB of growth): {results}; under the floor: {inherent}"
    )
    for name, _, without_calls, growth in results:
        excused = KERNELS_BEFORE_A_LONG_WAIT if name.startswith("long-kernels") else 0
        assert all(0 < kernels <= excused for kernels in without_calls), figures
        assert growth - inherent.get(name, 0) <= MAX_GROWTH_MIB, figures
    return figures


@check(alone=True)
def the_leak_has_a_bound(rig: Rig) -> str:
    """With a CUPTI that leaks, the program grows until CUPTI is restarted, and no further."""
    log = rig.folder / "sampler.txt"
    with log.open("w") as said:
        command = [str(word) for word in rig.traced(rig.work("busy", "launches"))]
        sampler = subprocess.Popen(command, cwd=rig.folder, stderr=said)
    try:
        pid = rig.folder / "pid"
        wait_for("the program", lambda: pid.exists() and pid.read_text())
        program = int(pid.read_text())
        began = time.monotonic()
        before = growth_mib(program, after_s=2, over_s=8)
        if before <= MAX_GROWTH_MIB:
            assert "can leak" not in log.read_text(), log.read_text()
            raise Skipped("this CUPTI does not leak")
        wait_for("the restart", lambda: "was restarted" in log.read_text(), limit_s=120)
        # A leak that went on could at first hide in memory that the restart has freed.
        watch_s = 1.5 * (time.monotonic() - began)
        after = growth_mib(program, after_s=1, over_s=watch_s)
    finally:
        sampler.terminate()
        sampler.wait(15)
    summary = rig.report("summary")
    figures = f"{before:.0f} MiB in 8 s, and {after:.0f} MiB in {watch_s:.0f} s after the restart"
    figures += f"; {summary['kernels']} kernels, and unknown: {summary['unknown']}"
    assert after <= MAX_GROWTH_MIB and summary["lost_events"] == 0, figures
    notes = log.read_text()
    assert notes.count("can leak") == 1 and notes.count("was restarted") == 1, notes
    return figures


@check(alone=True)
def flat_memory(rig: Rig) -> str:
    """When CUPTI leaks it is for each kernel, so each program has the GPU to itself."""
    growth = {}
    for where, start in (("waiting", "late"), ("waiting", "early"), ("long-kernels", "late")):
        own, memory = Rig(rig.tools, rig.folder / f"{where}-{start}"), []
        with on_standby(own, own.work("busy", where), [] if start == "early" else None) as program:
            for _ in range(12):
                stop_recording(start_recording(own))
                memory.append(memory_mib(program.pid))
            time.sleep(2)
            sampler = start_recording(own)
            time.sleep(2)
            stop_recording(sampler)
            growth[own.folder.name] = round(memory_mib(program.pid) - memory[2], 1)
    figures = f"MiB over ten recordings and the time between them: {growth}"
    assert max(growth.values()) < MAX_GROWTH_MIB, figures
    return figures


@check(alone=True)
def stop_during_a_long_kernel(rig: Rig) -> str:
    with on_standby(rig, rig.work("stalled"), []):
        counts = {row["name"].split("(")[0]: row["count"] for row in rig.report("kernels")}
    assert counts == {"increment": 100, "timed": 1}, counts
    return "all 101 kernels before it are kept"


@check()
def whole_graphs(rig: Rig) -> str:
    with on_standby(rig, rig.work("busy", "waiting"), ["--graphs", "whole"]):
        assert any(event["kind"] == "graph" for event in rig.report("events"))
        for options in ([], ["--graphs", "whole"]):
            said = stop_recording(start_recording(rig, *options))[1]
            assert ("--graphs whole is ignored" in said) == bool(options), said
    return "whole from the start, and a later wish for whole graphs is refused without harm"


@check()
def whole_graphs_too_late(rig: Rig) -> str:
    """Its graph was made without them, which is the case that crashes CUPTI."""
    with on_standby(rig, rig.work("busy", "waiting"), None):
        stop_recording(start_recording(rig))
        said = stop_recording(start_recording(rig, "--graphs", "whole"))[1]
        assert "--graphs whole is ignored" in said, said
        # It would die in this recording at the latest.
        stop_recording(start_recording(rig))
    return "refused, and the program runs on"


@check()
def after_torch_profiler(rig: Rig) -> str:
    with on_standby(rig, rig.python("service.py", "profile"), []) as program:
        (rig.folder / "go").touch()
        wait_for("torch.profiler", lambda: (rig.folder / "profiled").exists() or program.poll() is not None)
        assert program.poll() is None
        for _ in range(2):
            said = stop_recording(start_recording(rig))[1]
            assert "nothing lost" in said, said
            assert has_launch_calls(rig), "a later recording has no launch calls"
    seen = int((rig.folder / "profiled").read_text())
    assert seen >= 5000, f"torch.profiler saw {seen} kernels of 10,000"
    return f"between recordings it sees {seen} kernels of 10,000, and later ones have their kernels and calls"
