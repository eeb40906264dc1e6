"""Tests of `ThreadReader` and `BackwardCaller`. The argument names one."""

import ctypes
import gc
import linecache
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import readers
import situations
from truth import stack_of

if TYPE_CHECKING:
    from truth import Stack

HAS_GIL_STATE = sys.version_info[:2] != (3, 6)
libc = ctypes.CDLL(None)
libc_with_gil = ctypes.PyDLL(None)


def own_tid() -> int:
    return int(os.readlink("/proc/thread-self").split("/")[-1])


def read(pid: int, library: ctypes.CDLL = readers.without_gil) -> "dict[int, readers.Thread]":
    threads = readers.parse_threads(library.threads(pid, 1))
    by_tid = {thread.tid: thread for thread in threads}
    assert len(by_tid) == len(threads)
    return by_tid


def function_of(tid: int) -> str:
    """The name of the innermost function of a thread of this process, if it can be read."""
    stack = read(os.getpid())[tid].stack
    return stack[-1][0] if stack else ""


def wait_until(condition: "Callable[[], object]") -> None:
    """The test runner ends a wait that lasts too long."""
    while not condition():
        time.sleep(0.001)


def start(target: "Callable[..., object]", *arguments: object) -> int:
    """Starts a daemon thread, and returns its id."""
    tids: queue.Queue[int] = queue.Queue()

    def run() -> None:
        tids.put(own_tid())
        target(*arguments)

    threading.Thread(target=run, daemon=True).start()
    return tids.get()


class Stepper:
    """Goes through the situations in another thread or process, and stops at each check."""

    def __init__(self) -> None:
        stacks_read, self.stacks_written = os.pipe()
        self.permits_read, self.permits_written = os.pipe()
        self.stacks = os.fdopen(stacks_read, "rb")

    def run(self) -> None:
        situations.run(self.check, 1)
        gc.collect()
        os.write(self.stacks_written, b"\n")

    def check(self) -> None:
        # The last line's calls are all into C, so the stack is the same during each.
        write, wait = os.write, os.read
        write(self.stacks_written, self.describe(sys._getframe())) and wait(self.permits_read, 1)

    @staticmethod
    def describe(frame: FrameType) -> bytes:
        return ascii(stack_of(frame)).encode() + b"\n"

    def follow(self, pid: int, tid: int) -> None:
        count = 0
        for line in iter(self.stacks.readline, b"\n"):
            found = ascii(read(pid)[tid].stack)
            assert found == line.decode().strip(), (found, line)
            os.write(self.permits_written, b"x")
            count += 1
        assert count > 700, count


def blocked_threads() -> None:
    # A collection could run a destructor, and so a check, in the thread that follows the checks.
    gc.disable()
    never = threading.Event()
    idle = [start(never.wait) for _ in range(3)]
    stepper = Stepper()
    stepper.follow(os.getpid(), start(stepper.run))
    for tid in idle:
        assert function_of(tid).endswith("wait")
    never.set()
    wait_until(lambda: list(read(os.getpid())) == [own_tid()])


def forked_child() -> None:
    start(threading.Event().wait)
    stepper = Stepper()
    child = os.fork()
    if child == 0:
        # So that the child does not wait for ever if the parent fails.
        os.close(stepper.permits_written)
        stepper.run()
        os.read(stepper.permits_read, 1)
        # The same interpreter, at the same addresses unless they are random.
        wait = f"import os; os.write({stepper.stacks_written}, b'started\\n'); os.read({stepper.permits_read}, 1)"
        os.set_inheritable(stepper.stacks_written, True)
        os.set_inheritable(stepper.permits_read, True)
        os.execv(sys.executable, [sys.executable, "-c", wait])
    stepper.follow(child, child)
    assert list(read(child)) == [child]
    os.write(stepper.permits_written, b"x")
    assert stepper.stacks.readline() == b"started\n"
    assert not read(child)
    os.write(stepper.permits_written, b"x")
    assert os.waitpid(child, 0)[1] == 0
    assert not read(child)


def futex_of(tid: int) -> int:
    """The first argument of the system call that a thread is blocked in, read with the GIL held."""
    buffer = ctypes.create_string_buffer(256)
    descriptor = libc_with_gil.open(f"/proc/self/task/{tid}/syscall".encode(), os.O_RDONLY)
    libc_with_gil.read(descriptor, buffer, len(buffer) - 1)
    libc_with_gil.close(descriptor)
    fields = buffer.value.split()
    return int(fields[1], 16) if len(fields) > 3 else 0


def spin() -> None:
    while True:
        pass


def gil() -> None:
    main = own_tid()
    sleeper = start(threading.Event().wait)
    wait_until(lambda: function_of(sleeper).endswith("wait"))
    wait_until(lambda: not any(thread.holds_gil for thread in read(os.getpid()).values()))
    wait_until(lambda: futex_of(sleeper) and not readers.with_gil.is_gil_futex(futex_of(sleeper)))

    spinner = start(spin)
    threads = read(os.getpid(), readers.with_gil)
    assert [tid for tid in threads if threads[tid].holds_gil] == [main]
    wait_until(lambda: read(os.getpid())[spinner].holds_gil)
    if HAS_GIL_STATE:
        wait_until(lambda: readers.with_gil.is_gil_futex(futex_of(spinner)))


def collections() -> None:
    other = start(threading.Event().wait)
    during = []

    class Cycle:
        def __init__(self) -> None:
            self.itself = self

        def __del__(self) -> None:
            during.append(read(os.getpid(), readers.with_gil))

    gc.disable()
    Cycle()
    gc.collect()
    assert during[0][own_tid()].is_collecting == HAS_GIL_STATE
    assert not during[0][other].is_collecting
    assert not read(os.getpid(), readers.with_gil)[own_tid()].is_collecting


def first_leaf() -> int:
    return 1


def second_leaf(value: int) -> int:
    return value + 1


def first_branch() -> int:
    return first_leaf()


def second_branch() -> int:
    total = second_leaf(1)
    return total + sum(range(200))


def source() -> "Iterator[int]":
    for _ in range(3):
        yield first_leaf()


def busy() -> None:
    while True:
        first_branch()
        second_branch()
        sum(source())


def is_possible(stack: "Stack") -> bool:
    """Whether each line from `busy` inwards calls the function that follows it."""
    names = [name for name, _, _ in stack]
    calls = zip(stack[names.index("busy") :], names[names.index("busy") + 1 :])  # noqa: B905 (3.6 lacks `strict`)
    return all(callee + "(" in linecache.getline(file, line) for (_, file, line), callee in calls)


def running_thread() -> None:
    """The worst case for a reader that does not stop the thread: a loop whose calls last nanoseconds."""
    tid = start(busy)
    wait_until(lambda: any(entry[0] == "busy" for entry in read(os.getpid())[tid].stack))
    found = readers.parse_threads(readers.without_gil.threads(os.getpid(), 4000))
    stacks = [thread.stack for thread in found if thread.tid == tid and thread.stack]
    assert len(stacks) > 3600, len(stacks)
    assert all(stack[0][0].endswith("_bootstrap") for stack in stacks)
    impossible = [stack for stack in stacks if not is_possible(stack)]
    assert len(impossible) < 40, impossible


def backward() -> None:
    def define(file: str) -> "Callable[[Callable[[], Any]], Any]":
        names: dict[str, Any] = {"sys": sys}
        source = "def _engine_run_backward(wait): return wait(), sys._getframe()"
        exec(compile(source, file, "exec"), names)
        function: Callable[[Callable[[], Any]], Any] = names["_engine_run_backward"]
        return function

    find = readers.without_gil.backward_caller
    run_backward = define("/site-packages/torch/autograd/graph.py")

    def check() -> None:
        caller, (text, _) = stack_of(sys._getframe()), run_backward(find)
        assert readers.parse_stack(text)[:-1] == caller, (text, caller)

    gc.disable()
    idle = start(threading.Event().wait)
    wait_until(lambda: function_of(idle).endswith("wait"))
    situations.calls(check)
    situations.freed_code(check)
    assert len({run_backward(find)[0] for _ in range(3)}) == 1
    assert not readers.parse_stack(find())
    assert not readers.parse_stack(define("/other/graph.py")(find)[0])

    lock = threading.Lock()
    lock.acquire()
    second = start(run_backward, lock.acquire)
    wait_until(lambda: function_of(second) == "_engine_run_backward")
    assert readers.parse_stack(find()) == read(os.getpid())[second].stack
    assert not readers.parse_stack(run_backward(find)[0])
    lock.release()
    wait_until(lambda: second not in read(os.getpid()))
    check()


globals()[sys.argv[1]]()
