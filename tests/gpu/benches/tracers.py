"""How each tracer is put around a program, and how the kernels that it captured are counted afterwards."""

import contextlib
import shutil
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rig import Rig, Skipped, Word, figure


@dataclass
class Tracer:
    name: str
    prefix: list[Word] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # Takes the folder that it ran in, and its stderr.
    count_kernels: Callable[[Rig, str], int] | None = None
    # Its first process reads the GPU's sensors, which could slow the others' turns.
    polls: bool = False


UNTRACED = Tracer("untraced")


def floor(rig: Rig) -> Tracer:
    return Tracer("floor", env=rig.floor(FLOOR_COUNT="1"), count_kernels=lambda _, said: int(figure(said, "kernels")))


def kernels_in(rig: Rig, trace: str = "trace.bin") -> int:
    summary = rig.report("summary", trace=trace)
    assert summary["lost_events"] == 0, f"{trace} lacks {summary['lost_events']} events"
    return int(summary["kernels"])


def sampler(rig: Rig) -> Tracer:
    return Tracer("sampler", rig.traced([]), count_kernels=lambda rig, _: kernels_in(rig), polls=True)


def whole_graphs(rig: Rig) -> list[Tracer]:
    """The floor and the sampler. What they count are runs of graphs."""

    def count(rig: Rig, _: str) -> int:
        return sum(event["kind"] == "graph" for event in rig.report("events"))

    env = rig.floor(FLOOR_COUNT="1", FLOOR_WHOLE="1")
    return [
        Tracer("floor, whole", env=env, count_kernels=lambda _, said: int(figure(said, "graphs"))),
        Tracer("sampler --graphs whole", rig.traced([], "--graphs", "whole"), count_kernels=count, polls=True),
    ]


def find_nsys(chosen: Path | None) -> Path:
    found = chosen or shutil.which("nsys") or max(Path("/opt/nvidia").glob("*/*/host/target-*/nsys"), default=None)
    if not found:
        raise Skipped("nsys is not installed. Name it with --nsys")
    return Path(found).resolve()


def nsys(program: Path, with_stacks: bool = False) -> Tracer:
    """At its cheapest for the same data, with graphs node by node. Only its stacks need CPU sampling."""

    def rows(database: sqlite3.Connection, table: str) -> int:
        try:
            return int(database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])
        except sqlite3.OperationalError:
            return 0

    def count(rig: Rig, said: str) -> int:
        assert (rig.folder / "report.nsys-rep").exists(), f"nsys made no report. It needs libdw1 and libelf1: {said}"
        rig.run([program, "export", "--type=sqlite", "--force-overwrite=true", "--quiet=true", "report.nsys-rep"])
        with contextlib.closing(sqlite3.connect(rig.folder / "report.sqlite")) as database:
            assert not with_stacks or rows(database, "CUDA_CALLCHAINS"), f"nsys captured no stacks: {said}"
            return rows(database, "CUPTI_ACTIVITY_KIND_KERNEL")

    options = "--trace=cuda,nvtx --cpuctxsw=none --cuda-graph-trace=node --force-overwrite=true --output=report"
    stacks = "--sample=process-tree --cudabacktrace=all --python-backtrace=cuda" if with_stacks else "--sample=none"
    name = "nsys with stacks" if with_stacks else "nsys"
    return Tracer(name, [program, "profile", *options.split(), *stacks.split()], count_kernels=count)


def torch_profiler(with_stacks: bool = False) -> Tracer:
    """Without stacks it records only CUDA's activity, as the others do, and not PyTorch's operators."""
    trace = "kineto.json"
    env = {"TURNS_PROFILE": trace, "TURNS_STACKS": "1" if with_stacks else ""}
    name = "torch.profiler with stacks" if with_stacks else "torch.profiler"
    return Tracer(name, env=env, count_kernels=lambda rig, _: kernels_in(rig, trace))


def py_spy() -> Tracer:
    """It samples Python's stacks at its default rate, and sees nothing of the GPU."""
    if not shutil.which("py-spy"):
        raise Skipped("py-spy is not installed")
    # Its exit status depends on a race with the end of the program, so its output is checked instead.
    script = 'py-spy record --format raw --output spy.txt -- "$@"; grep -q models.py spy.txt'
    return Tracer("py-spy", ["sh", "-c", script, "sh"])
