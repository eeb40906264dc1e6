"""Stalls by source line, and the faults of kernels. Only one process can sample a GPU, so each check runs alone."""

import csv
import re
import shutil
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from checks.counters import peak_mib, program, share, steps
from checks.leaving import wait_until_left
from checks.restarts import on_standby
from rig import WORKLOADS, Rig, Skipped, Word, check, figure, finish
from standby import apart, finalizations, stop_recording

DEFAULT = ["--counters", "default,stalls"]
STALLS = ["--counters", "stalls"]
OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
LATE_TURNS = 8
Row = dict[str, Any]

# The parts of the GPU by the starts of their counters' names. All others are in the SMs.
PARTS = {"dram__": "DRAM", "fbpa__": "DRAM", "lts__": "L2", "l1tex__": "L1 and shared memory"}


def planted(source: Path) -> dict[str, dict[int, str]]:
    """Each kernel of a workload, with the kind of fault on each of its marked lines."""
    kernels: dict[str, dict[int, str]] = {}
    lines: dict[int, str] = {}
    text = source.read_text()
    for number, line in enumerate(text.splitlines(), 1):
        name = re.match(r"(?:__global__ void|def) (\w+)\(", line)
        if name and (line.startswith("__global__") or f"@triton.jit\n{line}" in text):
            lines = kernels[name[1]] = {}
        if fault := re.search(r"FAULT: (\w+)$", line):
            lines[number] = fault[1]
    return kernels


def misjudged(rig: Rig, source: str) -> tuple[list[str], int]:
    """The kernels whose fault or line is wrong in the table or in the summary, and how many there are in all."""
    rows = {row["name"]: row for row in rig.report("kernels")}
    findings = [finding for finding in rig.report("summary")["findings"] if finding["kind"] == "slow_kernel"]
    kernels = planted(WORKLOADS / source)
    wrong = []
    for name, marked in kernels.items():
        faults = [(fault["kind"], (fault["location"] or {}).get("line", 0)) for fault in rows[name]["faults"]]
        told = [finding["location"]["line"] for finding in findings if f'"{name}"' in finding["text"]]
        is_right = not faults and not told
        if marked:
            is_right = bool(faults) and marked.get(faults[0][1]) == faults[0][0] and told == [faults[0][1]]
        if not is_right:
            wrong.append(f"{name}: {faults}, told {told}, {rows[name]['verdict']}")
    return wrong, len(kernels)


def nsight_compute(rig: Rig, command: list[Word], *options: str) -> tuple[list[Row], str]:
    """Profiles the first launch of each shape, and returns the rows and the program's output."""
    if not shutil.which("ncu"):
        raise Skipped("ncu is not installed")
    usual = "--cache-control none --clock-control none --csv --page raw --print-units base --log-file ncu.csv"
    usual += " --print-kernel-base mangled --filter-mode per-launch-config --launch-count 1"
    output = rig.run(["ncu", *usual.split(), *options, *command])[0]
    return read_launches(rig.folder / "ncu.csv"), output


def read_launches(path: Path) -> list[Row]:
    lines = [line for line in path.read_text().splitlines() if line.startswith('"')]
    return list(csv.DictReader(lines))[1:]


def part_of(name: str) -> str:
    return next((part for start, part in PARTS.items() if name.startswith(start) or name == part), "SM")


def limiting_part(launch: Row) -> str:
    """The part with the highest value in the breakdowns of Nsight Compute's two throughputs."""
    loads = {
        name: float(value.replace(",", ""))
        for name, value in launch.items()
        if name.endswith(OF_PEAK) and not name.startswith("gpu__") and "__throughput" not in name
    }
    return part_of(max(loads, key=lambda name: loads[name]))


def agreeing(rig: Rig, launches: list[Row]) -> float:
    """The share of the kernel time whose limiting part is the one that Nsight Compute gives for its shape."""

    def sizes(text: str) -> tuple[int, ...]:
        return (*map(int, re.findall(r"\d+", text.replace(",", " ") if "(" in text else text)), 1, 1)[:3]

    truth = defaultdict(set)
    for launch in launches:
        shape = (launch["Kernel Name"], sizes(launch["Grid Size"]), sizes(launch["Block Size"]))
        truth[shape].add(limiting_part(launch))

    def agrees(row: Row) -> bool:
        grid, block = re.findall(r"(?:grid|block) ([\dx]+)", row["shape"])
        parts = truth[row["raw_name"], sizes(grid), sizes(block)]
        return bool(row["limiting_unit"]) and part_of(row["limiting_unit"]) in parts

    rows = rig.report("kernels", "--by", "shape")
    return share(rows, [row for row in rows if agrees(row)])


def judge(rig: Rig, source: str, command: list[Word], once: list[Word]) -> str:
    """Records a workload with the default set and stalls, and holds what is said of it against its marks and Nsight Compute."""
    expected = rig.run(command)[0]
    assert rig.run(rig.traced(command, *DEFAULT))[0] == expected
    wrong, count = misjudged(rig, source)
    agreement = agreeing(rig, nsight_compute(rig, once, "--section", "SpeedOfLight")[0])
    report = f"{count - len(wrong)} of {count} kernels are judged right, and {agreement:.0%} have ncu's limiting unit"
    assert not wrong and agreement > 0.99, f"{report}: {wrong}"
    return report


@check(alone=True)
def textbook_faults(rig: Rig) -> str:
    binary = rig.tools.compiled("slow_kernels.cu")
    return judge(rig, "slow_kernels.cu", [binary, 200], [binary, 1])


@check(alone=True)
def unseen_faults(rig: Rig) -> str:
    binary = rig.tools.compiled("unseen_kernels.cu")
    return judge(rig, "unseen_kernels.cu", [binary, 200], [binary, 1])


@check(alone=True)
def unseen_faults_in_triton(rig: Rig) -> str:
    source = "unseen_kernels.py"
    return judge(rig, source, rig.python(source, 150), rig.python(source, 1))


@check(alone=True)
def training(rig: Rig) -> str:
    """Nsight Compute would take half an hour for all sections of a step, so its time is that of fewer."""
    plain, _ = steps(rig, rig.traced(rig.python("timed_steps.py", "train", 4), "--out", "plain.bin"))
    times, _ = steps(rig, rig.traced(rig.python("timed_steps.py", "train", 35), *DEFAULT, "--counter-budget", 100))
    added = sum(times) - sum(plain[:6]) - statistics.median(plain[6:]) * len(times[6:])
    rows = rig.report("kernels")
    sampled = share(rows, [row for row in rows if row["stalls"]])
    options = ["--profile-from-start", "off", "--section", "SpeedOfLight"]
    agreement = agreeing(rig, nsight_compute(rig, rig.python("timed_steps.py", "train", 0), *options)[0])
    report = f"ncu's limiting unit for {agreement:.1%} and stalls for {sampled:.1%} of kernel time, in {added:.1f} s"
    assert agreement >= 0.9 and sampled >= 0.9, report
    return report


@check(alone=True)
def cost(rig: Rig) -> str:
    def round_us(*options: Word) -> float:
        return figure(rig.run(rig.traced(program(rig, "traffic", 1), *options))[0], "us_per_round")

    kernels = round_us(*STALLS) / round_us()
    plain, plain_mib = steps(rig, rig.traced(rig.python("timed_steps.py", "train", 4), "--out", "plain.bin"))
    times, mib = steps(rig, rig.traced(rig.python("timed_steps.py", "train", 4), *STALLS))
    step = statistics.median(times[6:]) / statistics.median(plain[6:])
    added_mib = peak_mib(rig, "trace.bin") - mib - (peak_mib(rig, "plain.bin") - plain_mib)
    rows = rig.report("kernels")
    sampled = share(rows, [row for row in rows if row["stalls"]])
    report = f"kernels {kernels - 1:+.2%}, training {step - 1:+.2%} and {added_mib:.0f} MiB, {sampled:.1%} sampled"
    assert max(kernels, step) <= 1.02 and added_mib <= 32 and sampled > 0.99, report
    assert rig.report("summary")["lost_events"] == 0
    return report


@check(alone=True)
def results_are_unchanged(rig: Rig) -> str:
    for mode in ["graphs", "threads", "reset", "handshake"]:
        expected = rig.run(rig.traced(program(rig, mode), "--quiet", "--out", "plain.bin"))[0]
        kernels = rig.report("summary", trace="plain.bin")["kernels"]
        for options in [STALLS] if mode == "handshake" else [STALLS, DEFAULT]:
            output, said = rig.run(rig.traced(program(rig, mode), "--quiet", *options))
            assert (output, said) == (expected, ""), f"{mode} {options}: {output} {said}"
            assert rig.report("summary")["kernels"] == kernels, f"{mode} {options}"
            if mode == "graphs":
                [node] = [row for row in rig.report("kernels") if row["name"] == "churn<100>"]
                assert node["stalls"] and node["lines"], node
    return "the same results and numbers of kernels with graphs, threads, a device reset and a kernel that waits"


@check(alone=True)
def a_graph_of_pytorch(rig: Rig) -> str:
    """Its one launch that counts comes right after modules have been loaded."""
    rig.run(rig.traced(rig.python("models.py", "graph", 300), *STALLS))
    rows = rig.report("kernels")
    sampled = share(rows, [row for row in rows if row["stalls"]])
    assert sampled > 0.99, sampled
    return f"stalls for {sampled:.1%} of the kernel time"


def end_restless(rig: Rig, running: Any) -> None:
    (rig.folder / "end").touch()
    output = finish(running, limit_s=20)[0]
    assert "result=right" in output, f"{rig.folder.name}: {output}"


@check(alone=True)
def leaving(rig: Rig) -> str:
    """A recording that was there from the start ends while the program runs on."""
    for way in ["crowd", "deep", "direct"]:
        own = Rig(rig.tools, rig.folder / way)
        with on_standby(own, [rig.tools.compiled("restless.cu"), way], STALLS) as running:
            wait_until_left(own, 1)
            end_restless(own, running)
        assert any(row["lines"] for row in own.report("kernels")), way
    return "CUPTI leaves beside graphs, captures, a full queue and threads that call the driver"


@check(alone=True)
def late_turns(rig: Rig) -> str:
    counts = {}
    for way in ["crowd", "deep", "direct"]:
        own = Rig(rig.tools, rig.folder / way)
        with on_standby(own, [rig.tools.compiled("restless.cu"), way], None) as running:
            sampler = own.start([rig.tools.sampler, *STALLS, "--every", "1200ms", "--duration", "700ms"], apart(own))
            time.sleep(1.2 * LATE_TURNS)
            said = stop_recording(sampler)[1]
            counts[way] = finalizations(own)
            end_restless(own, running)
        assert any(row["stalls"] for row in own.report("kernels")), f"{way}: {said}"
        assert own.report("summary")["lost_events"] == 0 and counts[way] > LATE_TURNS / 2, f"{counts}: {said}"
    return f"in {LATE_TURNS} turns CUPTI left {counts} times, with no fault and no loss"
