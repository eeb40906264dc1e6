"""Checks of `sampler --pid`. The stand-in program checks its own registers, and what its calls return."""

import itertools
from collections.abc import Callable

from .guest import Guest
from .terminal import Failure, expect

WAITS = ["sleep", "sleep-until", "naps", "poll", "select", "futex", "read", "epoll"]
WORK = ["compute", "allocate"]

# The steps before the sampler's first write, and the least number from then on. tests/stand-ins/mishap counts them.
EARLY_STEPS = [-1, -2, -3, -4, -5]
MIN_STEPS = 30
MISHAP = "LD_PRELOAD=/lib/libmishap.so MISHAP_STEP"

KILLED = 128 + 9
RESTART_SYSCALL = 128


def start_holding(guest: Guest, way: str) -> int:
    """Starts a program without a probe that waits or works in this way until SIGUSR1, and returns its pid."""
    # A thread in `epoll_wait` is never borrowed, but the real driver always has another.
    threads = "driver-thread" if way == "epoll" else ""
    guest.run("rm -f holding released end status trace.bin")
    program = f"stand-in-program launch=1 {threads} hold={way} launch-until=end"
    guest.run(f"({program}; echo $? >status) >said 2>&1 &")
    pid = guest.wait_for_pid("holding")
    if way in WAITS:
        guest.wait_until(f"grep 'S (sleeping)' /proc/{pid}/status")
    return pid


def release(guest: Guest, pid: int, what: str) -> None:
    """Ends the wait or the work, which must have lasted until now."""
    expect(f"{what}: what it said", guest.run("cat said; ls released status 2>/dev/null; true"), "")
    guest.wait_until(f"kill -USR1 {pid}; test -e released -o -s status")


def expect_unharmed(guest: Guest, what: str) -> None:
    guest.run("touch end")
    guest.wait_until("test -s status")
    expect(f"{what}: what it said, and its status", guest.run("cat said status"), "0\n")


def attach(guest: Guest) -> str:
    """The borrowed thread notices nothing, whatever it was doing, and its kernels are recorded afterwards."""
    for way in WAITS + WORK:
        pid = start_holding(guest, way)
        guest.run(f"sampler --pid {pid} >log 2>&1 & echo $! >sampler")
        guest.wait_until(f"grep cupti /proc/{pid}/maps || ! test -d /proc/$(cat sampler)")
        guest.run("test -d /proc/$(cat sampler) || { cat log; false; }")
        if way in ["sleep", "futex"]:
            guest.wait_until(f"grep '^{RESTART_SYSCALL} ' /proc/{pid}/syscall")
        release(guest, pid, way)
        guest.wait_until("sampler status | grep '[0-9] kernels'")
        expect_unharmed(guest, way)
        guest.wait_until("! test -d /proc/$(cat sampler)")
        if guest.whole_summary(guest.fetch("trace.bin"))["kernels"] == 0:
            raise Failure(f"{way}: the trace has no kernels")
    return f"recorded programs that {', '.join(WAITS + WORK)}"


def attach_killed(guest: Guest) -> str:
    """The sampler is killed before each of its steps in turn, so the thread has to restore itself."""
    kills = 0
    for way in ["sleep", "read", "compute"]:
        for step in itertools.chain(EARLY_STEPS, itertools.count(1)):
            what = f"{way}, step {step}"
            pid = start_holding(guest, way)
            status = guest.run(f"{MISHAP}={step} sampler --pid {pid} --duration 1ms >log 2>&1; echo $?").split()[-1]
            release(guest, pid, what)
            expect_unharmed(guest, what)
            if status == "0" and step > MIN_STEPS:
                break
            expect(f"{what}: the sampler's status", int(status), KILLED)
            kills += 1
    return f"{kills} programs outlived their samplers"


def attach_signalled(guest: Guest) -> str:
    """One signal ends the wait, at whichever step it comes."""
    steps = [*EARLY_STEPS, *range(1, MIN_STEPS, 3)]
    for way, step in itertools.product(["sleep", "sleep-until"], steps):
        pid = start_holding(guest, way)
        guest.run(f"MISHAP_TARGET={pid} {MISHAP}={step} sampler --pid {pid} --duration 1ms")
        guest.wait_until("test -e released -o -s status")
        expect_unharmed(guest, f"{way}, step {step}")
    return f"each of {2 * len(steps)} signals ended its wait"


CHECKS: list[Callable[[Guest], str]] = [attach, attach_killed, attach_signalled]
