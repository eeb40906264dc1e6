"""Makes each kind of range with NVIDIA's `nvtx` package, one of them in a forked worker."""

import multiprocessing

import nvtx


def forward() -> None:
    with nvtx.annotate("forward"):
        pass


def work() -> None:
    with nvtx.annotate("in the worker", domain="train"):
        pass


for step in range(2):
    with nvtx.annotate("step", domain="train", payload=step):
        forward()
nvtx.end_range(nvtx.start_range("started"))
nvtx.push_range("pushed")
nvtx.pop_range()

worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
nvtx.mark("done", domain="train")
