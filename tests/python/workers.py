"""Waits for a worker of `multiprocessing`, which runs until there is a file `end`. The argument says how it starts."""

import ctypes
import multiprocessing
import os
import sys


def augment() -> None:
    while not os.path.exists("end"):
        sum(range(100_000))


if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    driver.cuLaunchKernel(b"train", 1, 1, 1, 1)
    worker = multiprocessing.Process(target=augment)
    worker.start()
    worker.join()
