"""The project's own programs: those for the guest, and the gptui that reads their traces here."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from .downloads import ROOT, TARGET


@dataclass
class Programs:
    # The folder with the sampler and the stand-ins.
    aarch64: Path
    gptui: Path


def build() -> Programs:
    aarch64 = subprocess.check_output([ROOT / "scripts/build-arm-stand-ins"], text=True).strip()
    subprocess.run(["cargo", "build", "--locked", "--workspace"], cwd=ROOT, check=True)
    return Programs(Path(aarch64), TARGET / "debug/gptui")
