"""Whatever happens to either process, the program is unharmed and the trace tells the truth."""

import os
import signal
import subprocess
import time
from pathlib import Path

from rig import Rig, Skipped, check, figure, finish, wait_for

SECONDS = 3


def start_steady(rig: Rig, ending: str = "return") -> tuple[subprocess.Popen[str], int]:
    """A traced program that logs the time of each kernel. Returns its sampler and its pid once it is under way."""
    sampler = rig.start(rig.traced(rig.work("steady", SECONDS, ending)))
    wait_for("the program", lambda: len(launch_times(rig)) > 100)
    time.sleep(1)
    return sampler, int((rig.folder / "pid").read_text())


def launch_times(rig: Rig) -> list[int]:
    log = rig.folder / "launches"
    return [int(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def missing_tail(rig: Rig, until_ns: int | None = None) -> str:
    summary, times = rig.report("summary"), launch_times(rig)
    missing_s = ((until_ns or times[-1]) - times[min(summary["kernels"], len(times) - 1)]) / 1e9
    assert summary["kernels"] > 100 and missing_s <= 0.5, f"{missing_s} s are missing"
    assert summary["unknown"], "the tail is not marked"
    return f"the last {missing_s:.2f} s are missing, and marked unknown"


def unharmed(output: str) -> str:
    exit_s = time.monotonic() - figure(output, "finished_ns") / 1e9
    assert "result=right" in output and exit_s < 1.5, f"{output}; exit took {exit_s} s"
    return f"the program ran on, and exited {exit_s:.2f} s after its last line"


@check()
def program_killed(rig: Rig) -> str:
    sampler, pid = start_steady(rig)
    os.kill(pid, signal.SIGKILL)
    finish(sampler, -signal.SIGKILL)
    assert rig.report("summary")["exit"]["signal"] == signal.SIGKILL
    return missing_tail(rig)


@check()
def program_skips_exit_handlers(rig: Rig) -> str:
    finish(start_steady(rig, "_exit")[0])
    return missing_tail(rig)


@check(alone=True)
def sampler_killed(rig: Rig) -> str:
    sampler, _ = start_steady(rig)
    killed_ns = time.monotonic_ns()
    sampler.kill()
    return unharmed(finish(sampler, -signal.SIGKILL)[0]) + "; " + missing_tail(rig, killed_ns)


@check(alone=True)
def sampler_stopped(rig: Rig) -> str:
    """Enough launches to fill the socket and the probe's queue."""
    output = rig.run(rig.work("graph", 0.2))[0]
    untraced_s = time.monotonic() - figure(output, "finished_ns") / 1e9
    (rig.folder / "pid").unlink()
    sampler = rig.start(rig.traced(rig.work("graph", 4)))
    wait_for("the program", (rig.folder / "pid").exists)
    time.sleep(0.5)
    stat = Path(f"/proc/{(rig.folder / 'pid').read_text()}/stat")
    sampler.send_signal(signal.SIGSTOP)
    try:
        wait_for("the program's exit", lambda: ") Z " in stat.read_text())
        exited = time.monotonic()
    finally:
        sampler.send_signal(signal.SIGCONT)
    exit_s = exited - figure(finish(sampler)[0], "finished_ns") / 1e9
    assert exit_s - untraced_s < 1 and rig.report("summary")["unknown"], f"{exit_s} s against {untraced_s}"
    return f"exited in {exit_s:.2f} s, against {untraced_s:.2f} untraced"


@check()
def forked_workers_keep_their_ranges(rig: Rig) -> str:
    said = rig.run(rig.traced(rig.python("endings.py", "loader")))[1]
    counts = {row["name"]: row["count"] for row in rig.report("ranges")}
    assert counts == {"load": 300} and "nothing lost" in said, f"{counts}: {said}"
    return "all 300 ranges of three DataLoader workers"


@check()
def launcher_ends_first(rig: Rig) -> str:
    said = rig.run(rig.traced(["sh", "-c", '"$@" &', "launcher", *rig.python("endings.py", "launch")]))[1]
    assert rig.report("summary")["kernels"] == 1000 and "nothing lost" in said, said
    return "all 1,000 kernels of a child that had not even imported PyTorch"


@check()
def only_a_crash_gives_a_snapshot(rig: Rig) -> str:
    for arguments, expected in [([], "wrote 0 snapshots"), (["crash"], "wrote 1 snapshot")]:
        command = rig.python("endings.py", "workers", *arguments)
        said = rig.run(rig.traced(command, "--ring", "1min", "--after", "1ms"))[1]
        assert expected in said, said
    return "none for two workers that end with os._exit(0), and one for a third that aborts"


@check()
def exit_in_a_signal_handler(rig: Rig) -> str:
    said = rig.run(rig.traced(rig.python("endings.py", "exit")), status=signal.SIGALRM)[1]
    assert rig.report("summary")["kernels"] == 10 and "nothing lost" in said, said
    return "nothing lost"


@check()
def descriptors_reused(rig: Rig) -> str:
    output, said = rig.run(rig.traced(rig.work("steady", 1, "reuse-descriptors")))
    assert "result=right" in output and (rig.folder / "reused").stat().st_size == 0, output
    assert rig.report("summary")["kernels"] == len(launch_times(rig)), said
    return "nothing was written to the program's file, and every kernel was recorded"


@check()
def kernel_faults(rig: Rig) -> str:
    said = rig.run(rig.traced(rig.work("fault")), status=3)[1]
    summary = rig.report("summary")
    call = summary["first_failing_call"]
    assert summary["exit"]["status"] == 3 and call and call["status"] == 700, summary
    assert "came without times: _Z5timed" in said and summary["unknown"], said
    return f"{call['name']}: {call['error']}, and the kernel that faulted is named"


def explained(rig: Rig, said: str, reason: str) -> str:
    summary = rig.report("summary")
    assert reason in said and any(reason in note for note in summary["notes"]), said
    return next(line for line in said.splitlines() if reason in line)


@check()
def torch_profiler(rig: Rig) -> str:
    command = rig.python("frameworks.py", "profiler")
    untraced, (traced, said) = rig.run(command)[0], rig.run(rig.traced(command))
    assert traced == untraced, f"{traced!r} against {untraced!r}: {said}"
    assert rig.report("summary")["unknown"], said
    return f"{traced.strip()}; {explained(rig, said, 'torch.profiler')}"


@check()
def cupti_too_old(rig: Rig) -> str:
    libraries = {path.name: path for path in Path("/opt/nvidia").glob("**/libcupti.so.1*")}
    old = [libraries[name] for name in ("libcupti.so.10.2", "libcupti.so.11.4") if name in libraries]
    if not old:
        raise Skipped("Nsight Compute is not installed under /opt/nvidia")
    for library in old:
        output, said = rig.run(rig.traced(rig.work("steady", 0.1, "return"), "--cupti", library))
        assert "result=right" in output
        line = explained(rig, said, "too old")
    return line


@check()
def no_cupti(rig: Rig) -> str:
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    hidden = dict.fromkeys(["GPTUI_CUPTI_ROOTS", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"], "")
    hidden["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if not list(folder.glob("libcupti*")))
    output, said = rig.run(rig.traced(rig.work("steady", 0.1, "return")), hidden)
    assert "result=right" in output
    return explained(rig, said, "CUPTI was not found")


@check()
def another_tool_injected(rig: Rig) -> str:
    output, said = rig.run(rig.traced(rig.work("steady", 0.1, "return")), rig.floor(FLOOR_COUNT="1"))
    assert "result=right" in output and "floor: kernels=" in said
    return explained(rig, said, "another tool is already injected")
