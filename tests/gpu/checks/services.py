"""Standby, capture ranges and the flight recorder."""

import os
import statistics
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rig import Rig, Word, check, figure, growth_mib, memory_mib
from standby import apart, start_recording, stop_recording

RECORDINGS = 200
TIMING_ROUNDS = 16


class Service:
    """workloads/service.py, at the other end of two pipes."""

    def __init__(self, rig: Rig, prefix: list[Word]) -> None:
        words, pipe = [str(word) for word in prefix + rig.python("service.py", "serve")], subprocess.PIPE
        self.process = subprocess.Popen(words, env={**os.environ, **apart(rig)}, stdin=pipe, stdout=pipe, text=True)

    def ask(self, line: str) -> str:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"the service ended with {self.process.wait()}"
        return answer


def cost(plain: Service, standby: Service) -> dict[str, float]:
    """The extra step time in percent, from turns that alternate so that both see the same machine."""
    turns = [(plain.ask("time"), standby.ask("time")) for _ in range(TIMING_ROUNDS)]
    ratios = {kind: [figure(ours, kind) / figure(bare, kind) for bare, ours in turns] for kind in ("graph", "eager")}
    return {kind: round((statistics.median(values) - 1) * 100, 2) for kind, values in ratios.items()}


@check(alone=True)
def standby(rig: Rig) -> str:
    plain, service = Service(rig, []), Service(rig, [rig.tools.sampler, "standby", "--"])
    try:
        assert figure(plain.ask("report"), "result") == figure(service.ask("report"), "result")
        before = cost(plain, service)
        service.ask("loop")
        memory, stops_s, faulty = [], [], []
        for number in range(RECORDINGS):
            stop_s, said = stop_recording(start_recording(rig))
            faulty += [said] if "nothing lost" not in said or "took CUPTI over" in said else []
            stops_s.append(stop_s)
            memory.append(memory_mib(service.process.pid))
            assert memory[-1] < memory[0] + 100, f"memory grows, in MiB: {[round(each) for each in memory[::10]]}"
            if number % 50 == 0:
                print(f"        recording {number}: {memory[-1]:.1f} MiB, stopped in {stop_s:.2f} s", flush=True)
        summary, sampler, named = rig.report("summary"), start_recording(rig), []
        for _ in range(4):
            service.ask("names")
            named.append(memory_mib(service.process.pid))
        stop_recording(sampler)
        after, report = cost(plain, service), service.ask("report")
    finally:
        for each in (plain, service):
            each.process.kill()
    growth, name_growth = memory[-1] - memory[RECORDINGS // 10], named[-1] - named[0]
    figures = (
        f"{RECORDINGS} recordings, slowest stop {max(stops_s):.2f} s; {growth:+.1f} MiB over the last nine tenths and "
        f"{name_growth:+.1f} MiB over 900,000 new range names; "
        f"step time in % over plain: on standby {before}, after recording {after}; "
        f"{report.strip()}; {summary['devices'][0]['name']}"
    )
    assert figure(report, "wrong") == 0 and summary["complete"] and summary["kernels"] > 0, figures
    assert summary["devices"][0]["host_ns"] > 0, f"the last recording has no launch calls: {figures}"
    assert not faulty, f"{figures}; {len(faulty)} lack something, such as: {faulty[0][-200:]}"
    assert max(stops_s) < 1 and growth < 16 and name_growth < 16 and before["graph"] < 1, figures
    return figures


@check(alone=True)
def memory_without_restarts(rig: Rig) -> str:
    """Tells growth with each launch from growth with each recording."""
    service = Service(rig, [rig.tools.sampler, "standby", "--"])
    try:
        service.ask("loop")
        sampler, during = start_recording(rig), growth_mib(service.process.pid, after_s=2, over_s=6)
        stop_recording(sampler)
        afterwards = growth_mib(service.process.pid, after_s=2, over_s=6)
    finally:
        service.process.kill()
    figures = f"in 6 s: {during:+.1f} MiB while recording, and {afterwards:+.1f} MiB afterwards"
    assert max(during, afterwards) < 4, figures
    return figures


@check()
def launch_calls_after_a_late_start(rig: Rig) -> str:
    service = Service(rig, [rig.tools.sampler, "standby", "--"])
    try:
        service.ask("report")
        figures = []
        for _ in range(2):
            sampler = start_recording(rig, launch=lambda: service.ask("time"))
            service.ask("time")
            stop_recording(sampler)
            figures.append(one_call_for_each_kernel(rig))
    finally:
        service.process.kill()
    return " | ".join(figures)


def one_call_for_each_kernel(rig: Rig) -> str:
    events = rig.report("events")
    calls = [event for event in events if event["kind"] == "call" and "Launch" in event["name"]]
    ids, names = Counter(call["correlation"] for call in calls), Counter(call["name"] for call in calls)
    first_ns = min(call["end_ns"] for call in calls) + 50_000_000
    kernels = [event for event in events if event["kind"] == "kernel" and event["start_ns"] > first_ns]
    found = Counter(ids[kernel["correlation"]] for kernel in kernels)
    assert found.keys() == {1}, f"kernels by their number of calls: {found}; {names}"
    return f"one call for each of {len(kernels)} kernels: {dict(names)}"


@check()
def slow_frame(rig: Rig) -> str:
    def snapshots(case: tuple[str, str, int]) -> list[str]:
        rule, style, slow = case
        options: list[Word] = ["--ring", "30s", "--trigger", rule, "--out", f"{style}{slow}.bin"]
        rig.run(rig.traced(rig.python("service.py", "camera", style, slow), *options))
        return [path.name for path in rig.folder.glob(f"{style}{slow}.*")]

    rules = [("range:frame*>60ms", "nvtx"), ("period:erf_kernel>70ms", "bare")]
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(snapshots, [(rule, style, slow) for rule, style in rules for slow in (90, 999)]))
    assert [len(names) for names in found] == [1, 0, 1, 0], found
    texts = [rig.report("summary", trace=names[0])["findings"][0]["text"] for names in found if names]
    assert '"frame 90"' in texts[0] and all("longer for the host (own code" in text for text in texts), texts
    return " | ".join(texts)


@check()
def capture_range(rig: Rig) -> str:
    said = rig.run(rig.traced(rig.python("service.py", "capture"), "--capture-range", "cudaProfilerApi"))[1]
    kernels = [(row["name"], row["count"]) for row in rig.report("kernels")]
    assert len(kernels) == 1 and "sqrt" in kernels[0][0] and kernels[0][1] == 300, f"{kernels}: {said}"
    return "the 300 kernels inside three windows, and none of the 300 outside"


@check()
def names_what_it_cannot_see(rig: Rig) -> str:
    stranger = Service(rig, [])
    try:
        stranger.ask("report")
        said = rig.run([rig.tools.sampler, "--duration", "1.5s"], apart(rig))[1]
    finally:
        stranger.process.kill()
    words = f"(pid {stranger.process.pid}) uses CUDA, but is not on standby"
    assert words in said and "sampler: sampler (pid" not in said, said
    return next(line for line in said.splitlines() if words in line)
