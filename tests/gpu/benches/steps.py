"""What tracing adds to a model's step.

Two processes of one Python program can differ by more than a tracer costs. So each tracer gets several processes,
which take short turns on the GPU. The sampler and the floor also take turns inside one, which shows smaller differences.
"""

import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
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

# The most that the sampler may add to a launch-bound step, as a share of what another tool adds.
MAX_RATIOS = {"nsys": 0.5, "torch.profiler with stacks": 0.25}


def take_turns(workers: list[Worker], steps: int) -> dict[Worker, list[float]]:
    times, dice = defaultdict(list), random.Random(0)
    for worker in workers:
        worker.step_us(1)
    for _ in range(TURNS):
        for worker in dice.sample(workers, len(workers)):
            times[worker].append(worker.step_us(steps))
    return times


def failed_captures(workers: dict[str, Worker], graph_runs: int) -> dict[str, str]:
    """Ends workers that ran the same steps, and says what is wrong with each tracer that missed some of them.

    The floor, which reads its records through NVIDIA's own headers, gives the true count.
    """
    kernels = workers["floor"].captured()
    assert kernels, "the floor saw no kernel"

    def failure(name: str) -> str | None:
        expected = graph_runs if name.endswith("whole") else kernels
        try:
            count = workers[name].captured()
        except AssertionError as error:
            return str(error)[-400:]
        is_right = count is None or abs(count - expected) <= expected / 100
        return None if is_right else f"it captured {count} of {expected}"

    others = [name for name in workers if name != "floor"]
    with ThreadPoolExecutor() as pool:
        return {name: text for name, text in zip(others, pool.map(failure, others), strict=True) if text}


@dataclass
class Results:
    # By tracer, the microseconds of a step in each process.
    step_us: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    # What is wrong with each tracer that did not capture its steps.
    failures: dict[str, str] = field(default_factory=dict)


def run_batch(rig: Rig, model: str, chosen: list[Tracer], copies: range, results: Results) -> None:
    with contextlib.ExitStack() as started:
        batch: list[dict[str, Worker]] = []
        for copy in copies:
            batch.append({})
            for number, tracer in enumerate(chosen):
                worker = Worker(Rig(rig.tools, rig.folder / f"{copy}-{number}"), tracer, model)
                started.callback(worker.end)
                batch[-1][tracer.name] = worker
        times = take_turns([worker for workers in batch for worker in workers.values()], STEPS_A_TURN[model])
        steps = int(figure(batch[0]["untraced"].ask("count"), "steps"))
        with ThreadPoolExecutor() as pool:
            for failures in pool.map(lambda workers: failed_captures(workers, steps), batch):
                results.failures |= failures
    for worker, turns in times.items():
        results.step_us[worker.tracer.name].append(median(turns))


def across_processes(rig: Rig, model: str, nsys: Path, processes: int, together: int) -> Iterator[Figure]:
    chosen = [tracers.UNTRACED, tracers.floor(rig), tracers.sampler(rig), tracers.nsys(nsys), tracers.torch_profiler()]
    if model in LAUNCH_BOUND:
        chosen += [tracers.nsys(nsys, with_stacks=True), tracers.torch_profiler(with_stacks=True), tracers.py_spy()]
    if model == "graph":
        chosen += tracers.whole_graphs(rig)
    results = Results()
    for first in range(0, processes, together):
        run_batch(rig, model, chosen, range(first, min(first + together, processes)), results)

    plain = results.step_us.pop("untraced")
    yield Figure("untraced", [each / 1000 for each in plain], "ms a step")
    added = {
        name: [100 * (us / median(plain) - 1) for us in values]
        for name, values in results.step_us.items()
        if name not in results.failures
    }
    yield from (Figure(name, values, "% more", MAX_PERCENT.get((model, name))) for name, values in added.items())
    for rival, most in MAX_RATIOS.items():
        if model in LAUNCH_BOUND and {"sampler", rival} <= added.keys():
            assert median(added[rival]) > 0, f"{rival} added nothing measurable, so there is no ratio to it"
            ratios = [ours / median(added[rival]) for ours in added["sampler"]]
            yield Figure("sampler's overhead", ratios, f"times that of {rival}", most)
    assert not results.failures, results.failures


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
