"""Tests of `OwnStacks`. The argument names one. A failure ends the process with an error."""

import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

import readers
import situations
from truth import stack_of

parse_stack = functools.lru_cache(maxsize=None)(readers.parse_stack)
checks = itertools.count()
reads = itertools.cycle([readers.without_gil.own_stack, readers.with_gil.own_stack, readers.with_gil.own_stack])


def compare(text: bytes, frame: FrameType) -> None:
    next(checks)
    expected = stack_of(frame)
    if parse_stack(text) != expected:
        # An exception would be lost in a destructor or in another thread.
        print("read", ascii(parse_stack(text)), "\nfor ", ascii(expected), file=sys.stderr, flush=True)
        os._exit(1)


def check() -> None:
    compare(next(reads)(), sys._getframe())


def every_situation() -> None:
    situations.run_in_threads(check, 4)
    print(next(checks))


def after_fork() -> None:
    """The child inherits a cache that is in use."""
    situations.run(check, 1)
    child = os.fork()
    situations.run_in_threads(check, 4)
    if child == 0:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def sharing() -> None:
    read = readers.without_gil.own_stack
    texts = []
    for _ in range(3):
        texts += [read(), read()]
        texts += [read()]
    addresses = [readers.address_of_stack(text) for text in texts]
    first, _, second = addresses[:3]
    assert first != second
    assert addresses == [first, first, second] * 3, addresses
    assert not readers.without_gil.has_native_thread_a_stack()


def full_cache() -> None:
    """More distinct stacks than the cache has room for, so that it starts afresh."""
    read = readers.without_gil.own_stack
    before_and_after = []
    for files in [0, 3000]:
        for number in range(files):
            exec(compile("check()", f"{number:04000}", "exec"))
        before_and_after.append(read())
    before, after = before_and_after
    assert parse_stack(before) == parse_stack(after)
    assert readers.address_of_stack(before) != readers.address_of_stack(after)


class CheckedAtShutdown:
    def __del__(self, read: "Callable[[], bytes]" = readers.with_gil.own_stack) -> None:
        read()


def shutdown() -> None:
    def in_generator() -> "Iterator[None]":
        yield readers.without_gil.read_through_shutdown()

    threading.Thread(target=readers.without_gil.read_through_shutdown, daemon=True).start()
    threading.Thread(target=next, args=[in_generator()], daemon=True).start()
    while readers.without_gil.started_readers() < 2:
        time.sleep(0.001)
    globals()["survivor"] = CheckedAtShutdown()


globals()[sys.argv[1]]()
