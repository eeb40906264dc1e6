"""What stacks add to a step. In one process on standby, recordings with and without them alternate."""

import os
from collections.abc import Iterator
from statistics import median

from benches.figures import Figure
from benches.tracers import Tracer
from benches.worker import Worker
from rig import Rig
from standby import apart, start_recording, stop_recording

MAX_POINTS = 3

# A turn is timed in parts, so that a disturbance spoils only one.
PARTS = 7
STEPS_A_PART = 4

# In these steps the probe fills its caches.
WARM_UP_STEPS = 20


def cost(model: str, pairs: int, rig: Rig) -> Iterator[Figure]:
    # So that parts match, each goes through one whole sequence of tokens.
    env = {**apart(rig), "TURNS_TOKENS": str(STEPS_A_PART + 1)}
    worker = Worker(rig, Tracer("standby", [rig.tools.sampler, "standby", "--"], env), model)

    def turn_us() -> float:
        return median(worker.step_us(STEPS_A_PART) for _ in range(PARTS))

    def recorded_us(stacks: str) -> float:
        recording = start_recording(rig, "--stacks", stacks, launch=lambda: worker.step_us(1))
        try:
            worker.step_us(WARM_UP_STEPS)
            return turn_us()
        finally:
            stop_recording(recording)

    try:
        worker.step_us(WARM_UP_STEPS)
        # Cores differ in speed by more than is to be measured.
        os.sched_setaffinity(worker.process.pid, {max(os.sched_getaffinity(0))})
        plain_us = median(turn_us() for _ in range(5))
        turns = []
        for pair in range(pairs):
            order = ("on", "off") if pair % 2 else ("off", "on")
            turns.append({stacks: recorded_us(stacks) for stacks in order})
        recorded_us("on")
        assert any(line["launches"] for line in rig.report("lines") if line["file"]), "no launch has a stack"
    finally:
        worker.end()

    points = [100 * (turn["on"] - turn["off"]) / plain_us for turn in turns]
    yield Figure("stacks", points, "points", MAX_POINTS)
    yield Figure("the sampler with stacks", [100 * (turn["on"] / plain_us - 1) for turn in turns], "% more")
