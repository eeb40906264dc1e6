"""What the recording of memory adds to a step.

A step in its steady state asks the driver for nothing, so all that it meets is the hook in PyTorch's allocator. Within
one recording, short turns through the hook and around it alternate. That resolves a tenth of a point, whereas whole
recordings differ by more than the target.
"""

import os
from collections.abc import Iterator
from statistics import median

from benches.figures import Figure
from benches.tracers import Tracer
from benches.worker import Worker
from rig import Rig, figure
from standby import apart, start_recording, stop_recording

MAX_POINTS = 1.5
STEPS_A_TURN = 2
WARM_UP_STEPS = 21

# The turns are much shorter than those of the other benchmarks.
PAIRS_FACTOR = 5


def cost(model: str, pairs: int, rig: Rig) -> Iterator[Figure]:
    library = str(rig.tools.compiled("allocator.cpp"))
    # So that turns match, each goes through one whole sequence of tokens.
    env = {**apart(rig), "TURNS_TOKENS": str(STEPS_A_TURN + 1), "TURNS_ALLOCATOR": library}
    worker = Worker(rig, Tracer("standby", [rig.tools.sampler, "standby", "--"], env), model)

    def turn_us(is_bypassed: bool) -> float:
        assert figure(worker.ask(f"bypass {is_bypassed:d}"), "hooks"), "the allocator has no hook"
        return worker.step_us(STEPS_A_TURN)

    try:
        worker.step_us(WARM_UP_STEPS)
        # Cores differ in speed by more than is to be measured.
        os.sched_setaffinity(worker.process.pid, {max(os.sched_getaffinity(0))})
        plain_us = median(worker.step_us(STEPS_A_TURN) for _ in range(30))
        recording = start_recording(rig, launch=lambda: worker.step_us(1))
        try:
            worker.step_us(WARM_UP_STEPS)
            orders = [(pair % 2 == 0, pair % 2 == 1) for pair in range(PAIRS_FACTOR * pairs)]
            turns = [{is_bypassed: turn_us(is_bypassed) for is_bypassed in order} for order in orders]
        finally:
            stop_recording(recording)
    finally:
        worker.end()

    assert any(line["allocations"] for line in rig.report("memory") if line["file"]), "no tensor has a stack"
    yield Figure("memory", [100 * (turn[False] - turn[True]) / plain_us for turn in turns], "points", MAX_POINTS)
