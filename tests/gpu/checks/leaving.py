"""CUPTI is taken out of a program that runs on.

GPTUI_CHECK_TURNS is how many turns each program of the stress check is recorded in. Beyond 72 they get rarer.
It takes PyTorch's CUPTI and
those of GPTUI_CHECK_CUPTI, which must be releases that are taken out. One that is listed twice runs twice as often.
"""

import os
import re
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from checks.releases import listed, release_of
from checks.restarts import on_standby
from checks.services import Service
from rig import Rig, Word, check, figure, finish, memory_mib, wait_for
from standby import apart, finalizations, start_recording, stop_recording

TURNS = int(os.environ.get("GPTUI_CHECK_TURNS", "70"))
PERIOD_MS = 600

# With twenty programs on one GPU, CUPTI can take over 100 ms to start.
DURATION_MS = 250

MEMORY_TURNS = 3
TIMING_ROUNDS = 100
MAX_PAUSE_MS = 50
MAX_COST_PERCENT = 1

# These keep a process under 64 MiB in the 149 turns that it may have. The heap fragments most in the first turns.
MAX_KIB_A_TURN = 384
MAX_FRAGMENTS_MIB = 8


@dataclass
class Outcome:
    name: str
    finalizations: int
    growth_mib: float

    def grew_too_fast(self) -> bool:
        return self.growth_mib > MAX_FRAGMENTS_MIB + self.finalizations * MAX_KIB_A_TURN / 1024


def wait_until_left(rig: Rig, count: int) -> None:
    wait_for("CUPTI to leave", lambda: finalizations(rig) == count, 10)


def least_memory_mib(pid: int) -> float:
    """CUPTI's buffers come and go with each turn, so only the least shows what stays."""
    end = time.monotonic() + MEMORY_TURNS * PERIOD_MS / 1000
    least = memory_mib(pid)
    while time.monotonic() < end:
        time.sleep(0.02)
        least = min(least, memory_mib(pid))
    return least


def record_in_turns(rig: Rig, way: str, command: list[Word], options: list[Word]) -> Outcome:
    """Each program fails if a result is wrong, a call returns an error, or one of its waits is cut short."""
    with on_standby(rig, command, None) as program:
        turns: list[Word] = ["--every", f"{PERIOD_MS}ms", "--duration", f"{DURATION_MS}ms"]
        sampler = rig.start([rig.tools.sampler, *turns, *options], apart(rig))
        try:
            # The first turn loads CUPTI.
            time.sleep(2 * PERIOD_MS / 1000)
            early_mib = least_memory_mib(program.pid)
            time.sleep((TURNS - 2 - 2 * MEMORY_TURNS) * PERIOD_MS / 1000)
            growth_mib = least_memory_mib(program.pid) - early_mib
        finally:
            said = stop_recording(sampler)[1]
        count = finalizations(rig)
        (rig.folder / "end").touch()
        output = finish(program, limit_s=20)[0]
        assert "result=right" in output or " wrong=0" in output, f"{rig.folder.name}: {output}"
        assert count > TURNS / 2 and re.search(r"recorded [\d,]+ kernels", said), f"{rig.folder.name}, {count}: {said}"
        obstacles = "".join(f" [{reason}]" for reason in re.findall(r"CUPTI.* because ([^.\n]*)", said))
        return Outcome(f"{release_of(rig)} {way}{obstacles}", count, growth_mib)


@check(alone=True)
def under_stress(rig: Rig) -> str:
    restless = rig.tools.compiled("restless.cu")
    cases: list[tuple[str, list[Word], list[Word]]] = []
    for library in [rig.tools.cupti(), *listed()]:
        cases += [(way, [restless, way], ["--cupti", library]) for way in ("crowd", "deep", "direct")]
    cases += [(way, rig.python("until_end.py", way), []) for way in ("torch", "jax", "jax")]

    with ThreadPoolExecutor(len(cases)) as pool:
        runs = [
            pool.submit(record_in_turns, Rig(rig.tools, rig.folder / f"{number}-{case[0]}"), *case)
            for number, case in enumerate(cases)
        ]
    failures = [re.sub(r"/\S*/|\[0x\w+\]", "", str(run.exception()))[:2000] for run in runs if run.exception()]
    outcomes = [run.result() for run in runs if not run.exception()]
    each = ", ".join(f"{done.name} {done.finalizations} ({done.growth_mib:.0f} MiB)" for done in outcomes)
    print("\n".join(f"        {line}" for line in [each, *failures]), flush=True)
    assert not failures, f"{len(failures)} programs failed"
    assert not any(done.grew_too_fast() for done in outcomes), "a program grew too fast"
    return f"CUPTI left {sum(done.finalizations for done in outcomes)} times, with no fault"


@check(alone=True)
def pauses(rig: Rig) -> str:
    recordings = 12
    with on_standby(rig, [rig.tools.compiled("restless.cu"), "steady"], None) as program:
        for number in range(1, recordings + 1):
            stop_recording(start_recording(rig))
            wait_until_left(rig, number)
        (rig.folder / "end").touch()
        output = finish(program, limit_s=20)[0]
    first, *later = map(float, re.findall(r"pause=(\S+)", output))
    figures = (
        f"{first} ms at the first load; then {statistics.median(later)} ms at the median, and at most {max(later)}"
    )
    assert "result=right" in output and max(later) < MAX_PAUSE_MS, figures
    return figures


@check()
def a_kernel_that_never_ends(rig: Rig) -> str:
    with on_standby(rig, [rig.tools.compiled("restless.cu"), "endless"], None) as program:
        wait_for("the kernel", (rig.folder / "endless").exists)
        said = rig.run([rig.tools.sampler, "--duration", "9s"], apart(rig))[1]
        (rig.folder / "end").touch()
        output = finish(program, limit_s=20)[0]
    pauses_ms = [pause for pause in map(float, re.findall(r"pause=(\S+)", output)) if pause > 500]
    assert "does not end" in said and "result=right" in output and max(pauses_ms) < 5500, f"{pauses_ms}: {said}"
    return f"the program goes on after pauses of {pauses_ms} ms, and the sampler says why it has no kernels"


def speeds(plain: Service, services: dict[str, Service]) -> dict[str, float]:
    """Each service's step times over those of a program that is never recorded, in short turns that alternate."""
    ratios: dict[str, list[float]] = defaultdict(list)
    for _ in range(TIMING_ROUNDS):
        bare = plain.ask("compare")
        for way, service in services.items():
            ours = service.ask("compare")
            for kind in ("graph", "decode"):
                ratios[f"{way} {kind}"].append(figure(ours, kind) / figure(bare, kind))
    return {name: statistics.median(values) for name, values in ratios.items()}


def share_one_core(services: list[Service]) -> None:
    """Cores differ in speed by more than is to be measured."""
    core = max(os.sched_getaffinity(0))
    for service in services:
        os.sched_setaffinity(service.process.pid, {core})


@check(alone=True)
def nothing_is_left_to_pay(rig: Rig) -> str:
    """The service `unrecorded` shows how much of a difference is noise."""
    rigs = {way: Rig(rig.tools, rig.folder / way) for way in ("standby", "pid")}
    plain = Service(rig, [])
    services = {
        "standby": Service(rigs["standby"], [rig.tools.sampler, "standby", "--"]),
        "pid": Service(rigs["pid"], []),
        "unrecorded": Service(rig, []),
    }
    everyone = [plain, *services.values()]
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda service: service.ask("compare"), everyone))
        share_one_core(everyone)
        before = speeds(plain, services)
        for way, own in rigs.items():
            service = services[way]
            options = ["--pid", str(service.process.pid)] if way == "pid" else []
            service.ask("loop")
            stop_recording(start_recording(own, *options))
            wait_until_left(own, 1)
            assert figure(service.ask("report"), "wrong") == 0
        after = speeds(plain, services)
        seen = {way: figure(services[way].ask("profile"), "seen") for way in rigs}
    finally:
        for service in everyone:
            service.process.kill()
    costs = {name: round((after[name] / before[name] - 1) * 100, 2) for name in before}
    figures = f"step time in % over before the recording: {costs}; torch.profiler then sees {seen} of 10,000"
    assert all(cost < MAX_COST_PERCENT for name, cost in costs.items() if "unrecorded" not in name), figures
    assert set(seen.values()) == {10_000}, figures
    return figures
