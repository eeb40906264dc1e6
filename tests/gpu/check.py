#!/usr/bin/env python3
"""Checks the real binaries on a real GPU. It needs nvcc, g++, PyTorch with torchvision, transformers, CuPy and JAX.

Each module in checks/ adds functions with the `check` decorator. Those that time nothing run side by side.
"""

import argparse
import importlib
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import CHECKS, HERE, Check, Rig, Skipped, Tools


def run(check: Check, tools: Tools, work: Path) -> str:
    """Runs one check in a folder of its own, prints its line, and returns its verdict."""
    began = time.monotonic()
    try:
        verdict, detail = "ok", check.function(Rig(tools, work / check.name))
    except Skipped as reason:
        verdict, detail = "skipped", str(reason)
    except Exception as error:  # noqa: BLE001 - whatever one check does, the others must still run
        place = traceback.extract_tb(error.__traceback__)[1]
        verdict, detail = "FAILED", f"{Path(place.filename).name}:{place.lineno}: {str(error)[-900:] or place.line}"
    print(f"{verdict:7} {check.name} ({time.monotonic() - began:.0f} s): {detail}", flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=HERE / "../../target/release", help="has sampler and gptui")
    parser.add_argument("--keep", type=Path, help="leave the traces in this folder")
    parser.add_argument("--jobs", type=int, default=8, help="checks that run side by side")
    parser.add_argument("--list", action="store_true", help="only name the checks")
    parser.add_argument("names", nargs="*", help="run the checks whose names start with one of these")
    options = parser.parse_args()

    for module in sorted((HERE / "checks").glob("*.py")):
        importlib.import_module(f"checks.{module.stem}")
    chosen = [check for check in CHECKS if check.name.startswith(tuple(options.names or [""]))]
    if options.list or not chosen:
        print("\n".join(check.name for check in chosen or CHECKS))
        return 0 if chosen else 2

    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).resolve()
        tools = Tools(options.bin.resolve(), Path(scratch))
        print(tools.describe_gpu(), flush=True)
        with ThreadPoolExecutor(options.jobs) as pool:
            verdicts = list(pool.map(lambda check: run(check, tools, work), [c for c in chosen if not c.alone]))
        verdicts += [run(check, tools, work) for check in chosen if check.alone]
    print(f"{verdicts.count('ok')} passed, {verdicts.count('FAILED')} failed, {verdicts.count('skipped')} skipped")
    return 1 if "FAILED" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
