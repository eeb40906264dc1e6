"""What the guests are made of, from Debian and conda-forge. Packages are only unpacked, never installed."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
FOLDER = TARGET / "arm-kernel"

# Debian 11 has Linux 5.10 and glibc 2.31, as JetPack 5 does.
SUITE = "bullseye"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Gives a path to fill, which becomes `folder` once it is whole, so that an interrupted run leaves no half."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        partial = Path(scratch, folder.name)
        yield partial
        partial.rename(folder)


def mirror() -> str:
    """The mirror of Debian that this machine uses, unless `DEBIAN_MIRROR` names another."""
    if chosen := os.environ.get("DEBIAN_MIRROR"):
        return chosen
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    known = subprocess.check_output(listing, text=True).split()
    if not known:
        raise SystemExit("apt knows no mirror of Debian. Run apt-get update, or set DEBIAN_MIRROR")
    return known[0]


@cache
def apt_options() -> list[str]:
    """Gives apt lists of its own for arm64, which leaves those of this machine alone."""
    state = FOLDER / "apt"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [arch=arm64 signed-by={KEYRING}] {mirror()} {SUITE} main\n")
    settings = {
        "APT::Architecture": "arm64",
        "APT::Sandbox::User": "root",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": state / "status",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    subprocess.run(["apt-get", *options, "-qq", "update"], check=True)
    return options


def debian(package: str) -> Path:
    """The folder with the files of this package."""
    folder = FOLDER / package
    if not folder.exists():
        with atomic_folder(folder) as partial:
            subprocess.run(["apt-get", *apt_options(), "-qq", "download", package], cwd=partial.parent, check=True)
            [archive] = partial.parent.glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", archive, partial], check=True)
    return folder


def glibc_2_31() -> Path:
    """The folder with the loader and the libraries of Debian 11's glibc."""
    return debian("libc6") / "lib/aarch64-linux-gnu"


def glibc_2_28() -> Path:
    """The folder with the loader and the libraries of Enterprise Linux 8's glibc.

    No glibc that is still packaged is nearer to JetPack 4's 2.27.
    """
    folder = FOLDER / "sysroot-2.28"
    if not folder.exists():
        with atomic_folder(folder) as partial:
            create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", str(partial)]
            subprocess.run([*create, "sysroot_linux-aarch64=2.28"], check=True)
    return folder / "aarch64-conda-linux-gnu/sysroot/lib64"
