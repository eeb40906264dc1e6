"""Hardware counters against known traffic and Nsight Compute. Only one process can have them, so each check runs alone.

COUNTERS_OLDER_CUPTI names folders with CUPTI 12.6.68 or older, separated by colons, to check the older interface.
"""

import csv
import itertools
import json
import os
import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from rig import Rig, Skipped, Word, check, figure

EXACT = ["--counters", "default"]
SAMPLED = [*EXACT, "--counter-mode", "sampled"]
INSTRUCTIONS, SECTORS, READ = "sm__inst_executed.sum", "lts__t_sectors.sum", "dram__bytes_read.sum"
OCCUPANCY = "sm__maximum_warps_per_active_cycle_pct"
HIT_RATE = "lts__t_sector_hit_rate.pct"
THROUGHPUT = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
Row = dict[str, Any]


def program(rig: Rig, *arguments: Word) -> list[Word]:
    return [rig.tools.compiled("counters.cu"), *arguments]


def counter(row: Row, name: str) -> Row | None:
    return next((reading for reading in row["counters"] if reading["name"] == name), None)


def read_errors(rig: Rig, options: list[str], sizes: list[int], limit: float) -> str:
    rig.run(rig.traced(program(rig, "traffic", 3), *options))
    rows, errors = {row["name"]: row for row in rig.report("kernels")}, []
    for mib in sizes:
        reading = counter(rows[f"read_mib<{mib}>"], READ)
        assert reading and not rows[f"read_mib<{mib}>"]["unmeasured"], rows[f"read_mib<{mib}>"]["unmeasured"]
        errors.append(reading["value"] / (mib << 20) - 1)
    assert max(map(abs, errors)) < limit, errors
    return ", ".join(f"{mib} MiB {error:+.2%}" for mib, error in zip(sizes, errors, strict=True))


def step_times(output: str) -> list[float]:
    """Each step's seconds, from the output of timed_steps.py."""
    return list(json.loads(next(line for line in output.splitlines() if line[:1] == "[")))


def steps(rig: Rig, command: list[Word]) -> tuple[list[float], float]:
    """Each step's seconds, and the most GPU memory that PyTorch itself held, in MiB."""
    output = rig.run(command)[0]
    return step_times(output), figure(output, "reserved_mib")


def peak_mib(rig: Rig, trace: str) -> float:
    samples = rig.report("metrics", trace=trace)
    return float(max(sample["value"] for sample in samples if sample["name"] == "gpu0.memory.used") / 2**20)


def under_nsight_compute(command: list[Word], log: str, *options: Word) -> list[Word]:
    if not shutil.which("ncu"):
        raise Skipped("ncu is not installed")
    usual = "--cache-control none --clock-control none --csv --page raw --print-units base --print-kernel-base mangled"
    return ["ncu", *usual.split(), "--log-file", log, *options, *command]


def read_launches(path: Path) -> list[Row]:
    lines = [line for line in path.read_text().splitlines() if line.startswith('"')]
    return list(csv.DictReader(lines))[1:]


def as_number(text: str) -> float:
    return float(text.replace(",", ""))


def nsight_compute(rig: Rig, model: str, metrics: list[str]) -> tuple[dict[str, dict[str, float]], float]:
    """Each kernel's mean for each metric over one step, and the seconds that this added to the step."""
    options = ["--profile-from-start", "off", "--metrics", ",".join(metrics)]
    times, _ = steps(rig, under_nsight_compute(rig.python("timed_steps.py", model, 0), "ncu.csv", *options))
    launches = defaultdict(list)
    for launch in read_launches(rig.folder / "ncu.csv"):
        launches[launch["Kernel Name"]].append(launch)
    means = {
        name: {metric: statistics.mean(as_number(row[metric]) for row in rows) for metric in metrics}
        for name, rows in launches.items()
    }
    return means, times[5] - times[4]


def share(rows: list[Row], chosen: list[Row]) -> float:
    return float(sum(row["total_ns"] for row in chosen) / sum(row["total_ns"] for row in rows))


def close(rows: list[Row], truth: dict[str, dict[str, float]], metric: str, limit: float) -> float:
    """The share of kernel time whose value is within `limit` of Nsight Compute's."""

    def is_close(row: Row) -> bool:
        reading, true = counter(row, metric), truth.get(row["raw_name"])
        return bool(reading and true and abs(reading["value"] - true[metric]) <= limit * true[metric])

    return share(rows, [row for row in rows if is_close(row)])


@check(alone=True)
def known_reads(rig: Rig) -> str:
    exact = read_errors(rig, [*EXACT, "--counter-budget", "100"], [1024, 128, 16], 0.01)
    return f"exact {exact}; sampled {read_errors(rig, SAMPLED, [1024, 128], 0.05)}"


@check(alone=True)
def older_interface(rig: Rig) -> str:
    folders = [folder for folder in os.environ.get("COUNTERS_OLDER_CUPTI", "").split(":") if folder]
    if not folders:
        raise Skipped("COUNTERS_OLDER_CUPTI is not set")
    options = [[*EXACT, "--counter-budget", "100", "--cupti", folder] for folder in folders]
    for mode, each in itertools.product(["graphs", "threads", "reset"], options):
        assert rig.run(rig.traced(program(rig, mode), *each))[0] == rig.run(program(rig, mode))[0], mode
    return "; ".join(read_errors(rig, each, [1024, 128, 16], 0.01) for each in options)


@check(alone=True)
def metrics_of_several_passes(rig: Rig) -> str:
    """A gigabyte that is read once cannot be in the cache, and a kernel that only computes keeps the SMs busy."""
    metrics = [HIT_RATE, THROUGHPUT, INSTRUCTIONS]
    rig.run(rig.traced(program(rig, "traffic", 8), "--counters", ",".join(metrics), "--counter-budget", 100))
    values = {row["name"]: {it["name"]: it["value"] for it in row["counters"]} for row in rig.report("kernels")}
    assert all(set(metrics) <= each.keys() for each in values.values()), values
    rate, throughput = values["read_mib<1024>"][HIT_RATE], values["compute_only"][THROUGHPUT]
    assert rate < 5 and 70 < throughput < 100, values
    return f"{rate:.2f}% of a gigabyte hits L2, and arithmetic has {throughput:.1f}% of the SMs' throughput"


@check(alone=True)
def single_launch(rig: Rig) -> str:
    rig.run(rig.traced(program(rig, "single"), *EXACT))
    [row] = rig.report("kernels")
    reading = counter(row, INSTRUCTIONS)
    assert reading and reading["method"] == "cold" and reading["value"] > 0, row
    return str(row["verdict"])


@check(alone=True)
def results_are_unchanged(rig: Rig) -> str:
    for mode in ["graphs", "threads", "reset"]:
        expected = rig.run(program(rig, mode))[0]
        for options in [SAMPLED, EXACT]:
            output, said = rig.run(rig.traced(program(rig, mode), "--quiet", *options))
            assert (output, said) == (expected, ""), f"{mode} {options}: {output} {said}"
        assert any(row["counters"] for row in rig.report("kernels")), mode
    for command in [rig.python("models.py", "graph", 300), rig.python("frameworks.py", "cupy")]:
        assert rig.run(rig.traced(command, *EXACT))[0] == rig.run(command)[0], command
        assert any(row["counters"] for row in rig.report("kernels")), command
    return "graphs, threads and a device reset in both modes, and PyTorch's graphs and CuPy in exact mode"


@check(alone=True)
def sampling_cost(rig: Rig) -> str:
    def round_us(*options: Word) -> float:
        return figure(rig.run(rig.traced(program(rig, "traffic", 1), *options))[0], "us_per_round")

    ratio = statistics.median(round_us(*SAMPLED) / round_us() for _ in range(3))
    assert ratio < 1.01, ratio
    return f"{ratio - 1:+.2%} against plain tracing"


@check(alone=True)
def exact_training(rig: Rig) -> str:
    """The median of a mere second's steps wanders by 8%, so the run goes on for 10 s after the last pass."""
    plain, plain_mib = steps(rig, rig.traced(rig.python("timed_steps.py", "train", 4), "--out", "plain.bin"))
    until_measured = rig.python("timed_steps.py", "train", 10, "--until-quiet")
    times, mib = steps(rig, rig.traced(until_measured, *EXACT, "--counter-budget", 100))
    rows, usual = rig.report("kernels"), statistics.median(plain[6:])
    added = sum(times) - sum(plain[:6]) - usual * len(times[6:])
    metrics = [reading["name"] for reading in rows[0]["counters"] if "__" in reading["name"]]
    truth, theirs = nsight_compute(rig, "train", metrics)
    figures = {
        "instructions": close(rows, truth, INSTRUCTIONS, 0.01),
        "sectors": close(rows, truth, SECTORS, 0.1),
        "complete": share(rows, [row for row in rows if not row["unmeasured"]]),
        "added seconds": added,
        "time against ncu": added / theirs,
        "later steps": statistics.median(times[-200:]) / usual,
        "MiB": peak_mib(rig, "trace.bin") - mib - (peak_mib(rig, "plain.bin") - plain_mib),
    }
    report = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
    assert min(figures["instructions"], figures["sectors"], figures["complete"]) >= 0.9, report
    assert figures["time against ncu"] < 1 and figures["later steps"] < 1.03 and figures["MiB"] <= 32, report
    return report


@check(alone=True)
def sampled_unseen_model(rig: Rig) -> str:
    """The fit was never tuned on this model. The interval is that of the recording which the targets were set for."""
    steps(rig, rig.traced(rig.python("timed_steps.py", "llama", 3), *SAMPLED, "--counter-interval", "100us"))
    truth, _ = nsight_compute(rig, "llama", [INSTRUCTIONS, OCCUPANCY])
    rows = rig.report("kernels")
    pairs = [(row, counter(row, INSTRUCTIONS), truth.get(row["raw_name"])) for row in rows]
    shown = [(row, ours, true[INSTRUCTIONS]) for row, ours, true in pairs if ours and true]
    within, covered = close(rows, truth, INSTRUCTIONS, 0.1), share(rows, [row for row, _, _ in shown])
    held = statistics.mean(abs(ours["value"] - true) <= ours["error"] for _, ours, true in shown)
    alike = [row for row, _, true in pairs if true and abs(row["theoretical_occupancy_percent"] - true[OCCUPANCY]) < 1]
    report = (
        f"within 10%: {within:.0%}, shown: {covered:.0%}, bars hold: {held:.0%}, occupancy: {share(rows, alike):.0%}"
    )
    assert within >= 0.8 and covered >= 0.7 and held >= 0.85 and share(rows, alike) >= 0.9, report
    return report
