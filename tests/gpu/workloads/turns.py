"""Runs a model's steps when it is told to, so that several processes can take turns on one GPU.

Usage: turns.py resnet|decode|train|big_batch|graph

| Line on stdin | Answer |
|---|---|
| `time N` | The mean time of N steps, after one that wakes the GPU |
| `bypass 0`, `bypass 1` | Goes through the probe's hook in the allocator or around it, by way of TURNS_ALLOCATOR |
| `count` | The steps so far |
| `floor` | Gives CUPTI's records to the floor library that TURNS_FLOOR names, and says how many kernels that has seen |
| `flush` | Says it again, once all records have arrived |

With TURNS_PROFILE, torch.profiler records everything into that file, and with TURNS_STACKS it also takes stacks.
TURNS_TOKENS is the length of a decoded sequence.
"""

import contextlib
import ctypes
import os
import sys
import time

import models
import torch

WARM_UP_STEPS = 10


def serve(kind: str) -> None:
    model_step, steps = models.build(kind, int(os.environ.get("TURNS_TOKENS", models.TOKENS))), 0

    def run(count: int) -> float:
        nonlocal steps
        began = time.perf_counter()
        for _ in range(count):
            with torch.cuda.nvtx.range("step"):
                model_step()
        steps += count
        return (time.perf_counter() - began) / count * 1e6

    run(WARM_UP_STEPS)
    for verb, *numbers in map(str.split, sys.stdin):
        if verb == "time":
            run(1)
            answer = f"step_us={run(int(numbers[0]))}"
        elif verb == "bypass":
            bypass_hook = ctypes.CDLL(os.environ["TURNS_ALLOCATOR"]).bypass_hook
            bypass_hook.restype = ctypes.c_bool
            answer = f"hooks={bypass_hook(int(numbers[0])):d}"
        elif verb == "count":
            answer = f"steps={steps}"
        else:
            answer = f"kernels={ctypes.CDLL(os.environ['TURNS_FLOOR']).floor_flush(verb == 'floor')}"
        print("answer", answer, flush=True)


def profiler() -> torch.profiler.profile:
    if os.environ.get("TURNS_STACKS"):
        return torch.profiler.profile(with_stack=True)
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])


def main(kind: str) -> None:
    path = os.environ.get("TURNS_PROFILE")
    profile = profiler() if path else None
    with profile or contextlib.nullcontext():
        serve(kind)
    if profile:
        profile.export_chrome_trace(path)


if __name__ == "__main__":
    main(sys.argv[1])
