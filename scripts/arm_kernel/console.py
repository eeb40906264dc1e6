"""Checks of a sampler that is started by typing on the console, which is the emulated UART."""

import fcntl
import os
import signal
import struct
import subprocess
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .guest import Guest, is_running
from .terminal import TIMEOUT_S, Failure, Terminal, expect

PROMPT = r"guest\$ "
CTRL_C = "\x03"
LEAVE_GPTUI = "\x1d"


def wait_for_shell(terminal: Terminal) -> None:
    """Waits until the shell on the console answers."""
    # qemu drops what the guest sends until it has noticed that the port is open, which it looks for once a second.
    time.sleep(2)
    terminal.type("echo $((6*7))\r")
    terminal.wait_for(rf"\n42\s+{PROMPT}")


@contextmanager
def plain_terminal(guest: Guest) -> Iterator[Terminal]:
    port = os.open(guest.console, os.O_RDWR | os.O_NOCTTY)
    try:
        tty.setraw(port)
        terminal = Terminal(port)
        wait_for_shell(terminal)
        yield terminal
    finally:
        os.close(port)


@contextmanager
def gptui_as_terminal(guest: Guest, copy: Path) -> Iterator[Terminal]:
    """`gptui --console` on a screen of its own."""
    screen, theirs = os.openpty()
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    command = ["setsid", "--ctty", str(guest.gptui), guest.console, "--console", "--save", str(copy)]
    gptui = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    try:
        terminal = Terminal(screen)
        terminal.wait_for("press Enter")
        wait_for_shell(terminal)
        yield terminal
        terminal.type(LEAVE_GPTUI)
        expect("the status of gptui", gptui.wait(TIMEOUT_S), 0)
    finally:
        gptui.kill()
        gptui.wait()
        os.close(screen)


def send_over_console(guest: Guest, arguments: str) -> Path:
    """Types the sampler's command into `gptui --console`, and returns the file that gptui has saved."""
    copy = guest.scratch / "copy.bin"
    with gptui_as_terminal(guest, copy) as terminal:
        terminal.type(f"sampler --serial console {arguments}; echo status=$?\r")
        # This is one of the viewer's tabs, which shows that it has told the frames from the shell's text.
        terminal.wait_for("Kernels")
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline and not has_ended(guest, copy):
            # The viewer stalls unless its screen is read.
            next_look = time.monotonic() + 2
            while time.monotonic() < next_look:
                terminal.read(within_s=0.1)
        terminal.type("q")
        expect("the sampler's status", terminal.wait_for(r"status=\d+\s").split()[-1], "status=0")
    return copy


def has_ended(guest: Guest, copy: Path) -> bool:
    try:
        return bool(guest.report("summary", copy)["complete"])
    except Failure:
        # The viewer has not written anything yet.
        return False


@dataclass(order=True)
class KernelTotal:
    name: str
    count: int
    total_ns: int


@dataclass
class Totals:
    kernels: int
    busy_ns: int
    by_name: list[KernelTotal]


def totals_of(guest: Guest, trace: Path) -> Totals:
    summary = guest.whole_summary(trace)
    by_name = [KernelTotal(row["raw_name"], row["count"], row["total_ns"]) for row in guest.report("kernels", trace)]
    return Totals(summary["kernels"], summary["devices"][0]["busy_ns"], sorted(by_name))


def serial_console(guest: Guest) -> str:
    """What `gptui --console` saves has the totals of the guest's own file, though the line is too slow for all of it."""
    copy = send_over_console(guest, "-- stand-in-program replay=resnet")
    totals = totals_of(guest, guest.fetch("trace.bin"))
    expect("the guest's file has kernels", totals.kernels > 0, True)
    expect("the totals of the copy", totals_of(guest, copy), totals)
    size = copy.stat().st_size
    return f"{totals.kernels} kernels of {len(totals.by_name)} names in {size} bytes, and no damaged frame"


def file_over_console(guest: Guest) -> str:
    """Every byte value passes the kernel's terminal layer and the UART's driver unchanged."""
    guest.run("sampler -- stand-in-program replay=gaps")
    original = guest.fetch("trace.bin").read_bytes()
    expect("byte values in the file", len(set(original)), 256)
    copy = send_over_console(guest, "--replay trace.bin --speed max")
    expect("the copy is the same", copy.read_bytes() == original, True)
    return f"{len(original)} bytes"


def terminal_guard(guest: Guest) -> str:
    """After `kill -9` of the sampler, its guard gives the terminal the row of the status line back."""
    with plain_terminal(guest) as terminal:
        terminal.type("sh -c 'echo $$ >sampler; exec sampler -- stand-in-program launch-until=end'\r")
        # Scrolling is kept to all rows but the last.
        terminal.wait_for(r"\x1b\[1;23r")
        guest.wait_until(is_running("terminal-guard"))
        guest.run("kill -KILL $(cat sampler)")
        terminal.wait_for(r"\x1b\[r")
    guest.wait_until(f"! {is_running('terminal-guard')}")
    return "the last row was given back"


def key_catcher(guest: Guest) -> str:
    """Once the command has ended, Ctrl+C ends the recording and spares the child that it has left running."""
    with plain_terminal(guest) as terminal:
        # A shell's background job would ignore Ctrl+C anyway. This child's parent is killed instead.
        terminal.type("sampler -- stand-in-program touch=parent fork launch=1 touch=child launch-until=end join\r")
        child = guest.wait_for_pid("child")
        ignored = int(guest.run(f"grep SigIgn /proc/{child}/status").split()[1], 16)
        expect("the child ignores Ctrl+C", bool((ignored >> (signal.SIGINT - 1)) & 1), False)
        guest.run(f"kill -KILL {guest.wait_for_pid('parent')}")
        guest.wait_until(is_running("key-catcher"))
        terminal.type(CTRL_C)
        terminal.wait_for("(?s)next: gptui trace.bin.*" + PROMPT)
    guest.run(f"grep '^State:.[RS]' /proc/{child}/status")
    return "the sampler ended, and the child ran on"


CHECKS: list[Callable[[Guest], str]] = [serial_console, file_over_console, terminal_guard, key_catcher]
