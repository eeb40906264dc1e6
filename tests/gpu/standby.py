"""Recording a program that is on standby."""

import re
import socket
import subprocess
import time
from collections.abc import Callable

from frames import finalizations_in
from rig import Rig, finish, wait_for


def apart(rig: Rig) -> dict[str, str]:
    """Keeps a sampler without a command away from the programs of other checks."""
    return {"GPTUI_DIR": str(rig.folder / "run")}


def start_recording(rig: Rig, *options: str, launch: Callable[[], object] = lambda: None) -> subprocess.Popen[str]:
    """Returns once kernels arrive. `launch` makes a program that would otherwise be idle run some."""
    sampler = rig.start([rig.tools.sampler, "--force", *options], apart(rig))

    def has_kernels() -> object:
        launch()
        return re.search(r"\d kernels", rig.start([rig.tools.sampler, "status"], apart(rig)).communicate()[0])

    try:
        wait_for("kernels", has_kernels, 15)
    except AssertionError as error:
        sampler.terminate()
        raise AssertionError(f"{error}: {sampler.communicate()[1]}") from error
    return sampler


def stop_recording(sampler: subprocess.Popen[str]) -> tuple[float, str]:
    """Returns the seconds that it took, and what the sampler said."""
    began = time.monotonic()
    sampler.terminate()
    said = finish(sampler, limit_s=15)[1]
    return time.monotonic() - began, said


def has_launch_calls(rig: Rig) -> bool:
    return "Launch" in rig.run([rig.tools.gptui, "events", "trace.bin", "--format", "csv"])[0]


def finalizations(rig: Rig) -> int:
    """How often CUPTI has been taken out of the one program on standby, which its probe says as it greets a caller."""
    [path] = (rig.folder / "run").glob("standby/*.probe")
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(str(path))
        return finalizations_in(caller.recv(4096))
