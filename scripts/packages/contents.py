"""What a package holds, by path below the prefix that it is installed in."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .binaries import ROOT, Programs, architecture_of, is_linux, output

DOCS = "share/doc/gptui"
# The manual keeps its places, so that its links and commands also work in the installed folder.
MANUAL = ["*.md", "LICENSE-*", "docs/**/*.*", "sampler/gptui-sampler.service", "tests/gpu/workloads/wasteful.py"]
UNIT = "lib/systemd/system/gptui-sampler.service"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/{}",
    "zsh": "share/zsh/site-functions/_{}",
    "fish": "share/fish/vendor_completions.d/{}.fish",
}
LICENCE_FILES = ("licen", "copying", "notice", "unlicense")


@dataclass(frozen=True)
class File:
    data: bytes
    mode: int = 0o644


Files = dict[str, File]


@dataclass(frozen=True)
class Release:
    version: str
    licence: str
    summary: str
    # The time that every file gets, so that the same commit gives the same packages.
    time: int


def cargo_packages() -> list[dict[str, Any]]:
    metadata = json.loads(output("cargo", "metadata", "--locked", "--format-version=1"))
    return list(metadata["packages"])


def release() -> Release:
    viewer = next(package for package in cargo_packages() if package["name"] == "gptui")
    commit = subprocess.run(["git", "log", "-1", "--format=%ct"], cwd=ROOT, capture_output=True, check=False).stdout
    seconds = int(os.environ.get("SOURCE_DATE_EPOCH") or commit or time.time())
    return Release(viewer["version"], viewer["license"], "A CUDA profiler for machines with no screen", seconds)


def programs_of(target: str, programs: Programs) -> Files:
    """The files that differ by system: the programs, and on Linux the sampler's service."""
    viewer = programs.viewers[target]
    paths = {f"bin/{viewer.name}": viewer}
    paths |= {f"lib/gptui/sampler-{architecture_of(node)}": path for node, path in programs.samplers.items()}
    if is_linux(target):
        paths["bin/sampler"] = programs.samplers[target]
    files = {name: File(path.read_bytes(), 0o755) for name, path in paths.items()}
    if is_linux(target):
        files[UNIT] = File((ROOT / "sampler/gptui-sampler.service").read_bytes())
    return files


def shared(programs: Programs) -> Files:
    """The files that are the same on every system: the manual, licences, man pages and completions."""
    files = {f"{DOCS}/THIRD-PARTY-LICENSES": File(third_party_licences().encode())}
    for path in [path for pattern in MANUAL for path in ROOT.glob(pattern)]:
        files[f"{DOCS}/{path.relative_to(ROOT)}"] = File(path.read_bytes())
    for name, program in programs.native().items():
        for shell, place in COMPLETIONS.items():
            files[place.format(name)] = File(output(program, "--completions", shell).encode())
        with tempfile.TemporaryDirectory() as folder:
            output(program, "--man-pages", folder)
            files |= {f"share/man/man1/{page.name}": File(page.read_bytes()) for page in Path(folder).iterdir()}
    return files


def third_party_licences() -> str:
    """The notices of every crate that can end up in a program, each text once."""
    tree = ["cargo", "tree", "--locked", "--target=all", "--edges=normal,no-proc-macro", "--prefix=none"]
    lines = output(*tree, "--package=gptui", "--package=gptui-sampler", "--package=gptui-probe").splitlines()
    linked = {" ".join(line.split()[:2]) for line in lines}
    listing = ["gptui and sampler hold these crates, unchanged. Each address gives the source.", ""]
    holders: dict[str, list[str]] = {}
    for package in cargo_packages():
        name = f"{package['name']} v{package['version']}"
        if package["source"] and name in linked:
            address = f"https://crates.io/crates/{package['name']}/{package['version']}"
            listing.append(f"{name}: {package['license']}, {address}")
            folder = Path(package["manifest_path"]).parent
            # C libraries that a crate bundles keep their notices one folder down.
            for path in sorted([*folder.glob("*"), *folder.glob("*/LICENSE*")]):
                if path.is_file() and path.name.lower().startswith(LICENCE_FILES):
                    holders.setdefault(path.read_text(errors="replace").strip(), []).append(name)
    notices = [f"\n{'=' * 79}\n{', '.join(names)}\n\n{text}" for text, names in holders.items()]
    return "\n".join(listing + notices) + "\n"
