"""The situations in which a stack must be right. Each calls `check` from within them."""

import asyncio
import gc
import marshal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Check = Callable[[], object]

sys.setrecursionlimit(5000)


class Layer:
    def __init__(self, check: "Check", inner: "Layer | None") -> None:
        self.check = check
        self.inner = inner
        check()

    def __call__(self) -> None:
        self.check()
        if self.inner is not None:
            self.inner()
        for _ in range(2):
            self.check()

    @property
    def weight(self) -> object:
        return self.check()

    def __getitem__(self, _: int) -> object:
        return self.check()

    def __enter__(self) -> None:
        self.check()

    def __exit__(self, *_: object) -> None:
        self.check()

    def __del__(self) -> None:
        self.check()


def calls(check: "Check") -> None:
    """Calls that the interpreter inlines once they are hot, and calls by way of C."""
    model = Layer(check, Layer(check, Layer(check, None)))
    model()
    with model:
        pair = (
            model.weight,
            model[0],
        )
    sorted(pair, key=lambda _: check() is None)
    {index: check() for index in range(2)}
    try:
        raise ValueError(check())
    except ValueError:
        check()
    finally:
        check()


def destructors(check: "Check") -> None:
    """An object that dies with its frame, one that dies in unwinding, and one that is collected."""

    def returning() -> None:
        _unused = Layer(check, None)

    def raising() -> None:
        print(Layer(check, None), 1 // 0)

    returning()
    try:
        raising()
    except ZeroDivisionError:
        pass
    cycle = Layer(check, None)
    cycle.inner = cycle
    del cycle
    gc.collect(0)


def generators(check: "Check") -> None:
    def inner() -> "Iterator[object]":
        try:
            yield check()
            yield check()
        finally:
            check()

    def outer() -> "Iterator[object]":
        yield from inner()
        yield from (check() for _ in inner())

    for _ in outer():
        check()
    abandoned = outer()
    next(abandoned)


def coroutines(check: "Check") -> None:
    async def numbers() -> "AsyncIterator[int]":
        for number in range(2):
            await asyncio.sleep(0)
            check()
            yield number

    async def task() -> None:
        async for _ in numbers():
            check()

    async def main() -> None:
        await asyncio.gather(*(task() for _ in range(20)))

    loop = asyncio.new_event_loop()
    loop.run_until_complete(main())
    loop.close()


def recursion(check: "Check") -> None:
    def descend(depth: int) -> None:
        if depth:
            descend(depth - 1)
        # Some stacks are just too deep for a trace, and some just not.
        if depth % 400 == 0 or 940 < depth < 960:
            check()

    descend(1200)


def freed_code(check: "Check") -> None:
    """Code of one size, each freed before the next is made, that differs in one thing at a time."""
    for number in range(48):
        name = "name_" + "ab"[number // 2 % 2]
        file = "file_" + "ab"[number // 4 % 2]
        first_line = "\n" * (number // 8 % 2)
        blank_lines = "\n" * (number % 2)
        source = f"{first_line}def {name}():\n check()\n{blank_lines} check()\n"
        names: dict[str, Any] = {"check": check}
        exec(compile(source, file, "exec"), names)
        if number >= 32:
            hash(file)
        names[name]()
        names.clear()


def reloaded_code(check: "Check") -> None:
    """Code that is loaded as from a `.pyc`. That allocates little, so even its texts return to their addresses."""
    sources = ["x = 0\n" + "\n" * blank_lines + "check()" for blank_lines in range(3, 6)]
    by_line = [compile(source, "a rather long name for a file", "exec") for source in sources]
    by_file = [compile(sources[0], f"a rather long name for file {number}", "exec") for number in range(3)]
    for codes in (by_line, by_file):
        for dumped in [marshal.dumps(code) for code in codes] * 12:
            exec(marshal.loads(dumped), {"check": check})


class FileName(str):
    """Its characters lie apart from the object."""


def unusual_code(check: "Check") -> None:
    """Names with wide characters, and lines that are far apart or come out of order."""
    gap = "\n" * 5000
    filler = " x = 1;" * 200
    for name in ["caf\u00e9", "\u6a21\u578b", "\U00020000"]:
        source = f"def {name}():\n{filler} check()\n{gap} max(check() is None,{gap} 0, key=lambda _: check() is None)"
        names: dict[str, Any] = {"check": check}
        exec(compile(source, FileName(f"/{name}/a b.py"), "exec"), names)
        names[name]()


def run(check: "Check", rounds: int) -> None:
    for number in range(rounds):
        for _ in range(10):
            calls(check)
            generators(check)
            destructors(check)
        coroutines(check)
        freed_code(check)
        reloaded_code(check)
        if number % 8 == 0:
            recursion(check)
            unusual_code(check)


def run_in_threads(check: "Check", rounds: int) -> None:
    """Runs the rounds in this thread and three others. Each round has over 700 checks."""
    threads = [threading.Thread(target=run, args=(check, rounds // 4)) for _ in range(3)]
    for thread in threads:
        thread.start()
    run(check, rounds // 4)
    for thread in threads:
        thread.join()
    # No destructor is left for the shutdown, during which no stack is read.
    gc.collect()
