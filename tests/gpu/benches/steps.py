"""What tracing adds to a model's step.

Two processes of one Python program can differ by more than a tracer costs. So each tracer gets several processes,
which take short turns on the GPU. The sampler and the floor also take turns inside one, which shows smaller differences.
"""

import contextlib
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benches import tracers
from benches.figures import Figure
from benches.tracers import Tracer
from benches.worker import Worker
from rig import Rig, figure
from standby import apart, has_launch_calls, start_recording, stop_recording

# A turn outlasts the probe's flush period on the fastest GPU, so that flushing is paid for in it.
STEPS_A_TURN = {"resnet": 50, "decode": 25, "train": 5, "big_batch": 3, "graph": 150}
TURNS = 3
SAMPLER_START_S = 0.3

LAUNCH_BOUND = ("resnet", "decode")
NEAR_THE_FLOOR = (*LAUNCH_BOUND, "graph")
MAX_PERCENT = {("big_batch", "sampler"): 1, ("graph", "sampler --graphs whole"): 2}


def take_turns(workers: list[Worker], steps: int) -> dict[Worker, list[float]]:
    times, dice = defaultdict(list), random.Random(0)
    for worker in workers:
        worker.step_us(1)
    for _ in range(TURNS):
        for worker in dice.sample(workers, len(workers)):
            times[worker].append(worker.step_us(steps))
    return times


def check_capture(counts: dict[str, int | None], graph_runs: int) -> None:
    """All ran the same steps. The floor reads its records through NVIDIA's own headers."""
    assert counts["floor"], "the floor saw no kernel"
    for name, count in counts.items():
        expected = graph_runs if name.endswith("whole") else counts["floor"]
        assert count is None or abs(count - expected) <= expected / 100, f"{name} captured {count} of {expected}"


def one_batch(rig: Rig, model: str, chosen: list[Tracer], copies: range) -> dict[str, list[float]]:
    """By tracer, the microseconds of a step in each copy."""
    with contextlib.ExitStack() as started:
        workers = {}
        for copy, (number, tracer) in itertools.product(copies, enumerate(chosen)):
            workers[copy, tracer.name] = Worker(Rig(rig.tools, rig.folder / f"{copy}-{number}"), tracer, model)
            started.callback(workers[copy, tracer.name].end)
        times = take_turns(list(workers.values()), STEPS_A_TURN[model])
        steps = int(figure(workers[copies[0], "untraced"].ask("count"), "steps"))
        with ThreadPoolExecutor() as pool:
            counts = dict(zip(workers, pool.map(Worker.captured, workers.values()), strict=True))
    for copy in copies:
        check_capture({tracer.name: counts[copy, tracer.name] for tracer in chosen}, steps)
    return {tracer.name: [median(times[workers[copy, tracer.name]]) for copy in copies] for tracer in chosen}


def across_processes(rig: Rig, model: str, nsys: Path, processes: int, together: int) -> Iterator[Figure]:
    chosen = [tracers.UNTRACED, tracers.floor(rig), tracers.sampler(rig), tracers.nsys(nsys), tracers.torch_profiler()]
    chosen += tracers.whole_graphs(rig) if model == "graph" else []
    step_us: dict[str, list[float]] = defaultdict(list)
    for first in range(0, processes, together):
        for name, values in one_batch(rig, model, chosen, range(first, min(first + together, processes))).items():
            step_us[name] += values

    plain = step_us.pop("untraced")
    yield Figure("untraced", [each / 1000 for each in plain], "ms a step")
    added = {name: [100 * (us / median(plain) - 1) for us in values] for name, values in step_us.items()}
    yield from (Figure(name, values, "% more", MAX_PERCENT.get((model, name))) for name, values in added.items())
    # Where nsys adds nothing that stands out from the noise, a ratio to it says nothing.
    if model in LAUNCH_BOUND or min(added["nsys"]) > 0:
        assert median(added["nsys"]) > 0, "nsys added nothing measurable, so there is no ratio to it"
        ratios = [ours / median(added["nsys"]) for ours in added["sampler"]]
        yield Figure("sampler's overhead", ratios, "times that of nsys", 0.5 if model in LAUNCH_BOUND else None)


def within_process(model: str, pairs: int, rig: Rig) -> Iterator[Figure]:
    """On standby, recordings alternate with turns in which the floor has CUPTI's records.

    The two halves of a turn are reported apart, as the probe's buffers are still growing in the first.
    """
    steps = STEPS_A_TURN[model]
    # A token's kernels depend on its place in the sequence. So that turns match, each goes through one whole sequence.
    env = {**apart(rig), "TURNS_FLOOR": str(rig.tools.compiled("floor.cpp")), "TURNS_TOKENS": str(steps + 1)}
    worker = Worker(rig, Tracer("standby", [rig.tools.sampler, "standby", "--"], env), model)

    def halves_us() -> list[float]:
        return [worker.step_us(steps), worker.step_us(steps)]

    def recorded() -> tuple[list[float], int]:
        # Each recording switches CUPTI's calls anew, as the floor has had them, and none should be under way then.
        started = time.monotonic() + SAMPLER_START_S
        recording = start_recording(rig, launch=lambda: time.monotonic() > started and worker.step_us(1))
        try:
            step_us = halves_us()
        finally:
            stop_recording(recording)
        assert has_launch_calls(rig), "the sampler captured no calls"
        return step_us, tracers.kernels_in(rig)

    def floored() -> tuple[list[float], int]:
        before = figure(worker.ask("floor"), "kernels")
        return halves_us(), int(figure(worker.ask("flush"), "kernels") - before)

    try:
        plain_us, points = median(worker.step_us(steps) for _ in range(TURNS)), []
        recorded()
        for pair in range(pairs):
            results = {turn: turn() for turn in ((floored, recorded) if pair % 2 else (recorded, floored))}
            (floor_us, expected), (our_us, captured) = results[floored], results[recorded]
            assert captured >= 0.99 * expected > 0, f"the sampler captured {captured} kernels, the floor {expected}"
            points.append([100 * (ours - floor) / plain_us for ours, floor in zip(our_us, floor_us, strict=True)])
    finally:
        worker.end()
    for half, name in enumerate(("sampler, after a pause", "sampler, under way")):
        yield Figure(name, [pair[half] for pair in points], "points above the floor", 1)
