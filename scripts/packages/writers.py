"""Writes one system's files as an archive, a .deb package or a wheel."""

import gzip
import hashlib
import io
import os
import re
import stat
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .binaries import architecture_of
from .contents import DOCS, UNIT, File, Files, Release

# `gptui` and `sampler` on PyPI are other people's packages.
WHEEL_NAME = "gptui-profiler"
DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# pip knows no manylinux tag for aarch64 with a glibc before 2.17.
OLDEST_MANYLINUX_GLIBC = 17
# A zip file cannot hold a time before 1980.
EARLIEST_ZIP_TIME = 315532800
DESCRIPTION = [
    "sampler records a CUDA program's kernels, stacks and memory beside power, load and heat.",
    "gptui shows in a terminal why the GPU waits, which line to change, and what that would gain.",
]


def archive(folder: Path, release: Release, target: str, files: Files) -> Path:
    """Writes a .zip for Windows and a .tar.gz for any other system."""
    name = f"gptui-{release.version}-{target}"
    members = {f"{name}/{path}": file for path, file in sorted(files.items())}
    if "windows" in target:
        return write_zip(folder / f"{name}.zip", release, members)
    return write_tar(folder / f"{name}.tar.gz", release, members)


def write_tar(path: Path, release: Release, files: Files) -> Path:
    with gzip.GzipFile(path, "wb", 6, mtime=release.time) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for name, file in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(file.data)
            entry.mode = file.mode
            entry.mtime = release.time
            tar.addfile(entry, io.BytesIO(file.data))
    return path


def write_zip(path: Path, release: Release, files: Files) -> Path:
    with zipfile.ZipFile(path, "w") as packed:
        for name, file in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(max(release.time, EARLIEST_ZIP_TIME))[:6])
            entry.external_attr = (stat.S_IFREG | file.mode) << 16
            packed.writestr(entry, file.data, zipfile.ZIP_DEFLATED)
    return path


def deb(folder: Path, release: Release, target: str, files: Files) -> Path:
    architecture = DEBIAN_ARCHITECTURES[architecture_of(target)]
    placed = in_debian_layout(files)
    control = [
        "Package: gptui",
        f"Version: {release.version}",
        f"Architecture: {architecture}",
        "Maintainer: The gptui developers",
        f"Installed-Size: {sum(len(file.data) for file in placed.values()) // 1024}",
        f"Depends: libc6 (>= 2.{glibc_needed(files)})",
        "Suggests: openssh-client",
        "Section: devel",
        "Priority: optional",
        f"Description: {release.summary}",
        *(f" {line}" for line in DESCRIPTION),
    ]
    sums = [f"{hashlib.md5(file.data, usedforsecurity=False).hexdigest()}  {name}" for name, file in placed.items()]
    placed |= {"DEBIAN/control": text_file(control), "DEBIAN/md5sums": text_file(sorted(sums))}
    path = folder / f"gptui_{release.version}_{architecture}.deb"
    with staged(placed) as root:
        # JetPack 4's dpkg may not know zstd, which is Ubuntu's default now.
        run_packer(release, "dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, path)
    return path


def in_debian_layout(files: Files) -> Files:
    placed = {f"usr/{DOCS}/copyright": files[f"{DOCS}/LICENSE-MIT"]}
    for name, file in files.items():
        if name == UNIT:
            # Ubuntu 18.04's systemd looks for packages' units only in /lib.
            placed[name] = file
        elif name.startswith("share/man/"):
            placed[f"usr/{name}.gz"] = File(gzip.compress(file.data, mtime=0))
        else:
            placed[f"usr/{name}".replace("zsh/site-functions", "zsh/vendor-completions")] = file
    return placed


def wheel(folder: Path, release: Release, target: str, files: Files) -> Path:
    stem = f"{WHEEL_NAME.replace('-', '_')}-{release.version}"
    tag = f"py3-none-manylinux_2_{max(glibc_needed(files), OLDEST_MANYLINUX_GLIBC)}_{architecture_of(target)}"
    placed = {}
    for name, file in files.items():
        place = f"scripts/{Path(name).name}" if name.startswith("bin/") else f"data/{name}"
        placed[f"{stem}.data/{place}"] = file
    metadata = ["Metadata-Version: 2.1", f"Name: {WHEEL_NAME}", f"Version: {release.version}"]
    metadata += [f"Summary: {release.summary}", f"License: {release.licence}", "", *DESCRIPTION]
    placed[f"{stem}.dist-info/METADATA"] = text_file(metadata)
    about = ["Wheel-Version: 1.0", "Generator: scripts/dist", "Root-Is-Purelib: false", f"Tag: {tag}"]
    placed[f"{stem}.dist-info/WHEEL"] = text_file(about)
    with staged(placed) as root:
        run_packer(release, sys.executable, "-m", "wheel", "pack", root, "--dest-dir", folder)
    return folder / f"{stem}-{tag}.whl"


@contextmanager
def staged(files: Files) -> Iterator[Path]:
    """A temporary folder that holds the files, with modes that do not depend on the umask."""
    with tempfile.TemporaryDirectory() as root:
        for name, file in files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(file.mode)
        for directory, _, _ in os.walk(root):
            Path(directory).chmod(0o755)
        yield Path(root)


def run_packer(release: Release, *command: str | Path) -> None:
    """Runs a packaging tool, which gives every file the release's time."""
    environment = os.environ | {"SOURCE_DATE_EPOCH": str(release.time)}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)


def glibc_needed(files: Files) -> int:
    """The N of the newest glibc 2.N that any program in bin/ names, embedded libraries included."""
    programs = [file.data for name, file in files.items() if name.startswith("bin/")]
    return max(int(minor) for program in programs for minor in re.findall(rb"GLIBC_2\.(\d+)[.\0]", program))


def text_file(lines: list[str]) -> File:
    return File("".join(f"{line}\n" for line in lines).encode())
