"""Programs that run as a service does.

Usage: service.py serve                    obeys lines on stdin, and answers each with one
       service.py camera nvtx|bare SLOW    150 frames at 30 a second, of which number SLOW stalls for 80 ms
       service.py capture                  three windows of cudaProfilerStart and Stop, with 100 square roots in each
       service.py profile                  launches for ever, and profiles 10,000 square roots when the file `go` appears
"""

import contextlib
import functools
import itertools
import select
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import models
import torch


def median_us(step: Callable[[], object], seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        with torch.cuda.nvtx.range("step"):
            step()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def lost_ms(step: Callable[[], object], period_s: float, periods: int) -> float:
    """The time that is lost in each period, against the pace of its best three tenths, in which no turn lies."""
    parts = 20
    counts = [0] * parts
    began = time.perf_counter()
    while (elapsed := time.perf_counter() - began) < period_s * periods:
        counts[int(elapsed % period_s / period_s * parts)] += 1
        step()
    best = max(statistics.mean((counts * 2)[first : first + 6]) for first in range(parts))
    return (1 - statistics.mean(counts) / best) * period_s * 1000


def profile_square_roots() -> int:
    """How many of 10,000 kernels `torch.profiler` sees."""
    values = torch.ones(1000, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(10_000):
            values.sqrt()
        torch.cuda.synchronize()
    return sum("sqrt" in event.name for event in profiler.events())


def serve() -> None:
    graph, eager, numbers = models.build("graph"), models.build("resnet"), itertools.count()
    expected, steps, wrong = graph(), 0, 0
    decode = functools.cache(lambda: models.build("decode", tokens=8))
    eager()
    for line in sys.stdin:
        if line == "time\n":
            print(f"graph={median_us(graph, 0.1)} eager={median_us(eager, 0.15)}", flush=True)
        elif line == "compare\n":
            print(f"graph={median_us(graph, 0.008)} decode={median_us(decode(), 0.025)}", flush=True)
        elif line.startswith("turns "):
            _, kind, period_s, periods = line.split()
            step = graph if kind == "graph" else decode()
            print(f"lost_ms={lost_ms(step, float(period_s), int(periods))}", flush=True)
        elif line == "profile\n":
            print(f"seen={profile_square_roots()}", flush=True)
        elif line == "names\n":
            for number in itertools.islice(numbers, 300_000):
                torch.cuda.nvtx.range_push(f"frame {number}")
                torch.cuda.nvtx.range_pop()
            print("named", flush=True)
        elif line == "loop\n":
            print("looping", flush=True)
            while not select.select([sys.stdin], [], [], 0)[0]:
                with torch.cuda.nvtx.range(f"frame {next(numbers)}"):
                    steps, wrong = steps + 1, wrong + (graph() != expected)
        else:
            print(f"result={expected} steps={steps} wrong={wrong}", flush=True)


def camera(with_nvtx: bool, slow: int) -> None:
    image = torch.rand(1024, 1024, device="cuda")
    for _ in range(3):
        (image @ image).relu().sum().item()
    image.erf()
    due = time.perf_counter()
    for number in range(150):
        with torch.cuda.nvtx.range(f"frame {number}") if with_nvtx else contextlib.nullcontext():
            features = image.erf()
            time.sleep(0.08 if number == slow else 0)
            (features @ image).relu().sum().item()
        due = max(due + 1 / 30, time.perf_counter())
        time.sleep(max(0, due - time.perf_counter()))


def capture() -> None:
    values = torch.ones(1000, device="cuda")
    for _ in range(3):
        for _ in range(100):
            values.exp()
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        for _ in range(100):
            values.sqrt()
        torch.cuda.profiler.stop()
        time.sleep(0.01)


def profile() -> None:
    values = torch.ones(1000, device="cuda")

    def launch_until(file: str) -> None:
        while not Path(file).exists():
            values.exp().sum().item()

    Path("pid").touch()
    launch_until("go")
    Path("profiled").write_text(str(profile_square_roots()))
    launch_until("never")


if __name__ == "__main__":
    if sys.argv[1] == "camera":
        camera(sys.argv[2] == "nvtx", int(sys.argv[3]))
    else:
        {"serve": serve, "capture": capture, "profile": profile}[sys.argv[1]]()
