"""The late rank of a job is named with its line, in one trace and in one for each rank.

The ranks share one GPU, which NCCL does not allow. So they meet through gloo.
"""

import json
import sys
from typing import Any

from rig import WORKLOADS, Rig, Word, check, finish

WORKLOAD = WORKLOADS / "ranks.py"
LATE_NS = 20e6
TOLERANCE_NS = 2e6


def planted_line() -> int:
    lines = WORKLOAD.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if "planted:" in line)


def torchrun(ranks: int, *command: Word) -> list[Word]:
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}", *command]


def record_each_rank(rig: Rig, *arguments: Word) -> None:
    """Writes rank0.bin and rank1.bin into the rig's folder."""
    traced = rig.traced(rig.python("ranks.py", "gloo", *arguments), "--out", "rank%r.bin")
    finish(rig.start(torchrun(2, "--no-python", *traced)))


def summary_of(rig: Rig, source: str) -> Any:
    return json.loads(rig.run([rig.tools.gptui, "summary", source, "--format", "json"])[0])


def assert_rank_1_is_named(rig: Rig, source: str) -> str:
    waiting, late = rig.report("ranks", trace=source)
    assert (waiting["rank"], late["rank"], waiting["waiting_for_rank"]) == (0, 1, 1), (waiting, late)
    assert abs(late["median_late_ns"] - LATE_NS) <= TOLERANCE_NS, late
    finding = summary_of(rig, source)["findings"][0]
    assert finding["kind"] == "straggler" and finding["location"]["line"] == planted_line(), finding
    return f"{late['median_late_ns'] / 1e6:.1f} ms late in {late['late_steps']} of {late['steps']} steps"


@check(alone=True)
def one_trace(rig: Rig) -> str:
    rig.run(rig.traced(torchrun(2, WORKLOAD, "gloo")))
    return assert_rank_1_is_named(rig, "trace.bin")


@check(alone=True)
def trace_for_each_rank(rig: Rig) -> str:
    record_each_rank(rig)
    return assert_rank_1_is_named(rig, ".")


@check(alone=True)
def no_late_rank(rig: Rig) -> str:
    record_each_rank(rig, "mended")
    summary = summary_of(rig, ".")
    blamed = [finding for finding in summary["findings"] if finding["text"].startswith("Straggler:")]
    assert not blamed, blamed
    return ", ".join(f"rank {rank['rank']} waits {rank['waiting_percent']}%" for rank in summary["ranks"])
