"""`sampler --pid` on processes that were never prepared.

GPTUI_CHECK_ATTACHES is the number of fresh CUDA C++ processes, and GPTUI_CHECK_SIDE_BY_SIDE how many run at one time.
"""

import os
import random
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import Rig, Word, check, figure, finish, wait_for
from standby import apart, start_recording, stop_recording

ATTACHES = int(os.environ.get("GPTUI_CHECK_ATTACHES", "60"))
SIDE_BY_SIDE = int(os.environ.get("GPTUI_CHECK_SIDE_BY_SIDE", "12"))

# One sampler in this many is killed, at a random time up to this long after it is first seen in the process.
KILL_EVERY = 3
MAX_KILL_DELAY_S = 0.02


def start_plain(rig: Rig, command: list[Word]) -> subprocess.Popen[str]:
    """Starts a program without a probe, and waits until it has used the GPU."""
    program = rig.start(command)
    try:
        wait_for("the program", lambda: (rig.folder / "pid").exists() or program.poll() is not None, 180)
        assert program.poll() is None, program.communicate()[1]
    except AssertionError:
        program.kill()
        raise
    return program


def has_open_memory(sampler: int, pid: int) -> bool:
    """Whether the sampler has begun to look into the process."""
    try:
        return any(link.readlink() == Path(f"/proc/{pid}/mem") for link in Path(f"/proc/{sampler}/fd").iterdir())
    except OSError:
        return False


def kill_midway(rig: Rig, pid: int, delay_s: float) -> str:
    """Kills a sampler while it attaches, and says how far it had come."""
    sampler = rig.start([rig.tools.sampler, "--force", "--pid", pid], apart(rig))
    while not (has_open_memory(sampler.pid, pid) or (rig.folder / "trace.bin").exists()):
        assert sampler.poll() is None, sampler.communicate()[1]
        time.sleep(0.0005)
    time.sleep(delay_s)
    sampler.kill()
    sampler.communicate()

    if "libgptui-probe" in Path(f"/proc/{pid}/maps").read_text():
        return "killed after loading"
    has_file = any("libgptui-probe" in os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir())
    return "killed after borrowing" if has_file else "killed before"


def record(rig: Rig, pid: int) -> None:
    said = stop_recording(start_recording(rig, "--pid", str(pid)))[1]
    summary = rig.report("summary")
    assert summary["complete"] and summary["kernels"] > 0, said
    assert len(re.findall("no NVTX ranges", said)) == 1, said


def visit(rig: Rig, command: list[Word], kill_delays_s: list[float]) -> tuple[list[str], str]:
    """Attaches to a fresh program, after a killed sampler for each delay. Returns their fates and its output."""
    program = start_plain(rig, command)
    try:
        fates = [kill_midway(rig, program.pid, delay_s) for delay_s in kill_delays_s]
        record(rig, program.pid)
        (rig.folder / "end").touch()
        return fates, finish(program, limit_s=60)[0]
    except Exception as error:
        program.kill()
        said = program.communicate()[1]
        raise AssertionError(f"{rig.folder.name}: {error}; it ended with {program.returncode}: {said}") from error


@check(alone=True)
def fresh_processes(rig: Rig) -> str:
    """Each counts its kernels on the GPU, and fails if one of its sleeps is cut short."""

    def one(number: int) -> list[str]:
        chance = random.Random(number)
        own = Rig(rig.tools, rig.folder / str(number))
        command = own.work("until-end", chance.choice(["sleeping", "spinning", "graph", "threads"]))
        delays_s = [chance.uniform(0, MAX_KILL_DELAY_S)] if number % KILL_EVERY == 0 else []
        fates, output = visit(own, command, delays_s)
        assert "result=right" in output, f"{number}: {output}"
        return fates

    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        fates = Counter(fate for fates in pool.map(one, range(ATTACHES)) for fate in fates)
    return f"{ATTACHES} processes recorded, with right results. Before that, samplers were {dict(fates)}"


def framework(rig: Rig, name: str) -> str:
    fates, output = visit(rig, rig.python("until_end.py", name), [0.005, 0.02, 0.05])
    assert figure(output, "wrong") == 0 < figure(output, "steps"), output
    return f"{output.strip()}, after samplers were {fates}"


@check()
def pytorch(rig: Rig) -> str:
    return framework(rig, "torch")


@check()
def jax(rig: Rig) -> str:
    return framework(rig, "jax")


@check()
def before_cuda_has_started(rig: Rig) -> str:
    """The driver is loaded, and only starts once the probe is there."""
    program = start_plain(rig, rig.python("until_end.py", "late"))
    try:
        said = rig.run([rig.tools.sampler, "--pid", program.pid, "--duration", "500ms"], apart(rig))[1]
        assert "had started CUDA" in said and "libcupti" not in str(rig.report("summary")["processes"]), said
        (rig.folder / "go").touch()
        record(rig, program.pid)
        (rig.folder / "end").touch()
        output = finish(program, limit_s=60)[0]
    finally:
        program.kill()
    assert figure(output, "wrong") == 0, output
    return "the probe waits, and traces from the start of CUDA on"
