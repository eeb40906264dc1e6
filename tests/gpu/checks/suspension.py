"""CUPTI is out for the time that --delay and --capture-range leave out."""

import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from checks.releases import listed
from rig import Rig, Word, check, finish, wait_for

RANGES = {"profiler": "cudaProfilerApi", "nvtx": "nvtx:window"}
KERNELS_A_RANGE = 300
MAX_PAUSE_MS = 50

# The most that may be left of tracing's cost between two ranges.
MAX_SHARE_LEFT = 0.4


def values(output: str, name: str) -> list[float]:
    return [float(value) for value in re.findall(rf"{name}=(\S+)", output)]


def run_for(rig: Rig, command: list[Word], seconds: float) -> str:
    program = rig.start(command)
    wait_for("the program", (rig.folder / "pid").exists)
    time.sleep(seconds)
    (rig.folder / "end").touch()
    output = finish(program, limit_s=30)[0]
    assert "result=right" in output, output
    return output


def record_ranges(rig: Rig, way: str, seconds: float, *options: Word) -> str:
    """Returns the program's output, once it is clear that every range has all its kernels."""
    output = run_for(rig, rig.traced([rig.tools.compiled("restless.cu"), way], *options), seconds)
    seen = sum(row["count"] for row in rig.report("kernels") if "inside_range" in row["name"])
    assert seen == KERNELS_A_RANGE * len(values(output, "pause")) > 0, f"{rig.folder.name}: {seen} kernels; {output}"
    return output


@check(alone=True)
def less_is_paid_outside(rig: Rig) -> str:
    command: list[Word] = [rig.tools.compiled("restless.cu"), "ranges"]
    plain_us = values(run_for(Rig(rig.tools, rig.folder / "plain"), command, 1), "outside_us")[0]
    figures = [f"a step takes {plain_us:.0f} us untraced"]
    for name, option in RANGES.items():
        output = record_ranges(Rig(rig.tools, rig.folder / name), "ranges", 5, "--capture-range", option)
        outside_us = statistics.median(values(output, "outside_us"))
        inside_us = statistics.median(values(output, "inside_us"))
        pause_ms = max(values(output, "pause"))
        figures.append(f"{name}: {outside_us:.0f} outside and {inside_us:.0f} inside, after {pause_ms} ms")
        assert outside_us - plain_us < MAX_SHARE_LEFT * (inside_us - plain_us) and pause_ms < MAX_PAUSE_MS, figures

    delayed = Rig(rig.tools, rig.folder / "delay")
    output = run_for(delayed, delayed.traced(command, "--delay", "6500ms"), 5)
    delayed_us = values(output, "outside_us")[0]
    figures.append(f"{delayed_us:.0f} within a delay")
    summary = delayed.report("summary")
    assert summary["kernels"] > 0 and not summary["unknown"], (figures, summary["unknown"])
    assert delayed_us < 1.03 * plain_us, figures
    return "; ".join(figures)


@check(alone=True)
def ranges_under_stress(rig: Rig) -> str:
    rig.tools.compiled("restless.cu")
    cases = [
        ("--cupti", library, "--capture-range", option)
        for library in [rig.tools.cupti(), *listed()]
        for option in RANGES.values()
    ]

    def one(number: int) -> list[float]:
        output = record_ranges(Rig(rig.tools, rig.folder / str(number)), "crowded-ranges", 20, *cases[number])
        return values(output, "pause")

    with ThreadPoolExecutor(len(cases)) as pool:
        pauses = [pause for pauses in pool.map(one, range(len(cases))) for pause in pauses]
    # Tracing that is on keeps nobody waiting.
    resumed = [pause for pause in pauses if pause > 1]
    assert len(resumed) > len(pauses) / 2, pauses
    return f"{len(pauses)} ranges have all their kernels; {len(resumed)} of them waited, for at most {max(pauses)} ms"
