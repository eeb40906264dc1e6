"""The first finding names a job's one fault, its line, and what mending it gains. Healthy jobs get no finding.

The jobs are in workloads/jobs. A comment `planted: JOB` marks the faulty line, and with the argument `mended` a job is
its twin without the fault. A run's folder keeps its trace.bin and output.txt.
"""

import os
import signal
import subprocess
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checks.stacks import place
from rig import WORKLOADS, Rig, Word, check, figure

# Each faulty job, with the kind of finding that it must get first.
FAULTY = {
    "held_lock.cu": "blocked",
    "scratch_buffers.cu": "allocation",
    "pageable_upload.cu": "pageable_copies",
    "needless_wait.cu": "stream_dependency",
    "late_keyframes.cu": "missed_deadline",
    "collected_heap.py": "garbage_collection",
    "slow_augmentation.py": "data_loading",
    "busy_reporter.py": "gil",
    "slow_checkpoint.py": "blocked",
    "remote_features.py": "blocked",
    "baked_constant.py": "compilation",
    "early_read_back.py": "synchronisation",
    "row_by_row.py": "cpu_bound",
    "linear_search.py": "pauses",
}
HEALTHY = ["healthy_pipeline.cu", "healthy_training.py", "healthy_loader.py", "healthy_scoring.py"]

# These were written after the analysis and without reading it, so their score is also told apart.
LATER_FAULTY = {
    "all_pairs.cu": "pauses",
    "resent_weights.cu": "copy_bound",
    "slow_callback.cu": "stream_dependency",
    "boolean_index.py": "synchronisation",
    "emptied_cache.py": "allocation",
    "slow_collate.py": "data_loading",
    "ragged_lengths.py": "compilation",
}
LATER_HEALTHY = ["healthy_validation.py"]

MIN_RIGHT_PERCENT = 90
MIN_CLOSE_PERCENT = 80
MAX_GAIN_ERROR_POINTS = 5
# Python's imports take longer than a job's loop, so this many runs start early and wait for their turn.
STARTED_AHEAD = 8
RUN_LIMIT_S = 40


@dataclass
class Outcome:
    """What a run gave. With a `failure`, it has nothing else."""

    loop_s: float
    findings: list[Any]
    failure: str | None = None


@dataclass
class Score:
    is_right: bool
    is_close: bool
    text: str


@dataclass
class Tally:
    """The scores of some faulty jobs, and whether each of some healthy ones got nothing."""

    scores: list[Score]
    are_quiet: list[bool]

    def right(self) -> int:
        return sum(result.is_right for result in self.scores)

    def close(self) -> int:
        return sum(result.is_close for result in self.scores)

    def __str__(self) -> str:
        return (
            f"of {len(self.scores)} faults, {self.right()} have the right kind and line, and {self.close()} a gain "
            f"within {MAX_GAIN_ERROR_POINTS} points; {sum(self.are_quiet)} of {len(self.are_quiet)} healthy jobs "
            "get nothing"
        )


class Run:
    """One recording of a job, in a folder of its own."""

    def __init__(self, rig: Rig, source: str, variant: str) -> None:
        self.source = source
        self.variant = variant
        self.rig = Rig(rig.tools, rig.folder / f"{Path(source).stem}-{variant}")
        self.go = self.rig.folder / "go"
        self.output = self.rig.folder / "output.txt"
        self.sampler: subprocess.Popen[bytes] | None = None

    def start(self, command: list[Word]) -> None:
        self.go.unlink(missing_ok=True)
        words = [str(word) for word in self.rig.traced([*command, self.variant])]
        # The thread pools of the runs that are still importing would take CPUs from the one that is measured.
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        with self.output.open("w") as output:
            self.sampler = subprocess.Popen(
                words, cwd=self.rig.folder, env=environment, stdout=output, stderr=output, start_new_session=True
            )

    def take_turn(self) -> Outcome:
        try:
            assert self.sampler, "it did not compile"
            self.go.touch()
            status = self.sampler.wait(RUN_LIMIT_S)
            output = self.output.read_text(errors="replace")
            assert status == 0 and "loop_s=" in output, f"status {status}: {output[-400:]!r}"
            return Outcome(figure(output, "loop_s"), self.rig.report("summary").get("findings") or [])
        except (AssertionError, ValueError, subprocess.TimeoutExpired) as error:
            return Outcome(0, [], f"the {self.variant} run failed: {error}")
        finally:
            self.stop()

    def stop(self) -> None:
        """Ends the job and its workers with the sampler, so that none stays on the GPU."""
        if self.sampler and self.sampler.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.sampler.pid, signal.SIGKILL)
            self.sampler.wait()


def command_for(rig: Rig, source: str) -> list[Word] | None:
    """How to run a job, or nothing if it does not compile."""
    if source.endswith(".py"):
        return rig.python(f"jobs/{source}")
    try:
        return [rig.tools.compiled(f"jobs/{source}")]
    except AssertionError as error:
        print(f"  {source} does not compile: {error}", flush=True)
        return None


def in_turn(rig: Rig, runs: list[Run]) -> Generator[Outcome, None, None]:
    """Gives each run the GPU to itself, in order."""
    sources = list({run.source for run in runs})
    with ThreadPoolExecutor(len(sources)) as pool:
        commands = dict(zip(sources, pool.map(lambda source: command_for(rig, source), sources), strict=True))
    try:
        for index, run in enumerate(runs):
            for coming in runs[index : index + STARTED_AHEAD]:
                if not coming.sampler and (command := commands[coming.source]):
                    coming.start(command)
            yield run.take_turn()
    finally:
        for run in runs:
            run.stop()


def planted_lines(source: str) -> list[str]:
    """A fault has two lines if it is a pair of calls, as allocating and freeing are. Either one is right."""
    lines = (WORKLOADS / "jobs" / source).read_text().splitlines()
    mark = f"planted: {Path(source).stem}"
    return [f"{source}:{number}" for number, line in enumerate(lines, 1) if line.endswith(mark)]


def score(source: str, expected_kind: str, faulty: Outcome, mended: Outcome) -> Score:
    if failure := faulty.failure or mended.failure:
        return Score(is_right=False, is_close=False, text=failure)

    first = faulty.findings[0] if faulty.findings else {}
    kind = first.get("kind", "nothing")
    line = place(first.get("location"))
    expected_lines = planted_lines(source)
    is_right = kind == expected_kind and line in expected_lines

    real = 100 * (1 - mended.loop_s / faulty.loop_s)
    gain_ns = first.get("gain_ns")
    estimate = None if gain_ns is None else 100 * gain_ns / (faulty.loop_s * 1e9)
    is_close = estimate is not None and abs(estimate - real) <= MAX_GAIN_ERROR_POINTS

    expectation = f"{expected_kind} at {' or '.join(expected_lines)}"
    finding = f"{'right' if is_right else 'WRONG'}: expected {expectation}, found {kind} at {line}"
    estimated = "none" if estimate is None else f"{estimate:.1f}%"
    gain = f"{'close' if is_close else 'OFF'}: estimated {estimated}, real {real:.1f}% of {faulty.loop_s:.2f} s"
    return Score(is_right, is_close, f"{finding}; {gain}")


def runs_of(rig: Rig, faulty: dict[str, str], healthy: list[str]) -> list[Run]:
    twins = [Run(rig, source, variant) for source in faulty for variant in ("faulty", "mended")]
    return twins + [Run(rig, source, "healthy") for source in healthy]


def judge(outcomes: Iterator[Outcome], faulty: dict[str, str], healthy: list[str]) -> Tally:
    """Takes these jobs' outcomes in the order of `runs_of`, and prints a line for each job."""
    tally = Tally(scores=[], are_quiet=[])
    for source, kind in faulty.items():
        result = score(source, kind, faulty=next(outcomes), mended=next(outcomes))
        tally.scores.append(result)
        print(f"  {source:21} {result.text}", flush=True)
    for source in healthy:
        outcome = next(outcomes)
        kinds = ", ".join(finding.get("kind", "no kind") for finding in outcome.findings)
        complaint = outcome.failure or (kinds and f"WRONG: expected nothing, found {kinds}")
        tally.are_quiet.append(not complaint)
        print(f"  {source:21} {complaint or 'right: found nothing'}", flush=True)
    return tally


@check(alone=True)
def planted_faults(rig: Rig) -> str:
    runs = runs_of(rig, LATER_FAULTY, LATER_HEALTHY) + runs_of(rig, FAULTY, HEALTHY)
    with closing(in_turn(rig, runs)) as outcomes:
        later = judge(outcomes, LATER_FAULTY, LATER_HEALTHY)
        print(f"  The later jobs: {later}", flush=True)
        earlier = judge(outcomes, FAULTY, HEALTHY)

    total = Tally(later.scores + earlier.scores, later.are_quiet + earlier.are_quiet)
    figures = f"{total}. The later jobs alone: {later}"
    assert 100 * total.right() >= MIN_RIGHT_PERCENT * len(total.scores), figures
    assert 100 * total.close() >= MIN_CLOSE_PERCENT * len(total.scores), figures
    assert all(total.are_quiet), figures
    return figures
