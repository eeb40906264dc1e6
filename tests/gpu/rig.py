"""What the GPU checks share: building workloads, running them, and reading traces through gptui."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE / "workloads"
Word = str | Path | int | float


class Skipped(Exception):
    """The machine lacks what the check needs."""


@dataclass
class Check:
    name: str
    function: Callable[["Rig"], str]
    alone: bool


CHECKS: list[Check] = []


def check(alone: bool = False) -> Callable[[Callable[["Rig"], str]], Callable[["Rig"], str]]:
    """Registers a function that asserts, and returns what it measured. With `alone` it has the GPU to itself."""

    def register(function: Callable[["Rig"], str]) -> Callable[["Rig"], str]:
        CHECKS.append(Check(f"{function.__module__.split('.')[-1]}.{function.__name__}", function, alone))
        return function

    return register


class Tools:
    """The binaries under test, and the workloads, each compiled once."""

    def __init__(self, binaries: Path, build: Path) -> None:
        self.sampler, self.gptui, self.build = binaries / "sampler", binaries / "gptui", build
        self.locks: dict[str, threading.Lock] = {}
        for binary in (self.sampler, self.gptui):
            if not binary.exists():
                sys.exit(f"{binary} is missing. Run `cargo build --release`, or name its folder with --bin")

    @staticmethod
    def describe_gpu() -> str:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        if not shutil.which(query[0]):
            return "nvidia-smi is missing"
        return subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()

    @staticmethod
    def toolkit() -> Path:
        nvcc = shutil.which("nvcc")
        if not nvcc:
            raise Skipped("nvcc is not installed")
        return Path(nvcc).resolve().parents[1]

    def compiled(self, source: str) -> Path:
        """`NAME.cu` becomes a program, and `NAME.cpp` an injection library that links CUPTI."""
        result = self.build / Path(source).stem
        with self.locks.setdefault(source, threading.Lock()):
            if not result.exists():
                command = self.compiler(source) + [str(WORKLOADS / source), "-o", str(result)]
                built = subprocess.run(command + self.libraries(source), capture_output=True, text=True, check=False)
                assert built.returncode == 0, built.stderr
        return result

    def compiler(self, source: str) -> list[str]:
        if source.endswith(".cu"):
            launches_from_device = ["-rdc=true"] if source == "hidden.cu" else []
            options = ["-O2", "-g", "-lineinfo", "-std=c++17", "-arch=native", *launches_from_device]
            return [str(self.toolkit() / "bin/nvcc"), *options]
        headers = [self.cupti().parents[1] / "include", self.toolkit() / "include"]
        return ["g++", "-O2", "-std=c++17", "-shared", "-fPIC"] + [f"-I{folder}" for folder in headers]

    def libraries(self, source: str) -> list[str]:
        return ["-ldl"] if source.endswith(".cu") else [str(self.cupti()), f"-Wl,-rpath,{self.cupti().parent}"]

    def cupti(self) -> Path:
        """The one that PyTorch loads, or else the toolkit's."""
        found = sorted(Path(sys.prefix).glob("lib/python*/site-packages/nvidia/*/lib/libcupti.so.*"))
        found += sorted(self.toolkit().glob("**/libcupti.so.*")) if not found else []
        if not found:
            raise Skipped("CUPTI is not installed")
        return found[0]


class Rig:
    """One check's folder, and ways to run things in it."""

    def __init__(self, tools: Tools, folder: Path) -> None:
        self.tools, self.folder = tools, folder
        folder.mkdir(parents=True, exist_ok=True)

    def work(self, *arguments: Word) -> list[Word]:
        return [self.tools.compiled("work.cu"), *arguments]

    @staticmethod
    def python(script: str, *arguments: Word) -> list[Word]:
        return [sys.executable, WORKLOADS / script, *arguments]

    def traced(self, command: list[Word], *options: Word) -> list[Word]:
        """`command` under a sampler that writes trace.bin."""
        return [self.tools.sampler, "--force", *options, "--", *command]

    def floor(self, **more: str) -> dict[str, str]:
        """The environment that injects workloads/floor.cpp."""
        return {"CUDA_INJECTION64_PATH": str(self.tools.compiled("floor.cpp")), **more}

    def start(self, command: list[Word], env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        words, pipe = [str(word) for word in command], subprocess.PIPE
        environment = {**os.environ, **(env or {})}
        return subprocess.Popen(words, cwd=self.folder, env=environment, stdout=pipe, stderr=pipe, text=True)

    def run(self, command: list[Word], env: dict[str, str] | None = None, status: int = 0) -> tuple[str, str]:
        """Returns stdout and stderr, and asserts the exit status."""
        return finish(self.start(command, env), status)

    def report(self, name: str, *options: Word, trace: str = "trace.bin") -> Any:
        return json.loads(self.run([self.tools.gptui, name, trace, "--format", "json", *options])[0])


def finish(process: subprocess.Popen[str], status: int = 0, limit_s: float = 500) -> tuple[str, str]:
    try:
        stdout, stderr = process.communicate(timeout=limit_s)
    except subprocess.TimeoutExpired:
        process.terminate()
        raise
    assert process.returncode == status, f"status {process.returncode}: {stderr}"
    return stdout, stderr


def figure(output: str, name: str) -> float:
    """The value of `name=VALUE` in a workload's output."""
    return float(next(word for word in output.split() if word.startswith(f"{name}=")).split("=")[1])


def wait_for(what: str, ready: Callable[[], object], limit_s: float = 60) -> None:
    deadline = time.monotonic() + limit_s
    while not ready():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """A field of /proc/PID/status."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def growth_mib(pid: int, after_s: float, over_s: float) -> float:
    time.sleep(after_s)
    before = memory_mib(pid)
    time.sleep(over_s)
    return memory_mib(pid) - before


def cpu_seconds(pid: int) -> float:
    """What the process's living threads have run. `stat` has it too, but only in steps of 10 ms."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
