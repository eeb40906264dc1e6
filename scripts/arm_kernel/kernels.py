"""The guests' kernels. Debian ships none with 64 KiB pages, so that one is built from its source."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from .downloads import FOLDER, debian

CONFIGURATION = Path(__file__).with_name("64k.config")


def with_4k_pages() -> Path:
    [image] = debian("linux-image-5.10.0-32-arm64").glob("boot/vmlinuz-*")
    return image


def with_64k_pages() -> Path:
    # A changed configuration gives another name, and so a new build.
    image = FOLDER / f"linux-64k-{hashlib.sha256(CONFIGURATION.read_bytes()).hexdigest()[:8]}"
    if image.exists():
        return image
    [archive] = debian("linux-source-5.10").glob("usr/src/linux-source-*.tar.xz")
    print("building a kernel with 64 KiB pages, which is done only once", flush=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as source:
        subprocess.run(["tar", "--extract", "--strip-components=1", "--file", archive], cwd=source, check=True)
        make = ["make", "--silent", f"--jobs={os.cpu_count()}", "ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"]
        subprocess.run([*make, f"KCONFIG_ALLCONFIG={CONFIGURATION}", "allnoconfig"], cwd=source, check=True)
        subprocess.run([*make, "Image"], cwd=source, check=True)
        Path(source, "arch/arm64/boot/Image").rename(image)
    return image
