"""What the Python jobs share: waiting for their turn on the GPU, and timing their loop.

To run a job by hand: touch go && python JOB.py [mended]
"""

import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

IS_MENDED = "mended" in sys.argv[1:]
WARM_UP_STEPS = 2
TRIAL_SIZE = 20_000


def size_for(seconds: float, work: Callable[[int], object]) -> int:
    """The size at which `work` takes that long, so that a fault costs about the same on any CPU."""
    trial_s = min(timeit.repeat(lambda: work(TRIAL_SIZE), number=1, repeat=9))
    return round(TRIAL_SIZE * seconds / trial_s)


def wait_for_turn() -> None:
    """A job must not touch CUDA before this returns, since another job is being measured until then."""
    while not Path("go").exists():
        time.sleep(0.02)


def measure(step: Callable[[int], object], steps: int, synchronize: Callable[[], object]) -> None:
    for index in range(WARM_UP_STEPS):
        step(index)
    synchronize()

    began = time.perf_counter()
    for index in range(steps):
        step(index)
    synchronize()
    print(f"loop_s={time.perf_counter() - began:.4f}", flush=True)
