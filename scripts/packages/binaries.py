"""Builds or finds the programs that go into packages."""

import os
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
ARCHITECTURES = ["x86_64", "aarch64"]


@dataclass
class Programs:
    """The paths of the built programs, by Rust target."""

    viewers: dict[str, Path]
    samplers: dict[str, Path]

    def native(self) -> dict[str, Path]:
        """Both programs by name, as this machine can run them."""
        target = linux(platform.machine())
        return {"gptui": self.viewers.get(target) or build(target, "gptui"), "sampler": self.samplers[target]}


def output(*command: str | Path) -> str:
    """Runs the command in the checkout, and returns what it prints."""
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def linux(architecture: str) -> str:
    return f"{architecture}-unknown-linux-gnu"


def is_linux(target: str) -> bool:
    return "-linux-" in target


def architecture_of(target: str) -> str:
    return target.split("-")[0]


def build(target: str, program: str) -> Path:
    return Path(output(ROOT / "scripts/build-sampler", architecture_of(target), program).strip())


def gather(prebuilt: Path | None, only: str | None) -> Programs:
    """The viewers to package, and the samplers of all architectures, since every package holds those."""
    viewers = find_or_build("gptui", [only] if only else ARCHITECTURES, prebuilt)
    return Programs(viewers, find_or_build("sampler", ARCHITECTURES, prebuilt))


def find_or_build(program: str, architectures: list[str], prebuilt: Path | None) -> dict[str, Path]:
    """The program for Linux on each of the architectures, and for any other system that `prebuilt` has it for."""
    paths = sorted(prebuilt.resolve(strict=True).glob(f"*/{program}*")) if prebuilt else []
    found = {path.parent.name: path for path in paths if path.name in (program, f"{program}.exe")}
    for_linux = {target: found.get(target) or build(target, program) for target in map(linux, architectures)}
    return for_linux | {target: path for target, path in found.items() if not is_linux(target)}
