"""Launches a kernel on the stand-in driver at each check of each situation, in this process and a forked one.

The argument is the number of rounds for each. A kernel's count of blocks is the number of the stack that Python
gives for its launch, and each process writes those stacks to a file.
"""

import ctypes
import itertools
import json
import os
import sys
import threading
import time
from types import FrameType
from typing import TYPE_CHECKING

import situations
from truth import stack_of

if TYPE_CHECKING:
    from truth import Stack

without_gil = ctypes.CDLL("libcuda.so.1")
with_gil = ctypes.PyDLL("libcuda.so.1")
launches = itertools.cycle([without_gil.cuLaunchKernel, with_gil.cuLaunchKernel, with_gil.cuLaunchKernel])
numbers: "dict[Stack, int]" = {}
checks = itertools.count()


def number_of(frame: FrameType) -> int:
    return numbers.setdefault(stack_of(frame), 2 * next(checks) + (2 if child else 1))


def check() -> None:
    next(launches)(b"checked", number_of(sys._getframe()), 1, 1, 1)


def launch_until_the_end() -> None:
    while True:
        without_gil.cuLaunchKernel(b"unchecked", 1, 1, 1, 1)
        time.sleep(0.001)


# A child cannot use CUDA once its parent has.
child = os.fork()
without_gil.cuInit(0)
threading.Thread(target=launch_until_the_end, daemon=True).start()
situations.run_in_threads(check, int(sys.argv[1]))
with open("parent.json" if child else "child.json", "w") as file:
    json.dump({"checks": next(checks), "stacks": {number: stack for stack, number in numbers.items()}}, file)
if child:
    assert os.waitpid(child, 0)[1] == 0
