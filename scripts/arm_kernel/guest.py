"""An emulated Arm machine with a console, and a second serial port through which it takes commands."""

import base64
import json
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import downloads, kernels
from .programs import Programs
from .terminal import TIMEOUT_S, Failure, Terminal, expect

# One more core is present but stays offline, so that the two counts in /sys differ.
ONLINE_CORES = 2

STAND_INS = {"cuda": "libcuda.so.1", "nvml": "libnvidia-ml.so.1", "cupti": "libcupti.so.13", "mishap": "libmishap.so"}
GLIBC_FILES = ["ld-linux-aarch64.so.1", "libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0"]


@dataclass
class System:
    """A kernel and a C library to run the checks on. The two functions fetch or build them."""

    page_kib: int
    glibc: str
    kernel: Callable[[], Path]
    libraries: Callable[[], Path]


SYSTEMS = {
    # As on JetPack 5.
    "4k": System(4, "2.31", kernels.with_4k_pages, downloads.glibc_2_31),
    # As on an Arm server with Enterprise Linux 8.
    "64k": System(64, "2.28", kernels.with_64k_pages, downloads.glibc_2_28),
}


def pack_root(system: System, built: Programs, scratch: Path) -> Path:
    """The archive that becomes the guest's files."""
    root = scratch / "root"
    archive = scratch / "root.cpio"
    for folder in ["bin", "dev", "etc", "lib", "proc", "run", "sys", "tmp"]:
        (root / folder).mkdir(parents=True)
    files = {
        "init": Path(__file__).with_name("init"),
        "bin/busybox": downloads.debian("busybox-static") / "bin/busybox",
        **{f"bin/{name}": built.aarch64 / name for name in ["sampler", "stand-in-program"]},
        **{f"lib/{name}": built.aarch64 / f"lib{ours}_stand_in.so" for ours, name in STAND_INS.items()},
        **{f"lib/{name}": system.libraries() / name for name in GLIBC_FILES},
    }
    for name, source in files.items():
        shutil.copyfile(source, root / name)
    # The stand-in program looks for the recordings where they were when it was built.
    recordings = downloads.ROOT / "tests/recordings/data"
    shutil.copytree(recordings, root / recordings.relative_to("/"))
    paths = [root, *sorted(root.rglob("*"))]
    for path in paths:
        path.chmod(0o755)
    listing = "".join(f"{path.relative_to(root)}\n" for path in paths)
    cpio = ["cpio", "--create", "--quiet", "--format=newc", "--owner=0:0", f"--file={archive}"]
    subprocess.run(cpio, input=listing, text=True, cwd=root, check=True)
    return archive


def is_running(helper: str) -> str:
    """A shell condition that holds while one of the sampler's helper processes runs.

    A helper takes its name only once the loader has run the sampler's code.
    """
    return f"grep -qx {helper} /proc/[0-9]*/comm"


class Guest:
    """A running emulated machine. Commands run as an ordinary user, in that user's home."""

    def __init__(self, system: System, built: Programs, scratch: Path) -> None:
        self.system = system
        self.gptui = built.gptui
        self.scratch = scratch

        qemu = ["qemu-system-aarch64", "-nodefaults", "-display", "none", "-no-reboot", "-machine", "virt"]
        # The core of a Jetson Nano, which has none of the later additions to the instruction set.
        qemu += ["-cpu", "cortex-a57", "-smp", str(ONLINE_CORES + 1), "-m", "1G"]
        qemu += ["-kernel", str(system.kernel()), "-initrd", str(pack_root(system, built, scratch))]
        qemu += ["-append", f"console=ttyAMA0,115200 quiet panic=-1 maxcpus={ONLINE_CORES}", "-serial", "pty"]
        self.socket, theirs = socket.socketpair()
        with theirs:
            qemu += ["-chardev", f"socket,id=commands,fd={theirs.fileno()}", "-device", "pci-serial,chardev=commands"]
            self.qemu = subprocess.Popen(
                qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, pass_fds=[theirs.fileno()]
            )
        self.commands = Terminal(self.socket.fileno())

    def __enter__(self) -> Self:
        try:
            assert self.qemu.stdout
            # The host's end of the console, which qemu names as it starts.
            self.console = Terminal(self.qemu.stdout.fileno()).wait_for(r"/dev/pts/\d+ ").split()[-1]
            self.commands.wait_for(r"\[status 0\]\n")
            self.confirm_system()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.qemu.kill()
        self.qemu.communicate()
        self.socket.close()

    def confirm_system(self) -> None:
        page_size = self.run("grep -m1 KernelPageSize /proc/self/smaps").split()[1]
        expect("the size of a page in KiB", int(page_size), self.system.page_kib)
        self.run(f"/lib/libc.so.6 | grep -F 'release version {self.system.glibc}'")
        expect("the machine and the user", self.run("uname -m; id -u").split(), ["aarch64", "1000"])

    def run(self, command: str) -> str:
        """Runs one line of shell, which must succeed, and returns its output and its errors."""
        self.commands.type(command + "\n")
        output, _, status = self.commands.wait_for(r"\[status \d+\]\n").rpartition("[status ")
        if status != "0]\n":
            raise Failure(f"`{command}` ended with {status[:-2]}: {output[-600:]}")
        return output

    def wait_until(self, condition: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while self.run(f"if {{ {condition}; }} >/dev/null 2>&1; then echo yes; fi") != "yes\n":
            if time.monotonic() > deadline:
                raise Failure(f"`{condition}` never held")
            time.sleep(0.2)

    def wait_for_pid(self, file: str) -> int:
        """Waits until the stand-in program's `touch` has written its pid into the file, and returns that."""
        self.wait_until(f"test -s {file}")
        return int(self.run(f"cat {file}"))

    def fetch(self, name: str) -> Path:
        """Copies a file to this machine."""
        copy = self.scratch / name
        copy.write_bytes(base64.b64decode(self.run(f"uuencode -m {name} - | sed '1d;$d'")))
        return copy

    def report(self, name: str, trace: Path) -> Any:
        """What this machine's gptui makes of a trace."""
        command = [str(self.gptui), name, str(trace), "--format", "json"]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if not finished.stdout:
            raise Failure(f"gptui {name}: {finished.stderr}")
        return json.loads(finished.stdout)

    def whole_summary(self, trace: Path) -> Any:
        """The summary of a trace that must lack nothing."""
        summary = self.report("summary", trace)
        state = {field: summary[field] for field in ["complete", "lost_events", "damaged_frames"]}
        expect(trace.name, state, {"complete": True, "lost_events": 0, "damaged_frames": 0})
        return summary
