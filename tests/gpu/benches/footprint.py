"""What a recording costs outside the program's steps: time at both ends, the sampler's own load, and disk."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benches import tracers
from benches.figures import Figure
from rig import Rig, cpu_seconds, figure, finish, memory_mib, wait_for

KERNELS_A_SECOND = 50_000
WINDOWS = 8
STARTS = 9
INFERENCE_STEPS = 1000


def start_and_stop(rig: Rig, nsys: Path) -> Iterator[Figure]:
    """From the command to the end of a program's only kernel, and from there until the tracer has exited."""
    chosen = [tracers.UNTRACED, tracers.floor(rig), tracers.sampler(rig), tracers.nsys(nsys)]
    program, times_ms = rig.work("steady", 0.0005, "return"), defaultdict(list)
    for _ in range(STARTS):
        for tracer in chosen:
            began_ns = time.monotonic_ns()
            output, said = rig.run(tracer.prefix + program, tracer.env)
            ended_ns, finished_ns = time.monotonic_ns(), figure(output, "finished_ns")
            times_ms["start-up", tracer.name].append((finished_ns - began_ns) / 1e6)
            times_ms["stopping", tracer.name].append((ended_ns - finished_ns) / 1e6)
            captured = tracer.count_kernels(rig, said) if tracer.count_kernels else 1
            assert captured == 1, f"{tracer.name} captured {captured} kernels of 1"
    for side, most in (("start-up", 100), ("stopping", 200)):
        for name in (tracer.name for tracer in chosen[1:]):
            added = [ms - plain for ms, plain in zip(times_ms[side, name], times_ms[side, "untraced"], strict=True)]
            yield Figure(f"{side} of {name}", added, "ms added", most if name == "sampler" else None)


def sampler(rig: Rig) -> Iterator[Figure]:
    process, shares, sizes = rig.start(rig.traced(rig.work("paced", WINDOWS + 3, KERNELS_A_SECOND))), [], []
    wait_for("the program", (rig.folder / "pid").exists)
    time.sleep(1)
    for _ in range(WINDOWS):
        before_s, began = cpu_seconds(process.pid), time.monotonic()
        time.sleep(1)
        shares.append(100 * (cpu_seconds(process.pid) - before_s) / (time.monotonic() - began))
        sizes.append(memory_mib(process.pid))
    peak_mib = memory_mib(process.pid, "VmHWM")
    launched = figure(finish(process)[0], "kernels")
    assert launched >= 0.99 * KERNELS_A_SECOND * (WINDOWS + 3), f"the program could launch only {launched} kernels"
    assert tracers.kernels_in(rig) == launched, f"the sampler captured {tracers.kernels_in(rig)} of {launched}"
    yield Figure(f"at {KERNELS_A_SECOND:,} kernels a second", shares, "% of a core", 3)
    yield Figure("its most memory meanwhile", [max(sizes)], "MiB", 24)
    yield Figure("its peak, with NVML's start", [peak_mib], "MiB")


def size(rig: Rig) -> Iterator[Figure]:
    for model in ("resnet", "decode"):
        rig.run(rig.traced(rig.python("models.py", model, INFERENCE_STEPS)))
        summary = rig.report("summary")
        assert tracers.kernels_in(rig) > INFERENCE_STEPS and not summary["unknown"], summary["unknown"]
        events = sum(summary[kind] for kind in ("kernels", "copies", "memsets"))
        yield Figure(model, [(rig.folder / "trace.bin").stat().st_size / events], "bytes a GPU event", 6.5)
