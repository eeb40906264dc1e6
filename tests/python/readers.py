"""The library in `library`, whose path is in the variable PYTHON_READERS."""

import ctypes
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from truth import Stack

# A call through the first releases the GIL, and one through the second keeps it.
without_gil = ctypes.CDLL(os.environ["PYTHON_READERS"])
with_gil = ctypes.PyDLL(os.environ["PYTHON_READERS"])
for library in (without_gil, with_gil):
    for function in (library.find, library.own_stack, library.threads, library.backward_caller):
        function.restype = ctypes.c_char_p
    library.has_native_thread_a_stack.restype = ctypes.c_bool
    library.is_gil_futex.restype = ctypes.c_bool
    library.is_gil_futex.argtypes = [ctypes.c_size_t]


def parse_stack(text: bytes) -> "Stack":
    fields = text.decode().split("\t")
    return tuple((fields[at], fields[at + 1], int(fields[at + 2])) for at in range(1, len(fields), 3))


def address_of_stack(text: bytes) -> int:
    return int(text.split(b"\t")[0])


class Thread:
    """What one read found of one thread."""

    def __init__(self, line: bytes) -> None:
        tid, holds_gil, is_collecting, stack = line.split(b" ", 3)
        self.tid = int(tid)
        self.holds_gil = holds_gil == b"true"
        self.is_collecting = is_collecting == b"true"
        self.stack = parse_stack(stack)


def parse_threads(text: bytes) -> "list[Thread]":
    return [Thread(line) for line in text.splitlines()]


if __name__ == "__main__":
    print(without_gil.find().decode())
