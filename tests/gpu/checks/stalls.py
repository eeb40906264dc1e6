"""Stalls by source line, and the faults of kernels. Only one process can sample a GPU, so each check runs alone."""

import re
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from checks.counters import as_number, program, read_launches, share, step_times, under_nsight_compute
from checks.leaving import wait_until_left
from checks.restarts import on_standby
from rig import WORKLOADS, Rig, Word, check, figure, finish
from standby import apart, finalizations, stop_recording

DEFAULT = ["--counters", "default"]
STALLS = ["--counters", "stalls"]
OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
LATE_TURNS = 8
RIVALS = 12

# The section of `--set full` that names the limiting unit.
LIMITS = ["--section", "SpeedOfLight"]

# `--set full` would take half an hour for a whole step, so it is timed on this many launches.
TIMED_LAUNCHES = 10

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


def part_of(name: str) -> str:
    return next((part for start, part in PARTS.items() if name.startswith(start) or name == part), "SM")


def limiting_part(launches: list[Row]) -> str:
    """The busiest part in the breakdowns of Nsight Compute's two throughputs, over the time of all these launches."""
    names = [name for name in launches[0] if name.endswith(OF_PEAK)]
    names = [name for name in names if not name.startswith("gpu__") and "__throughput" not in name]

    def busy_time(name: str) -> float:
        return sum(as_number(launch[name]) * as_number(launch["gpu__time_duration.sum"]) for launch in launches)

    return part_of(max(names, key=busy_time))


def agreeing(rig: Rig, launches: list[Row]) -> float:
    """The share of the kernel time whose limiting part is the one that Nsight Compute gives for its shape."""

    def sizes(text: str) -> tuple[int, ...]:
        return (*map(int, re.findall(r"\d+", text)), 1, 1)[:3]

    truth = defaultdict(list)
    for launch in launches:
        truth[launch["Kernel Name"], sizes(launch["Grid Size"]), sizes(launch["Block Size"])].append(launch)

    def agrees(row: Row) -> bool:
        grid, block = re.findall(r"(?:grid|block) ([\dx]+)", row["shape"])
        theirs = truth[row["raw_name"], sizes(grid), sizes(block)]
        return bool(row["limiting_unit"] and theirs) and part_of(row["limiting_unit"]) == limiting_part(theirs)

    rows = rig.report("kernels", "--by", "shape")
    return share(rows, [row for row in rows if agrees(row)])


def judge(rig: Rig, source: str, command: list[Word], once: list[Word]) -> str:
    """Records a workload with the default set, and holds what is said of it against its marks and Nsight Compute."""
    expected = rig.run(command)[0]
    assert rig.run(rig.traced(command, *DEFAULT))[0] == expected
    wrong, count = misjudged(rig, source)
    rig.run(under_nsight_compute(once, "ncu.csv", *LIMITS))
    agreement = agreeing(rig, read_launches(rig.folder / "ncu.csv"))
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


def one_after_another(rig: Rig, commands: dict[str, list[Word]]) -> dict[str, str]:
    """Gives the output of each run of timed_steps.py. They import side by side, and use the GPU in turn."""
    running = {name: rig.start([*command, "--after", f"{name}.go"]) for name, command in commands.items()}
    outputs = {}
    try:
        for name, process in running.items():
            (rig.folder / f"{name}.go").touch()
            outputs[name] = finish(process)[0]
            (rig.folder / f"{name}.txt").write_text(outputs[name])
    finally:
        for process in running.values():
            process.terminate()
    return outputs


@check(alone=True)
def training(rig: Rig) -> str:
    until_measured = rig.python("timed_steps.py", "train", 3, "--until-quiet")
    six_steps = rig.python("timed_steps.py", "train", 0)
    sixth = ["--profile-from-start", "off"]
    full_set: list[Word] = ["--set", "full", "--launch-count", 1 + TIMED_LAUNCHES]
    commands = {
        "limits": under_nsight_compute(six_steps, "limits.csv", *sixth, *LIMITS),
        "full": under_nsight_compute(six_steps, "full.csv", *sixth, *full_set),
        "ours": rig.traced(until_measured, *DEFAULT, "--counter-budget", 100),
    }
    outputs = one_after_another(rig, commands)

    times = step_times(outputs["ours"])
    added = sum(times) - min(times) * len(times)
    rows = rig.report("kernels")
    launches = round(sum(row["count"] for row in rows) / len(times))
    theirs = step_times(outputs["full"])[5] / TIMED_LAUNCHES * launches
    sampled = share(rows, [row for row in rows if row["stalls"]])
    agreement = agreeing(rig, read_launches(rig.folder / "limits.csv"))
    report = f"ncu's limiting unit for {agreement:.1%} and stalls for {sampled:.1%} of kernel time, in {added:.0f} s"
    report += f" against {theirs:.0f} s for the {launches} launches of a step"
    assert agreement >= 0.9 and sampled >= 0.9 and added <= theirs / 10, report
    return report


def own_peak_mib(rig: Rig, trace: str) -> float:
    """The most GPU memory in use from the program's first kernel on. Before that, it is an earlier program's."""
    first_kernel_ns = min(row["start_ns"] for row in rig.report("events", trace=trace) if row["kind"] == "kernel")
    samples = rig.report("metrics", "--from", f"{first_kernel_ns}ns", trace=trace)
    return float(max(sample["value"] for sample in samples if sample["name"] == "gpu0.memory.used") / 2**20)


@check(alone=True)
def cost(rig: Rig) -> str:
    """The training is bound by the GPU, since the host's speed varies by far more than 2% between processes."""

    def round_us(*options: Word) -> float:
        return figure(rig.run(rig.traced(program(rig, "traffic", 1), *options))[0], "us_per_round")

    kernels = round_us(*STALLS) / round_us()
    training = rig.python("timed_steps.py", "big_batch", 4)
    commands = {"plain": rig.traced(training, "--out", "plain.bin"), "stalls": rig.traced(training, *STALLS)}
    outputs = one_after_another(rig, commands)
    medians = {name: statistics.median(step_times(output)[6:]) for name, output in outputs.items()}
    step = medians["stalls"] / medians["plain"]

    with_stalls_mib = own_peak_mib(rig, "trace.bin") - figure(outputs["stalls"], "reserved_mib")
    plain_mib = own_peak_mib(rig, "plain.bin") - figure(outputs["plain"], "reserved_mib")
    added_mib = with_stalls_mib - plain_mib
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
def processes_that_share_the_gpu(rig: Rig) -> str:
    """They all reach for the counters at once. Those that do not get them must keep their timelines."""
    command = program(rig, "threads")
    expected = rig.run(rig.traced(command, "--out", "plain.bin"))[0]
    kernels = rig.report("summary", trace="plain.bin")["kernels"]
    refusals = []
    for options in [STALLS, DEFAULT]:
        traces = [f"{rival}.bin" for rival in range(RIVALS)]
        running = [rig.start(rig.traced(command, "--out", trace, *options)) for trace in traces]
        outputs = [finish(process) for process in running]
        assert all(output == expected for output, _ in outputs), outputs
        counts = [rig.report("summary", trace=trace)["kernels"] for trace in traces]
        assert counts == [kernels] * RIVALS, f"{options}: {counts} of {kernels} kernels"
        refusals.append(sum("another tool holds" in said for _, said in outputs))
    assert 0 < refusals[0] < RIVALS, refusals
    return f"each of {RIVALS} has all {kernels} kernels, with {refusals} of them refused"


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
